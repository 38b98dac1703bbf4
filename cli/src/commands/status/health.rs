//! How the install stands, read from the cluster, and that as text.

use anyhow::Result;
use jiff::Timestamp;
use nodestamp_shared::fleet::report::{HoldReport, Report};
use nodestamp_shared::policy::Exemption;
use serde::Serialize;

use super::pods::Pods;
use super::problems::{self, Problem};
use crate::cluster::Cluster;
use crate::cluster::install::{Install, Probe};
use crate::console::terminal::{self, BOLD, GREEN, PLAIN, RED, YELLOW, count};
use nodestamp_shared::fleet::status::Status;

const MAX_HOLDS: usize = 10;
const MAX_EXEMPTIONS: usize = 10;
const CLUSTER_WIDE: [&str; 4] = [
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub healthy: bool,
    pub namespace: String,
    /// The digest of the stored policy, if it is valid.
    pub stored_policy: Option<String>,
    pub stored_policy_error: Option<String>,
    pub paused: bool,
    /// When the pause ends by itself.
    pub paused_until: Option<Timestamp>,
    pub exemptions: Vec<Exemption>,
    pub leader: Option<String>,
    /// What the leader has published.
    pub server: Option<Report>,
    /// The leader's holds.
    pub holds: Vec<HoldReport>,
    pub mutating_webhook: Probe,
    pub validating_webhook: Probe,
    pub fails_closed: Option<bool>,
    /// The kinds of which the chart's object does not exist.
    pub missing: Vec<&'static str>,
    pub problems: Vec<Problem>,
    /// These leave it healthy.
    pub warnings: Vec<Problem>,
}

impl Health {
    pub async fn read(cluster: &Cluster, install: &Install<'_>) -> Result<Self> {
        let stored = install.stored().await?;
        let (leader, mutating_webhook, validating_webhook) = tokio::join!(
            install.leader(),
            install.probe_mutating(),
            install.probe_validating()
        );
        let (leader, server) = leader?.map(|leader| (leader.name, leader.report)).unzip();
        let server = server.flatten();
        let mut missing = Vec::new();
        for kind in CLUSTER_WIDE {
            missing.extend(install.lacks(kind).await?.then_some(kind));
        }
        let policy = stored
            .policy
            .as_ref()
            .and_then(|policy| policy.as_ref().ok());
        let status = server.as_ref().map(|report| &report.status);
        let pods = Pods::read(cluster, &install.namespace, policy, status).await?;
        let (stored_policy, stored_policy_error) = match stored.policy {
            Some(Ok(policy)) => (Some(policy.digest()), None),
            Some(Err(error)) => (None, Some(error.one_line())),
            None => (None, None),
        };
        let mut health = Self {
            healthy: false,
            namespace: install.namespace.clone(),
            stored_policy,
            stored_policy_error,
            paused: stored.paused,
            paused_until: stored.pause_end,
            exemptions: stored.exemptions,
            leader,
            holds: server
                .iter()
                .flat_map(|report| report.holds.clone())
                .collect(),
            server,
            mutating_webhook,
            validating_webhook,
            fails_closed: install.fails_closed(),
            missing,
            problems: Vec::new(),
            warnings: pods.warnings(),
        };
        health.problems = problems::find(&health, Timestamp::now());
        health.problems.extend(pods.problem());
        health.healthy = health.problems.is_empty();
        Ok(health)
    }

    pub fn status(&self) -> Option<&Status> {
        self.server.as_ref().map(|report| &report.status)
    }

    pub fn is_installed(&self) -> bool {
        self.missing.len() < CLUSTER_WIDE.len() || self.leader.is_some()
    }

    /// What `--wait` still waits for.
    pub fn obstacle(&self) -> Option<String> {
        let waiting = self.status().map_or(0, |server| server.nodes.waiting);
        let problem = self.problems.first().map(|problem| problem.problem.clone());
        problem.or_else(|| {
            (waiting > 0).then(|| format!("{} not yet in line", count(waiting, "node")))
        })
    }

