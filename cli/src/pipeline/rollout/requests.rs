//! The requests of a rollout or a drain, within `--max-evictions`.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use nodestamp_shared::fleet::{Listing, MoveOutcome};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::{node::Node, plan::Change};
use nodestamp_shared::workloads::{Request, Resource, Shift, Site, Step, Workloads};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cluster::{Deletion, Filter, Freshness, Kind};
use crate::console::{interrupt, terminal::count};
use crate::pipeline::preview::{Preview, Shifts};
use crate::pipeline::{Job, Pipeline, unless_optional};
use crate::report::Item;

/// Enough for the lists of a usual round.
const LISTS_AT_ONCE: usize = 6;

/// How pods are taken off their nodes.
#[derive(Clone, Copy, Default)]
pub struct Removal {
    pub deletion: Deletion,
    /// A pod that should have ended this long ago counts as gone.
    pub gives_up_after: Option<Duration>,
}

pub struct Requests<'a> {
    pipeline: &'a Pipeline<'a>,
    removal: Removal,
    max_evictions: Option<usize>,
    evicted: Cell<usize>,
    /// Some kind could not be listed, and was taken to have no objects.
    has_gaps: Cell<bool>,
}

impl<'a> Requests<'a> {
    pub fn new(pipeline: &'a Pipeline<'a>, removal: Removal, max_evictions: Option<usize>) -> Self {
        Self {
            pipeline,
            removal,
            max_evictions,
            evicted: Cell::new(0),
            has_gaps: Cell::new(false),
        }
    }

    pub fn has_gaps(&self) -> bool {
        self.has_gaps.get()
    }

    pub fn count_evicted(&self, pods: usize) {
        self.evicted.set(self.evicted.get() + pods);
    }

    /// Makes a write that may delete pods. After an error, nothing more may be sent.
    pub async fn write_evicting(&self, job: Job<'_>) -> Result<Item, Invalid> {
        let node = job
            .object
            .as_ref()
            .and_then(|it| Node::deserialize(it).ok());
        let pods = match node.zip(job.pending()) {
            Some((node, step)) if self.max_evictions.is_some() => {
                self.reserve_for(&node, &step.plan.changes).await?
            }
            _ => 0,
        };
        let item = self.pipeline.carry_out(job).await;
        if item.patch.is_empty() && item.error.is_none() {
            self.release(pods);
        }
        Ok(item)
    }

    /// Pods have been moving since the preview, also onto this node, so they are counted again.
    async fn reserve_for(&self, node: &Node, changes: &[Change]) -> Result<usize, Invalid> {
        let (before, mut shifts) = (Site::of(node), Shifts::default());
        shifts.add(Shift::new(before.clone(), before.after(changes)));
        let preview = Preview::of_evictions(&self.pipeline.cluster, shifts).await;
        if let Some(gap) = preview.blind_spot() {
            return Err(Invalid::new(format!("stopped: {gap}")));
        }
        let pods = preview.evictions.values().map(Vec::len).sum();
        self.reserve(&node.name, pods).map(|()| pods)
    }

    /// After an error, nothing more may be sent but to hand surges back.
    pub async fn move_pod(&self, request: &Request) -> Result<MoveOutcome, Invalid> {
        if interrupt::is_requested() && !matches!(request.step, Step::HandBack(_)) {
            return Ok(MoveOutcome::Gone);
        }
        let pods = usize::from(request.evicts());
        self.reserve(&request.pod.node, pods)?;
        let cluster = &self.pipeline.cluster;
        let Err(error) = cluster.move_pod(request, self.removal.deletion).await else {
            return Ok(MoveOutcome::Done);
        };
        // Without an answer the pod may be gone, so it stays counted.
        if error.code().is_some() || !error.is_in_doubt() {
            self.release(pods);
        }
        Ok(MoveOutcome::of_failure(error.code(), error.to_string()))
    }

    /// Counts pods that are about to be evicted, unless that would pass the limit.
    fn reserve(&self, node: &str, pods: usize) -> Result<(), Invalid> {
        let evicted = self.evicted.get();
        let passes = |max: &usize| pods > 0 && evicted + pods > *max;
        if let Some(max) = self.max_evictions.filter(passes) {
            let problem = format!(
                "stopped: node/{node} would now evict {}, after {evicted} so far",
                count(pods, "pod")
            );
            return Err(Invalid::new(problem).hint(format!("--max-evictions is {max}")));
        }
        self.count_evicted(pods);
        Ok(())
    }

    /// Takes back pods that turned out not to be evicted.
    fn release(&self, pods: usize) {
        self.evicted.set(self.evicted.get() - pods);
    }

    /// A command watches no nodes, so it lists them before each round of a drain.
    pub async fn nodes(
        &self,
        mut visit: impl FnMut(&Node, &RawValue),
    ) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        let add = |object: &RawValue| {
            let node = serde_json::from_str(object.get())?;
            visit(&node, object);
            nodes.push(node);
            Ok(())
        };
        let (cluster, kind) = (&self.pipeline.cluster, Kind::of("Node"));
        match cluster.for_each_raw(&kind, Filter::default(), add).await {
            Ok(_) => Ok(nodes),
            Err(error) => Err(format!("cannot list nodes: {error}")),
        }
    }

    pub async fn list(&self, listings: &[Listing]) -> Result<Workloads, String> {
        let workloads = RefCell::default();
        let lists = stream::iter(listings).map(|listing| self.list_into(listing, &workloads));
        (lists.buffer_unordered(LISTS_AT_ONCE).try_collect::<()>()).await?;
        let mut workloads = workloads.into_inner();
        if listings.iter().any(|it| it.resource == Resource::SERVICES) {
            self.pipeline.cluster.read_version(&mut workloads).await;
        }
        Ok(workloads)
    }

    async fn list_into(
        &self,
        listing: &Listing,
        workloads: &RefCell<Workloads>,
    ) -> Result<(), String> {
        let resource = listing.resource;
        if resource == Resource::BUDGETS && self.removal.deletion.skips_eviction {
            return Ok(());
        }
        let filter = Filter {
            namespace: listing.namespace.as_deref(),
            fields: listing.fields.as_deref(),
            labels: listing.labels.as_deref(),
        };
        let add = |item: &RawValue| match resource == Resource::PODS && self.is_given_up(item) {
            true => Ok(()),
            false => listing.add(item, &mut workloads.borrow_mut()),
        };
        let (cluster, kind) = (&self.pipeline.cluster, Kind::from(resource));
        let freshness = match listing.is_cached {
            true => Freshness::Cached,
            false => Freshness::Latest,
        };
        let listed = cluster.for_each_as_of(freshness, &kind, filter, add).await;
        let is_gap = listed.is_err() && !Resource::OPTIONAL.contains(&resource);
        self.has_gaps.set(self.has_gaps() || is_gap);
        unless_optional(resource, listed)
            .map_err(|error| format!("cannot list {}: {error}", resource.plural))
    }

    fn is_given_up(&self, pod: &RawValue) -> bool {
        #[derive(Deserialize)]
        struct Pod {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            deletion_timestamp: Timestamp,
        }
        self.removal.gives_up_after.is_some_and(|patience| {
            serde_json::from_str::<Pod>(pod.get())
                .is_ok_and(|pod| pod.metadata.deletion_timestamp < Timestamp::now() - patience)
        })
    }
}
