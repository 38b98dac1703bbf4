//! The server's install, as the cluster shows it: where it is, its policy, and whether it runs.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use nodestamp_shared::admission::{PROBE_ANNOTATION, PROBE_WARNING};
use nodestamp_shared::fleet::status::{self, DEFAULT_NAMESPACE};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::untyped::map_of;
use nodestamp_shared::policy::{self, Exemption, PAUSED_ANNOTATION, Policy};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, ConnectionArgs, Kind, Target};
use crate::console::exit::Refused;
use nodestamp_shared::fleet::report::Report;

pub const POLICY_CONFIG_MAP: &str = "nodestamp-policy";
/// The name of each of the chart's cluster-wide objects.
const NAME: &str = "nodestamp";
/// A leader renews five times in a Lease's duration, so half of the default one shows two renewals.
const LONGEST_WATCH: Duration = Duration::from_millis(7500);

pub struct Install<'a> {
    pub(super) cluster: &'a Cluster,
    pub namespace: String,
    /// The ValidatingWebhookConfiguration, or null if there is none that we may read.
    validating: Value,
}

/// What the policy's ConfigMap holds.
pub struct Stored {
    /// `None` if there is no such ConfigMap, or it lacks the key.
    pub policy: Option<Result<Policy, Invalid>>,
    pub paused: bool,
    /// When that pause ends by itself.
    pub pause_end: Option<Timestamp>,
    /// Those that stand. The policy has them too.
    pub exemptions: Vec<Exemption>,
}

/// The replica that reconciles.
pub struct Leader {
    pub name: String,
    /// `None` until this leader has published one.
    pub report: Option<Report>,
}

/// What became of a dry-run write that the webhook marks.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", tag = "outcome", content = "reason")]
pub enum Probe {
    Answered,
    Unanswered,
    /// The write failed before it could show anything.
    Untried(String),
}

/// The namespaces whose Secrets the chart's defaults keep from the webhook.
pub fn default_exclusions(namespace: &str) -> Vec<String> {
    vec!["kube-system".to_owned(), namespace.to_owned()]
}

impl<'a> Install<'a> {
    /// The context's namespace plays no part: it is where its user works, not where the server runs.
    pub async fn find(cluster: &'a Cluster, connection: &ConnectionArgs) -> Result<Self> {
        Self::locate(cluster, connection.namespace.as_deref()).await
    }

    /// The stored policy, paused if it is, for a command whose `-n` is not about the server.
    pub async fn live_policy(cluster: &'a Cluster) -> Result<Option<Policy>> {
        let Stored { policy, paused, .. } = Self::locate(cluster, None).await?.stored().await?;
        Ok(policy.transpose()?.map(|policy| policy.with_pause(paused)))
    }

    /// Whether a server leads that removes keys when they expire.
    pub async fn removes_expired(cluster: &'a Cluster) -> Result<bool> {
        let leader = Self::locate(cluster, None).await?.leader().await?;
        Ok(leader.is_some_and(|leader| leader.report.is_none_or(|it| it.record_version >= 2)))
    }

    /// `given` is the server's namespace, if the user named it.
    pub async fn locate(cluster: &'a Cluster, given: Option<&str>) -> Result<Self> {
        let target = Target::new(Kind::of("ValidatingWebhookConfiguration"), "", NAME);
        let validating = match cluster.get(&target).await {
            Err(error) if error.code() == Some(403) => Value::Null,
            read => read?.unwrap_or_default(),
        };
        let selector = &webhook(&validating, "policy.nodestamp.io")["namespaceSelector"];
        let installed = selector["matchLabels"]["kubernetes.io/metadata.name"].as_str();
        // Looking in the wrong place would find no server, and so lift every safeguard.
        if let Some((installed, given)) = installed.zip(given).filter(|(a, b)| a != b) {
            let problem = format!("nodestamp is installed in {installed}, not in {given}");
            bail!(Invalid::new(problem).hint("leave out -n: here it names the server's namespace"));
        }
        Ok(Self {
            cluster,
            namespace: given.or(installed).unwrap_or(DEFAULT_NAMESPACE).to_owned(),
            validating,
        })
    }

    /// The namespaces whose Secrets never reach the webhook.
    pub fn excluded_namespaces(&self) -> Vec<String> {
        let selector = &webhook(&self.validating, "secrets.nodestamp.io")["namespaceSelector"];
        Vec::deserialize(&selector["matchExpressions"][0]["values"])
            .unwrap_or_else(|_| default_exclusions(&self.namespace))
    }

    pub fn has_configuration(&self) -> bool {
        !self.validating.is_null()
    }

    /// `None` if the configuration cannot be read.
    pub fn fails_closed(&self) -> Option<bool> {
        let webhooks = self.validating["webhooks"].as_array()?;
        Some(webhooks.iter().any(|hook| hook["failurePolicy"] == "Fail"))
    }

    /// Whether the chart's object of this cluster-wide kind is known not to exist.
    pub async fn lacks(&self, kind: &'static str) -> Result<bool> {
        match self.cluster.get(&self.target(kind, NAME)).await {
            Err(error) if error.code() == Some(403) => Ok(false),
            read => Ok(read?.is_none()),
        }
    }