    pub fn print(&self) {
        if self.is_installed() {
            for (name, value) in self.rows() {
                terminal::line(PLAIN, format_args!("{name:13}{value}"));
            }
            terminal::line(PLAIN, "");
        }
        let problems = self
            .problems
            .iter()
            .map(|problem| (RED, "problem", problem));
        let warnings = self
            .warnings
            .iter()
            .map(|warning| (YELLOW, "warning", warning));
        for (colour, kind, problem) in problems.chain(warnings) {
            terminal::line(colour.bold(), format_args!("{kind}: {}", problem.problem));
            for detail in &problem.details {
                terminal::line(PLAIN, format_args!("  {detail}"));
            }
            terminal::line(BOLD, format_args!("hint: {}", problem.hint));
        }
        if self.healthy {
            terminal::line(GREEN, "nodestamp is healthy");
        }
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let stored = match (&self.stored_policy, &self.stored_policy_error) {
            (Some(digest), _) => digest,
            (_, Some(_)) => "an invalid one",
            _ => "none",
        };
        let mut policy = match self.status() {
            Some(server) if server.policy == stored => format!("{stored}, as stored"),
            Some(server) => format!("{} in force, {stored} stored", server.policy),
            None => format!("{stored} stored"),
        };
        match self.status() {
            _ if self.paused => policy += "; paused",
            Some(server) if server.paused => policy += "; paused",
            Some(server) if !server.enforcing => policy += "; in audit",
            _ => {}
        }
        if let Some(end) = self.paused_until {
            policy += &format!(" until {end}");
        }
        let webhook = match (&self.mutating_webhook, &self.validating_webhook) {
            (Probe::Answered, Probe::Answered) => "reached by the API server".into(),
            (Probe::Unanswered, Probe::Unanswered) => "unreachable".into(),
            (mutating, validating) => {
                format!("/mutate {}, /validate {}", word(mutating), word(validating))
            }
        };
        let mut rows = vec![
            ("namespace", self.namespace.clone()),
            ("policy", policy),
            ("leader", self.leader.clone().unwrap_or("none".into())),
            ("webhook", webhook),
        ];
        rows.extend(self.fails_closed.map(|closed| match closed {
            true => ("protection", "fails closed".into()),
            false => ("protection", "fails open".into()),
        }));
        let shown = self.exemptions.iter().take(MAX_EXEMPTIONS);
        rows.extend(shown.map(|exemption| ("exemption", exemption.to_string())));
        if self.exemptions.len() > MAX_EXEMPTIONS {
            rows.push(("exemption", "`nodestamp exempt --list` has the rest".into()));
        }
        if let Some(report) = &self.server {
            let (server, nodes) = (&report.status, report.status.nodes);
            let others = [
                (nodes.waiting, "waiting"),
                (nodes.held, "held"),
                (nodes.failing, "failing"),
            ];
            let others = others.iter().filter(|(number, _)| *number > 0);
            let others: String = others
                .map(|(number, word)| format!(", {number} {word}"))
                .collect();
            rows.push(("nodes", format!("{} in line{others}", nodes.in_line)));
            if let Some(drain) = report.drains.first() {
                let closed = format!("{} closed", count(report.draining, "node"));
                let waits = drain
                    .waits_for
                    .first()
                    .map(|cause| format!("; node/{}: {cause}", drain.node));
                rows.push(("drain", closed + &waits.unwrap_or_default()));
            }
            if report.differing > 0 {
                let differing = count(report.differing, "node");
                rows.push((
                    "audit",
                    format!("{differing} would change; `nodestamp policy plan` shows how"),
                ));
            }
            for HoldReport {
                id,
                rule,
                reason,
                message,
                ..
            } in report.holds.iter().take(MAX_HOLDS)
            {
                rows.push(("hold", format!("{id}  rule {rule}, {reason}: {message}")));
            }
            if server.gated > 0 {
                rows.push((
                    "gates",
                    format!("{} waiting at one", count(server.gated, "node")),
                ));
            }
            let expiry = server.certificate_expiry;
            rows.extend(expiry.map(|expiry| ("certificate", format!("valid until {expiry:.0}"))));
        }
        rows
    }
}

fn word(probe: &Probe) -> &'static str {
    match probe {
        Probe::Answered => "reached",
        Probe::Unanswered => "unreachable",
        Probe::Untried(_) => "not tried",
    }
}
