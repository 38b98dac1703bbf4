//! Lists what a judgement must see, a page at a time, keeping only what placement reads.

use anyhow::{Context, Result};
use kube::{Client, api::ListParams, core::Request};
use nodestamp_shared::workloads::{Resource, Workloads};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{cluster::call, telemetry::logging::cause};

const PAGE_SIZE: u32 = 250;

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

pub async fn survey(client: &Client, resources: &[Resource]) -> Result<Workloads, String> {
    let mut workloads = Workloads::default();
    for resource in resources {
        let listed = list(client, *resource, &mut workloads).await;
        let listed = listed.with_context(|| format!("cannot list {}", resource.plural));
        listed.map_err(|error| cause(&error))?;
    }
    Ok(workloads)
}

async fn list(client: &Client, resource: Resource, workloads: &mut Workloads) -> Result<()> {
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let request = Request::new(resource.path()).list(&params)?;
        let text = call(client.request_text(request)).await?;
        let page: Page = serde_json::from_str(&text)?;
        for item in page.items.unwrap_or_default() {
            workloads.add_json(resource, item)?;
        }
        params.continue_token = page.metadata.token.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
