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

/// Gives the ConfigMap now, and again whenever it may have changed. `None` is its absence.
pub fn follow_optional(
    api: Api<ConfigMap>,
    name: &'static str,
) -> impl Stream<Item = Option<ConfigMap>> {
    times_to_read(&api, &[name]).then(move |()| {
        let api = api.clone();
        async move {
            let read = async || read_optional(&api, name).await;
            insist(&format!("read the ConfigMap {name}"), read).await
        }
    })
}

/// Gives two ConfigMaps as they stood at one moment, now and whenever either may have changed.
///
/// Followed apart, a write to one could be seen before an earlier write to the other.
pub fn follow_together(
    api: Api<ConfigMap>,
    required: String,
    optional: &'static str,
) -> impl Stream<Item = (Option<ConfigMap>, Option<ConfigMap>)> {
    times_to_read(&api, &[&required, optional]).then(move |()| {
        let (api, required) = (api.clone(), required.clone());
        async move {
            let read = async || read_together(&api, &required, optional).await;
            insist(&format!("read the ConfigMap {required}"), read).await
        }
    })
}

/// If the optional one is the same before and after the other is read, it was so at that moment.
async fn read_together(
    api: &Api<ConfigMap>,
    required: &str,
    optional: &str,
) -> Result<(Option<ConfigMap>, Option<ConfigMap>)> {
    let mut before = read_optional(api, optional).await?;
    loop {
        let between = call(api.get_opt(required)).await?;
        let after = read_optional(api, optional).await?;
        if after == before {
            return Ok((between, after));
        }
        before = after;
    }
}

/// The watches only say when to read. So what is read is always what etcd has, and without the right
/// to watch this polls.
fn times_to_read(api: &Api<ConfigMap>, names: &[&str]) -> impl Stream<Item = ()> + use<> {
    let watches = names.iter().map(|name| {
        let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
        watch_with_failures(api.clone(), config)
    });
    let signs = futures::stream::select_all(watches)
        .filter(|event| std::future::ready(!matches!(event, Ok(Event::Init | Event::InitApply(_)))))
        .ready_chunks(64);
    futures::stream::unfold(signs, async |mut signs| {
        let _ = timeout(REREAD, signs.next()).await;
        Some(((), signs))
    })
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
