//! The last good policy, kept in a ConfigMap so that a restart does not lose it.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use nodestamp_shared::{
    Map,
    fleet::ledger::{LAST_GOOD_CONFIG_MAP, PREVIOUS_KEY},
    policy::{CONFIG_MAP_KEY, MAX_POLICY_BYTES, Policy},
};
use serde_json::json;

use crate::cluster::{config_map, insist};

/// The UID of the service account that wrote it, which tells one install from the next.
const INSTALL_KEY: &str = "install";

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
        let data = stored.and_then(|stored| stored.data);
        let data = data.filter(|data| data.get(INSTALL_KEY).is_some_and(|it| it == install));
        let policy = |key| Policy::from_kept(data.as_ref()?, key).map(Arc::new);
        Self {
            policy: policy(CONFIG_MAP_KEY),
            previous: policy(PREVIOUS_KEY),
        }
    }

    pub async fn write(&self, api: &Api<ConfigMap>, install: &str) -> Result<()> {
        config_map::apply(api, LAST_GOOD_CONFIG_MAP, self.data(install)).await
    }

    fn data(&self, install: &str) -> serde_json::Value {
        let mut data = Map::from([(INSTALL_KEY.to_owned(), install.to_owned())]);
        let Some(policy) = &self.policy else {
            return json!(data);
        };
        data.extend(policy.kept_under(CONFIG_MAP_KEY));
        let previous = self.previous.iter().filter(|it| !it.has_texts_of(policy));
        let previous: Map = previous
            .flat_map(|it| it.kept_under(PREVIOUS_KEY))
            .collect();
        let bytes = data.values().chain(previous.values()).map(String::len);
        if bytes.sum::<usize>() < MAX_POLICY_BYTES {
            data.extend(previous);
        }
        json!(data)
    }
}
