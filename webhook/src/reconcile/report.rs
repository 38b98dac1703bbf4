//! Tells how the fleet stands: in the status ConfigMap, the metrics and the log.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use nodestamp_shared::{
    fleet::status::{
        CONFIG_MAP, CONFIG_MAP_KEY, Counts, Gated, Hold, MAX_LISTED, OutOfLine, State, Status,
    },
    input::printable::shorten,
    model::{
        gate::Until,
        plan::{Change, Field},
    },
    nodes::node_plan::Impact,
    workloads::daemon_set::gate_problem,
};
use serde_json::json;
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use super::fleet::{Fleet, Tracked};
use crate::{
    cluster::{MANAGER, call},
    state::Shared,
    telemetry::logging::cause,
};

/// An unchanged status is sent again this often, in case someone deleted or edited it.
const REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);

pub struct Reporter<'a> {
    shared: &'a Shared,
    identity: &'a str,
    status: watch::Sender<Option<Status>>,
    oldest_gate: Option<Timestamp>,
}

impl<'a> Reporter<'a> {
    pub fn new(
        shared: &'a Shared,
        identity: &'a str,
        status: watch::Sender<Option<Status>>,
    ) -> Self {
        Self {
            shared,
            identity,
            status,
            oldest_gate: None,
        }
    }

    pub fn report(&mut self, fleet: &mut Fleet) {
        let metrics = &self.shared.metrics;
        let renewed = self
            .status
            .borrow()
            .as_ref()
            .is_some_and(|old| old.certificate_expiry != self.shared.tls.expiry());
        if fleet.complete && (std::mem::take(&mut fleet.dirty) || renewed) {
            self.oldest_gate = fleet
                .nodes
                .values()
                .filter_map(|tracked| tracked.gated_since)
                .min();
            let status = self.describe(fleet);
            metrics.set_nodes(status.nodes);
            match (metrics.hold.set(status.hold.is_some().into()), &status.hold) {
                (0, Some(hold)) => warn!(
                    nodes = hold.nodes,
                    limit = hold.limit,
                    rules = hold.rules.join(", "),
                    "holding disruptive changes"
                ),
                (1, None) => info!("the hold has ended"),
                _ => {}
            }
            self.status
                .send_if_modified(|old| old.replace(status) != *old);
        }
        metrics.oldest_gate.set(self.oldest_gate.map_or(0, |since| {
            Timestamp::now().duration_since(since).as_secs().max(0)
        }));
    }

    fn describe(&self, fleet: &Fleet) -> Status {
        let (policy, held) = (fleet.policy(), fleet.is_held());
        let mut out: Vec<_> = fleet
            .nodes
            .values()
            .filter_map(|tracked| Some((state(tracked, held)?, tracked)))
            .collect();
        out.sort_by_key(|(state, _)| *state);
        let count = |wanted| out.iter().filter(|(state, _)| *state == wanted).count();
        let hold = held.then(|| {
            let rules: BTreeSet<_> = fleet
                .nodes
                .values()
                .flat_map(|tracked| &tracked.disrupted_by)
                .collect();
            let rules = rules.into_iter().take(MAX_LISTED).cloned().collect();
            Hold {
                nodes: fleet.disrupted,
                limit: policy.rollout().limit(fleet.nodes.len()),
                rules,
            }
        });
        let mut gates: Vec<_> = fleet
            .nodes
            .values()
            .flat_map(|tracked| gated(fleet, tracked))
            .collect();
        gates.sort_by_key(|gate| (gate.problems.is_empty(), gate.since));
        gates.truncate(MAX_LISTED);
        Status {
            leader: self.identity.to_owned(),
            policy: policy.digest(),
            policy_error: self.shared.in_force.borrow().error.clone(),
            paused: policy.is_paused(),
            enforcing: policy.is_enforcing(),
            nodes: Counts {
                in_line: fleet.nodes.len() - out.len(),
                waiting: count(State::Waiting),
                held: count(State::Held),
                failing: count(State::Failing),
            },
            hold,
            out_of_line: out
                .iter()
                .take(MAX_LISTED)
                .map(|(state, tracked)| out_of_line(fleet, tracked, *state))
                .collect(),
            gated: fleet
                .nodes
                .values()
                .filter(|tracked| !tracked.gates.is_empty())
                .count(),
            gates,
            last_eviction: fleet.pace.last_eviction,
            certificate_expiry: self.shared.tls.expiry(),
        }
    }
}

fn state(tracked: &Tracked, held: bool) -> Option<State> {
    match tracked.impact {
        Impact::None => None,
        _ if tracked.backoff.trouble.is_some() => Some(State::Failing),
        Impact::Disruptive | Impact::Evicting if held => Some(State::Held),
        _ => Some(State::Waiting),
    }
}

fn out_of_line(fleet: &Fleet, tracked: &Tracked, state: State) -> OutOfLine {
    let reason = tracked.backoff.trouble.clone().unwrap_or_else(|| {
        let changes = fleet.due(&tracked.node).plan.changes;
        let shown = changes
            .iter()
            .filter(|change| changes.len() == 1 || change.field != Field::Annotation);
        shown.map(Change::to_string).collect::<Vec<_>>().join(", ")
    });
    OutOfLine {
        node: tracked.node.name.clone(),
        state,
        reason: shorten(reason, 500),
    }
}

fn gated<'a>(fleet: &'a Fleet, tracked: &'a Tracked) -> impl Iterator<Item = Gated> + 'a {
    tracked.gates.iter().map(|gate| {
        let problems = gate.waits_for.iter().filter_map(|until| {
            let Until::DaemonSet(name) = until else {
                return None;
            };
            gate_problem(
                name,
                fleet.daemon_sets.placement(name)?,
                &tracked.node,
                &gate.taint,
            )
        });
        Gated {
            node: tracked.node.name.clone(),
            rule: gate.rule.clone(),
            taint: gate.taint.to_string(),
            since: tracked.gated_since.unwrap_or_default(),
            waits_for: gate.waits_for.iter().map(ToString::to_string).collect(),
            problems: problems.collect(),
        }
    })
}

/// Writes each new status. It returns only when no more can come.
pub async fn publish(api: Api<ConfigMap>, mut statuses: watch::Receiver<Option<Status>>) {
    let mut pause = REFRESH;
    while !matches!(timeout(pause, statuses.changed()).await, Ok(Err(_))) {
        let Some(status) = statuses.borrow_and_update().clone() else {
            continue;
        };
        let config_map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": CONFIG_MAP, "labels": {"app.kubernetes.io/name": MANAGER}},
            "data": {CONFIG_MAP_KEY: format!("{:#}\n", json!(status))},
        });
        pause = match call(api.patch(
            CONFIG_MAP,
            &PatchParams::apply(MANAGER).force(),
            &Patch::Apply(config_map),
        ))
        .await
        {
            Ok(_) => REFRESH,
            Err(error) => {
                warn!(error = %cause(&error), "cannot publish the status");
                RETRY
            }
        };
    }
}
