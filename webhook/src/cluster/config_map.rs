//! The server's own ConfigMaps: reading, following and writing one by name.

use std::time::Duration;

use anyhow::Result;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{MANAGER, call, insist, status_of, watch_with_failures};

/// Bounds how long a change goes unnoticed when the watch says nothing, as after a restore of etcd.
const REREAD: Duration = Duration::from_secs(20);

pub fn text<'a>(config_map: Option<&'a ConfigMap>, key: &str) -> Option<&'a str> {
    config_map?.data.as_ref()?.get(key).map(String::as_str)
}

/// Reads one that the first release's chart may give no right to read. That counts as its absence.
pub async fn read_optional(api: &Api<ConfigMap>, name: &str) -> Result<Option<ConfigMap>> {
    match call(api.get_opt(name)).await {
        Err(error) if status_of(&error) == Some(403) => Ok(None),
        read => read,
    }
}

/// Whether the server can do without a ConfigMap that it may not read.
#[derive(Clone, Copy)]
pub enum Need {
    Required,
    Optional,
}

/// Gives the ConfigMap now, and again whenever it may have changed. `None` is its absence.
///
/// The watch only says when to read. So what is given is always what etcd has, and without the right
/// to watch this polls.
pub fn follow(
    api: Api<ConfigMap>,
    name: &str,
    need: Need,
) -> impl Stream<Item = Option<ConfigMap>> + use<> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let signs = watch_with_failures(api.clone(), config)
        .filter(|event| std::future::ready(!matches!(event, Ok(Event::Init | Event::InitApply(_)))))
        .ready_chunks(64);
    futures::stream::unfold(
        (api, name.to_owned(), signs),
        move |(api, name, mut signs)| async move {
            let _ = timeout(REREAD, signs.next()).await;
            let read = async || match need {
                Need::Required => call(api.get_opt(&name)).await,
                Need::Optional => read_optional(&api, &name).await,
            };
            let config_map = insist(&format!("read the ConfigMap {name}"), read).await;
            Some((config_map, (api, name, signs)))
        },
    )
}

/// Makes these the keys that the server owns in it, creating it if need be. Others' keys stay.
pub async fn apply(api: &Api<ConfigMap>, name: &str, data: Value) -> Result<()> {
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": MANAGER}},
        "data": data,
    });
    let params = PatchParams::apply(MANAGER).force();
    call(api.patch(name, &params, &Patch::Apply(config_map))).await?;
    Ok(())
}