    pub async fn stored(&self) -> Result<Stored> {
        let (config_map, control) =
            tokio::try_join!(self.get("ConfigMap", POLICY_CONFIG_MAP), self.control())?;
        let now = Timestamp::now();
        let exemptions = control.standing_exemptions(now);
        let policy = Policy::from_config_map(&map_of(&config_map["data"]));
        Ok(Stored {
            policy: policy.map(|loaded| Ok(loaded?.with_exemptions(&exemptions))),
            paused: is_paused(&config_map) || control.is_paused(now),
            pause_end: control.pause_end(now).filter(|_| !is_paused(&config_map)),
            exemptions,
        })
    }

    /// The `given` policy or else the stored one, with the exemptions that would apply to either.
    pub async fn policy_or(&self, given: Option<Policy>) -> Result<Policy> {
        let Some(policy) = given else {
            return self.policy().await;
        };
        let control = self.control().await?;
        Ok(policy.with_exemptions(&control.standing_exemptions(Timestamp::now())))
    }

    /// The stored policy, paused if it is.
    pub async fn policy(&self) -> Result<Policy> {
        let Stored { policy, paused, .. } = self.stored().await?;
        let place = format!("the ConfigMap {}/{POLICY_CONFIG_MAP}", self.namespace);
        let problem = match policy {
            Some(Ok(policy)) => return Ok(policy.with_pause(paused)),
            Some(Err(error)) => format!("the policy in {place} is invalid: {}", error.one_line()),
            None => format!("there is no policy in {place}"),
        };
        bail!(Refused(
            Invalid::new(problem).hint("store a policy there, or give one with -f")
        ))
    }

    /// The holder of the Lease, if it is alive.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let Some(name) = self.live_holder().await? else {
            return Ok(None);
        };
        let report = self.last_report().await?;
        Ok(Some(Leader {
            report: report.filter(|report| report.status.leader == name),
            name,
        }))
    }

    /// What was last published, by a server that may have gone since.
    pub async fn last_report(&self) -> Result<Option<Report>> {
        let config_map = self.get("ConfigMap", status::CONFIG_MAP).await?;
        let text = config_map["data"][status::CONFIG_MAP_KEY].as_str();
        Ok(text.and_then(|text| serde_json::from_str(text).ok()))
    }

    async fn live_holder(&self) -> Result<Option<String>> {
        let holder = |spec: &Value| {
            let name = spec["holderIdentity"].as_str();
            name.filter(|name| !name.is_empty()).map(str::to_owned)
        };
        let first = self.get("Lease", status::LEASE).await?["spec"].clone();
        let duration =
            SignedDuration::from_secs(first["leaseDurationSeconds"].as_i64().unwrap_or(0));
        let age = Timestamp::deserialize(&first["renewTime"])
            .map(|renewed| Timestamp::now().duration_since(renewed).abs());
        if holder(&first).is_none() || age.is_ok_and(|age| age < duration) {
            return Ok(holder(&first));
        }
        // It has expired, or our clock and the leader's disagree. Only a renewal tells which.
        let deadline = Instant::now() + (duration.unsigned_abs() / 2).min(LONGEST_WATCH);
        while Instant::now() < deadline {
            sleep(Duration::from_millis(250)).await;
            let lease = self.get("Lease", status::LEASE).await?;
            if lease["spec"] != first {
                return Ok(holder(&lease["spec"]));
            }
        }
        Ok(None)
    }

    /// Proves the way to `/mutate` with a node that is never stored.
    pub async fn probe_mutating(&self) -> Probe {
        self.probe("Node", "nodestamp-probe").await
    }

    /// Proves the way to `/validate`. Admission comes before the server finds the name taken.
    pub async fn probe_validating(&self) -> Probe {
        self.probe("ConfigMap", POLICY_CONFIG_MAP).await
    }

    async fn probe(&self, kind: &'static str, name: &str) -> Probe {
        let annotations = json!({PROBE_ANNOTATION: "true", PAUSED_ANNOTATION: "true"});
        let metadata = json!({"name": name, "annotations": annotations});
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
        let target = self.target(kind, name);
        let (warnings, error) = self.cluster.rehearse(&target, &object).await;
        match error {
            _ if warnings.iter().any(|text| text == PROBE_WARNING) => Probe::Answered,
            Some(error) if error.code() != Some(409) => Probe::Untried(error.to_string()),
            _ => Probe::Unanswered,
        }
    }

    pub fn target(&self, kind: &'static str, name: &str) -> Target {
        Target::new(Kind::of(kind), &self.namespace, name)
    }

    /// Null if it does not exist.
    pub(super) async fn get(&self, kind: &'static str, name: &str) -> Result<Value> {
        let read = self.cluster.get(&self.target(kind, name)).await;
        let read = read.with_context(|| format!("cannot read the {kind} {name}"))?;
        Ok(read.unwrap_or_default())
    }
}

pub fn is_paused(config_map: &Value) -> bool {
    policy::is_paused(config_map["metadata"]["annotations"][PAUSED_ANNOTATION].as_str())
}

fn webhook<'a>(configuration: &'a Value, name: &str) -> &'a Value {
    let mut webhooks = configuration["webhooks"].as_array().into_iter().flatten();
    let found = webhooks.find(|webhook| webhook["name"] == name);
    found.unwrap_or(&Value::Null)
}
