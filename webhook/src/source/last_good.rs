//! The last good policy, kept in a ConfigMap so that a restart does not lose it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use nodestamp_shared::{
    fleet::ledger::{LAST_GOOD_CONFIG_MAP, PREVIOUS_KEY},
    policy::{CONFIG_MAP_KEY, MAX_POLICY_BYTES, Policy},
};
use serde_json::json;
use tokio::sync::watch;
use tracing::warn;

use crate::cluster::{config_map, insist, status_of};

/// The UID of the service account that wrote it, which tells one install from the next.
const INSTALL_KEY: &str = "install";

#[derive(Clone, Default)]
pub struct LastGood {
    pub policy: Option<Arc<Policy>>,
    /// The one before it, with which a new leader can judge an edit that the last one did not.
    pub previous: Option<Arc<Policy>>,
}

impl LastGood {
    /// What an earlier install has left behind counts as nothing.
    pub async fn read(api: &Api<ConfigMap>, install: &str) -> Self {
        let read = async || config_map::read_optional(api, LAST_GOOD_CONFIG_MAP).await;
        let stored = insist("read the last good policy", read).await;
        let stored =
            stored.filter(|stored| config_map::text(Some(stored), INSTALL_KEY) == Some(install));
        let policy = |key| {
            Policy::load(config_map::text(stored.as_ref(), key)?)
                .ok()
                .map(Arc::new)
        };
        Self {
            policy: policy(CONFIG_MAP_KEY),
            previous: policy(PREVIOUS_KEY),
        }
    }

    /// Moves on to this policy, and gives whether it is another. `judged` is the last that was judged.
    pub fn advance(&mut self, policy: &Arc<Policy>, judged: Option<&Arc<Policy>>) -> bool {
        let is_new = self
            .policy
            .as_ref()
            .is_none_or(|kept| kept.text() != policy.text());
        if is_new {
            *self = Self {
                policy: Some(policy.clone()),
                previous: judged.cloned(),
            };
        }
        is_new
    }

    /// Stores each new one. It returns only when no more can come.
    pub async fn keep(api: &Api<ConfigMap>, install: &str, mut wanted: watch::Receiver<Self>) {
        while wanted.changed().await.is_ok() {
            let store = async || {
                let data = wanted.borrow().data(install);
                match config_map::apply(api, LAST_GOOD_CONFIG_MAP, data).await {
                    Err(error) if matches!(status_of(&error), Some(403 | 422)) => {
                        warn!(%error, "cannot store the last good policy, so a restart loses it");
                        Ok(())
                    }
                    stored => stored,
                }
            };
            insist("store the last good policy", store).await;
        }
    }

    fn data(&self, install: &str) -> serde_json::Value {
        let [policy, previous] =
            [&self.policy, &self.previous].map(|policy| policy.as_deref().map_or("", Policy::text));
        let mut data = json!({INSTALL_KEY: install, CONFIG_MAP_KEY: policy});
        if !previous.is_empty()
            && previous != policy
            && policy.len() + previous.len() + install.len() < MAX_POLICY_BYTES
        {
            data[PREVIOUS_KEY] = previous.into();
        }
        data
    }
}
