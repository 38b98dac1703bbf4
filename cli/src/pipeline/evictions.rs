//! Showing which pods a change evicts, and getting consent before any write.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use nodestamp_shared::workloads::eviction::{self, Eviction};
use nodestamp_shared::{input::invalid::Invalid, model::taint::Taint};
use serde_json::Value;

use crate::cluster::{ApiError, Cluster, Filter, Kind};
use crate::console::terminal;
use crate::{
    flags::WriteArgs,
    pipeline::{Job, Pipeline},
};

/// For more nodes than this, one list of all pods costs less than a list for each.
const MAX_LISTS_BY_NODE: usize = 32;

#[derive(Args)]
pub struct EvictionArgs {
    /// Go ahead without asking, whichever pods are evicted
    #[arg(short, long)]
    pub yes: bool,
    /// Go ahead without asking if at most N pods are evicted, and refuse otherwise
    #[arg(long, value_name = "N")]
    pub max_evictions: Option<usize>,
}

/// Fills in each job's `evictions`. It sends nothing unless a job has a `NoExecute` taint to add.
pub async fn preview(pipeline: &Pipeline<'_>, jobs: &mut [Job<'_>]) -> Result<(), ApiError> {
    let taints: BTreeMap<String, Vec<Taint>> = jobs
        .iter()
        .filter_map(|job| Some((job.target.name.clone(), job.pending()?.evicting_taints())))
        .filter(|(_, taints)| !taints.is_empty())
        .collect();
    let nodes = taints.keys().map(String::as_str).collect();
    let judge = |node: &str, pod: &Value| Eviction::by_taints(pod, &taints[node]);
    let mut by_node = find(&pipeline.cluster, &nodes, pipeline.concurrency(), judge).await?;
    for job in jobs.iter_mut().filter(|job| job.target.kind.is_node()) {
        job.evictions = by_node.remove(&job.target.name).unwrap_or_default();
    }
    Ok(())
}

/// The evictions that `judge` finds among the pods of `nodes`, by node, with the budgets they break.
pub async fn find(
    cluster: &Cluster,
    nodes: &BTreeSet<&str>,
    concurrency: usize,
    judge: impl Fn(&str, &Value) -> Option<Eviction>,
) -> Result<BTreeMap<String, Vec<Eviction>>, ApiError> {
    let lists: Vec<String> = match nodes.len() {
        ..=MAX_LISTS_BY_NODE => nodes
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
    let count: usize = jobs.iter().map(|job| job.evictions.len()).sum();
    let effect = match (&preview, count) {
        (Ok(()), 0) => None,
        (Ok(()), _) => Some(format!("evicts {}", terminal::count(count, "pod"))),
        (Err(error), _) => {
            terminal::warn(format_args!("cannot list pods: {error}"));
            Some("may evict pods that could not be listed".into())
        }
    };
    let effects: Vec<String> = besides.into_iter().chain(effect).collect();
    if effects.is_empty() {
        return Ok(());
    }
    let effect = format!("this {}", effects.join(", and "));
    if !write.is_dry_run() {
        for job in jobs.iter().filter(|job| !job.evictions.is_empty()) {
            terminal::note(format_args!("{} evicts:", job.title()));
            for eviction in &job.evictions {
                terminal::note(format_args!("  {eviction}"));
            }
        }
    }
    let refusal = Invalid::new(format!("refused: {effect}; nothing was changed"));
    match args.max_evictions {
        Some(max) if preview.is_ok() && count <= max => Ok(()),
        Some(max) => Err(refusal.hint(format!("--max-evictions is {max}"))),
        None if args.yes || write.is_dry_run() => Ok(()),
        None if !terminal::can_ask() => Err(refusal.hint(match preview {
            Ok(()) => format!("pass --yes, or --max-evictions {count}"),
            Err(_) => "pass --yes".into(),
        })),
        None if terminal::ask(&format!("{effect}; go ahead?")).await => Ok(()),
        None => Err(refusal),
    }
}
