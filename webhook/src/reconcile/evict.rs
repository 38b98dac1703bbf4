//! One request to the Eviction API.

use anyhow::Result;
use kube::{Client, api::PostParams, core::Request};
use nodestamp_shared::{
    fleet::{Eviction, EvictionOutcome},
    workloads::Resource,
};

use crate::{
    cluster::{call, lease::Term, status_of},
    telemetry::logging::cause,
};

/// `client` must not retry: a budget's 429 is an answer, and the pod may be another by the next try.
pub async fn send(client: &Client, eviction: &Eviction, term: &Term) -> EvictionOutcome {
    if !term.holds() {
        return EvictionOutcome::Failed("this replica no longer leads".to_owned());
    }
    match request(client, eviction).await {
        Ok(()) => EvictionOutcome::Evicted,
        Err(error) => EvictionOutcome::of_failure(status_of(&error), cause(&error)),
    }
}

async fn request(client: &Client, eviction: &Eviction) -> Result<()> {
    let pods = Request::new(Resource::PODS.path(Some(eviction.pod.namespace())));
    let body = serde_json::to_vec(&eviction.body())?;
    let request =
        pods.create_subresource("eviction", &eviction.pod.name, &PostParams::default(), body)?;
    call(client.request_text(request)).await?;
    Ok(())
}
