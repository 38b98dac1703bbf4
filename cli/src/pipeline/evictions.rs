//! The first release's preview, of evictions alone, for programs that use it. The commands use
//! `preview`.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::workloads::eviction::{self, Eviction};
use serde_json::Value;

pub use super::preview::EvictionArgs;
use super::preview::{Consent, MAX_LISTS};
use super::{Job, Pipeline};
use crate::cluster::{ApiError, Cluster, Filter, Kind};
use crate::console::terminal;
use crate::flags::WriteArgs;

/// Fills in each job's `evictions`. It sends nothing unless a job has a `NoExecute` taint to add.
pub async fn preview(pipeline: &Pipeline<'_>, jobs: &mut [Job<'_>]) -> Result<(), ApiError> {
    Consent::count_evictions(&pipeline.cluster, jobs).await
}

/// The evictions that `judge` finds among the pods of `nodes`, by node, with the budgets they break.
pub async fn find(
    cluster: &Cluster,
    nodes: &BTreeSet<&str>,
    concurrency: usize,
    judge: impl Fn(&str, &Value) -> Option<Eviction>,
) -> Result<BTreeMap<String, Vec<Eviction>>, ApiError> {
    let lists: Vec<String> = match nodes.len() {
        ..=MAX_LISTS => nodes
            .iter()
            .map(|node| format!("spec.nodeName={node}"))
            .collect(),
        _ => vec!["spec.nodeName!=".into()],
    };
    let list = async |fields: &String| {
        let filter = Filter {
            fields: Some(fields),
            ..Filter::default()
        };
        let mut found = Vec::new();
        let visit = |pod: Value| {
            if let Some(node) = pod["spec"]["nodeName"]
                .as_str()
                .filter(|node| nodes.contains(node))
            {
                found.extend(judge(node, &pod).map(|eviction| (node.to_owned(), eviction)));
            }
        };
        cluster.for_each(&Kind::of("Pod"), filter, visit).await?;
        Ok(found)
    };
    let lists = stream::iter(lists.iter().map(list)).buffered(concurrency);
    let mut found: Vec<(String, Eviction)> = lists.try_concat().await?;
    if !found.is_empty() {
        match cluster
            .list(&Kind::of("PodDisruptionBudget"), Filter::default())
            .await
        {
            Ok(budgets) => {
                let mut all: Vec<_> = found.iter_mut().map(|(_, eviction)| eviction).collect();
                eviction::mark_broken_budgets(&mut all, &budgets);
            }
            Err(error) => terminal::warn(format_args!("cannot check disruption budgets: {error}")),
        }
    }
    let mut by_node: BTreeMap<String, Vec<Eviction>> = BTreeMap::new();
    for (node, eviction) in found {
        by_node.entry(node).or_default().push(eviction);
    }
    Ok(by_node)
}

/// Shows the jobs' evictions, and returns the refusal unless the user or the flags agree to them.
/// A dry run asks nothing, and shows them in its report. `besides` is an effect that needs consent
/// even if no pod is evicted.
pub async fn confirm(
    jobs: &[Job<'_>],
    preview: Result<(), ApiError>,
    besides: Option<String>,
    args: &EvictionArgs,
    write: &WriteArgs,
) -> Result<(), Invalid> {
    let consent = Consent::to_evictions(args);
    (consent.confirm_evictions(jobs, preview, besides, write)).await
}
