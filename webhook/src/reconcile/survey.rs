//! Lists what a judgement or a drain must see, a page at a time, keeping only what placement reads.

use anyhow::{Context, Result, bail};
use kube::{
    Client,
    api::{ListParams, VersionMatch},
    core::Request,
};
use nodestamp_shared::{
    fleet::Listing,
    workloads::{Resource, Workloads},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    cluster::{call, status_of},
    telemetry::logging::cause,
};

const PAGE_SIZE: u32 = 250;
/// Two million objects. Kubernetes is made for 150,000 pods.
const MAX_PAGES: usize = 8000;
const MAX_RESTARTS: usize = 3;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Continuation,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Continuation {
    #[serde(rename = "continue")]
    token: Option<String>,
}

pub async fn survey(client: &Client, listings: &[Listing]) -> Result<Workloads, String> {
    let mut listed = list_all(client, listings).await;
    // A list expires if the API server compacts its version between two pages.
    for _ in 0..MAX_RESTARTS {
        if listed.as_ref().is_err_and(|it| status_of(it) == Some(410)) {
            listed = list_all(client, listings).await;
        }
    }
    listed.map_err(|error| cause(&error))
}

async fn list_all(client: &Client, listings: &[Listing]) -> Result<Workloads> {
    let mut workloads = Workloads::default();
    for listing in listings {
        let resource = listing.resource;
        match list(client, listing, &mut workloads).await {
            Err(error)
                if Resource::OPTIONAL.contains(&resource)
                    && matches!(status_of(&error), Some(403 | 404)) => {}
            listed => listed.with_context(|| format!("cannot list {}", resource.plural))?,
        }
        if resource == Resource::SERVICES
            && let Ok(version) = call(client.apiserver_version()).await
        {
            workloads.set_minor_version(&version.minor);
        }
    }
    Ok(workloads)
}

async fn list(client: &Client, listing: &Listing, workloads: &mut Workloads) -> Result<()> {
    let Listing {
        resource,
        namespace,
        fields,
        labels,
        is_cached,
    } = listing;
    let mut params = ListParams::default().limit(PAGE_SIZE);
    params.field_selector.clone_from(fields);
    params.label_selector.clone_from(labels);
    if *is_cached {
        // With the usual version 0, the server would not keep to the limit.
        params = params.at("1").matching(VersionMatch::NotOlderThan);
    }
    for _ in 0..MAX_PAGES {
        let request = Request::new(resource.path(namespace.as_deref())).list(&params)?;
        let text = call(client.request_text(request)).await?;
        let page: Page = serde_json::from_str(&text)?;
        for item in page.items.unwrap_or_default() {
            listing.add(item, workloads)?;
        }
        params.continue_token = page.metadata.token.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
    bail!("the answer has more than {MAX_PAGES} pages")
}
