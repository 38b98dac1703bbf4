//! Follows the policy in its ConfigMap or file, and keeps the last good one.

use std::{path::Path, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use nodestamp_shared::{
    input::invalid::Invalid,
    policy::{self, CONFIG_MAP_KEY, MAX_POLICY_BYTES, PAUSED_ANNOTATION, Policy},
};
use tokio::{io::AsyncReadExt, sync::watch};
use tracing::{error, info, warn};

use crate::cluster;

const FILE_POLL: Duration = Duration::from_millis(200);
/// Room for a policy at its limit, indented inside a manifest or saved as UTF-16.
const MAX_FILE_BYTES: usize = 4 * MAX_POLICY_BYTES;

#[derive(Clone, Default)]
pub struct InForce {
    /// The last good policy.
    pub policy: Option<Arc<Policy>>,
    /// Why the stored policy is not that one.
    pub error: Option<String>,
    pub paused: bool,
}

impl InForce {
    /// Whether the source has been read, with whatever result.
    pub fn is_known(&self) -> bool {
        self.policy.is_some() || self.error.is_some()
    }
}

pub async fn follow_config_map(api: Api<ConfigMap>, name: &str, in_force: watch::Sender<InForce>) {
    let mut versions = cluster::watch_one(api, name);
    while let Some(version) = versions.next().await {
        let Some(config_map) = version else {
            // A deletion changes nothing, so it does not end a pause either.
            let paused = in_force.borrow().paused;
            publish(
                &in_force,
                Err(Invalid::new(format!("the ConfigMap {name} does not exist"))),
                paused,
            );
            continue;
        };
        let paused = policy::is_paused(
            config_map
                .annotations()
                .get(PAUSED_ANNOTATION)
                .map(String::as_str),
        );
        let text = config_map
            .data
            .as_ref()
            .and_then(|data| data.get(CONFIG_MAP_KEY));
        let text = text.ok_or_else(|| {
            Invalid::new(format!("the ConfigMap {name} has no key {CONFIG_MAP_KEY}"))
        });
        publish(&in_force, text.and_then(|text| Policy::load(text)), paused);
    }
}

/// `accept` has the last word on a policy that loads.
pub async fn follow_file(
    path: &Path,
    accept: fn(Policy) -> Result<Policy, Invalid>,
    in_force: watch::Sender<InForce>,
) {
    let mut seen = read(path).await;
    loop {
        let loaded = seen
            .clone()
            .and_then(|bytes| Policy::from_file(&bytes))
            .and_then(accept);
        publish(&in_force, loaded, false);
        let published = seen.clone();
        // The first half of a policy can be a policy too, so wait until the file has stopped changing.
        loop {
            tokio::time::sleep(FILE_POLL).await;
            let before = std::mem::replace(&mut seen, read(path).await);
            if seen == before && seen != published {
                break;
            }
        }
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, Invalid> {
    let mut bytes = Vec::new();
    let read = async {
        tokio::fs::File::open(path)
            .await?
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .await
    };
    match read.await {
        Ok(length) if length <= MAX_FILE_BYTES => Ok(bytes),
        Ok(_) => Err(Invalid::new(format!(
            "{} has more than {MAX_FILE_BYTES} bytes",
            path.display()
        ))),
        Err(error) => Err(Invalid::new(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}

fn publish(in_force: &watch::Sender<InForce>, loaded: Result<Policy, Invalid>, paused: bool) {
    let old = in_force.borrow().clone();
    let error = loaded.as_ref().err().map(Invalid::one_line);
    let new = loaded.ok().filter(|new| {
        old.policy
            .as_ref()
            .is_none_or(|old| old.text() != new.text())
    });
    if let Some(policy) = &new {
        let (digest, node_rules) = (policy.digest(), policy.node_rules().len());
        info!(
            digest,
            node_rules,
            secret_rules = policy.secret_rule_names().count(),
            "policy loaded"
        );
    } else if error == old.error && paused == old.paused {
        return;
    }
    match &error {
        Some(error) if old.policy.is_some() => {
            warn!(%error, "policy not loaded; the last good one stays in force")
        }
        Some(error) => {
            error!(%error, "policy not loaded; nothing is changed until there is a good one")
        }
        None => {}
    }
    if paused != old.paused {
        info!(paused, "pause changed");
    }
    let policy = match new {
        None if paused == old.paused => old.policy,
        new => new
            .or_else(|| old.policy.as_deref().cloned())
            .map(|policy| Arc::new(policy.with_pause(paused))),
    };
    in_force.send_replace(InForce {
        policy,
        error,
        paused,
    });
}
