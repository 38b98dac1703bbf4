//! Swaps the stored turn to evict.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use nodestamp_shared::fleet::{
    status::CONFIG_MAP,
    turn::{KEY, Turn, TurnSwap},
};
use serde_json::json;
use tracing::warn;

use crate::{
    cluster::{call, config_map, status_of},
    telemetry::logging::cause,
};

/// Gives the turn as it is stored afterwards.
pub async fn swap(api: &Api<ConfigMap>, swap: TurnSwap) -> Result<Turn, String> {
    try_swap(api, swap).await.map_err(|error| {
        let error = cause(&error);
        warn!(error, "cannot claim or hand back the turn to evict");
        error
    })
}

async fn try_swap(api: &Api<ConfigMap>, swap: TurnSwap) -> Result<Turn> {
    let status = call(api.get_opt(CONFIG_MAP))
        .await?
        .context("the status is not published")?;
    let stored = Turn::read(config_map::text(Some(&status), KEY));
    if stored != swap.expected || stored == swap.next {
        return Ok(stored);
    }
    let patch = json!({
        "metadata": {"resourceVersion": status.resource_version()},
        "data": {KEY: swap.next.write()},
    });
    match call(api.patch(CONFIG_MAP, &PatchParams::default(), &Patch::Merge(patch))).await {
        Err(error) if status_of(&error) == Some(409) => Ok(stored),
        written => written.map(|_| swap.next),
    }
}
