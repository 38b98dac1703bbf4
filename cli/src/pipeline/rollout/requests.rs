//! The requests that the engine asks for, within `--max-evictions`.

use std::cell::Cell;
use std::collections::BTreeMap;

use nodestamp_shared::fleet::{Action, Event, Eviction, EvictionOutcome, Listing, Write};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::workloads::Workloads;

use super::node::{Pinned, Unfinished};
use super::turn::Turns;
use crate::cluster::install::Install;
use crate::cluster::{Filter, Kind};
use crate::console::terminal::count;
use crate::pipeline::Pipeline;
use crate::pipeline::preview::Consent;
use crate::pipeline::select::Selection;
use crate::report::Item;

pub enum Answer {
    Event(Box<Event>),
    Written(Write, Box<Item>),
    /// The whole rollout ends here, and this write was not sent.
    Stop(Invalid, Option<Write>),
}

pub struct Requests<'a> {
    pipeline: &'a Pipeline<'a>,
    turns: Turns<'a>,
    max_evictions: Option<usize>,
    evicted: Cell<usize>,
    has_evicted: Cell<bool>,
}

impl<'a> Requests<'a> {
    pub fn new(
        pipeline: &'a Pipeline<'a>,
        install: &'a Install<'a>,
        max_evictions: Option<usize>,
    ) -> Self {
        Self {
            pipeline,
            turns: Turns::new(install),
            max_evictions,
            evicted: Cell::new(0),
            has_evicted: Cell::new(false),
        }
    }

    pub fn concurrency(&self) -> usize {
        self.pipeline.concurrency()
    }

    /// Whether a node has had its turn.
    pub fn has_evicted(&self) -> bool {
        self.has_evicted.get()
    }

    pub fn count_evicted(&self, pods: usize) {
        self.evicted.set(self.evicted.get() + pods);
    }

    pub async fn send(
        &self,
        action: Action,
        nodes: &BTreeMap<String, Unfinished>,
    ) -> Option<Answer> {
        let event = match action {
            Action::Patch(write) => return Some(self.write(&nodes[&write.node], write).await),
            Action::Evict(eviction) => return Some(self.evict(eviction).await),
            Action::Survey(resources) => {
                let listings: Vec<_> = resources.iter().copied().map(Listing::from).collect();
                match self.list(&listings).await {
                    Ok(workloads) => Event::Surveyed(Ok(workloads)),
                    Err(error) => {
                        let problem = Invalid::new(format!("a drain must know the pods: {error}"));
                        return Some(Answer::Stop(problem, None));
                    }
                }
            }
            Action::Inspect(inspection) => {
                let answer = self.list(&inspection.listings).await;
                Event::Inspected(inspection, answer)
            }
            Action::SwapTurn(swap) => Event::Turn(self.turns.swap(swap).await),
            // There is no ledger, and the plan has told the rest.
            Action::Publish | Action::Tell(_) => return None,
        };
        Some(Answer::Event(event.into()))
    }

    async fn write(&self, node: &Unfinished, write: Write) -> Answer {
        let (selection, planner) = (Selection::all("node"), Pinned(&write));
        let mut jobs = Pipeline::plan_found(vec![node.found()], &selection, &planner);
        let mut pods = 0;
        if write.evicts && self.max_evictions.is_some() {
            // Pods have been moving since the preview, also onto this node.
            let counted = Consent::count_evictions(&self.pipeline.cluster, &mut jobs).await;
            pods = jobs[0].evictions.len();
            let counted = counted
                .map_err(|error| Invalid::new(format!("stopped: cannot list pods: {error}")));
            if let Err(problem) = counted.and_then(|()| self.reserve(&write.node, pods)) {
                return Answer::Stop(problem, Some(write));
            }
        }
        self.has_evicted.set(self.has_evicted.get() || write.evicts);
        let item = self.pipeline.carry_out(jobs.remove(0)).await;
        if item.patch.is_empty() && item.error.is_none() {
            self.release(pods);
        }
        Answer::Written(write, item.into())
    }

    async fn evict(&self, eviction: Eviction) -> Answer {
        if let Err(problem) = self.reserve(&eviction.node, 1) {
            return Answer::Stop(problem, None);
        }
        self.has_evicted.set(true);
        let outcome = match self.pipeline.cluster.evict(&eviction).await {
            Ok(()) => EvictionOutcome::Evicted,
            Err(error) => {
                // Without an answer the pod may be gone, so it stays counted.
                if error.code().is_some() || !error.is_in_doubt() {
                    self.release(1);
                }
                EvictionOutcome::of_failure(error.code(), error.to_string())
            }
        };
        Answer::Event(Event::Evicted(eviction, outcome).into())
    }

    /// Counts pods that are about to be evicted, unless that would pass the limit.
    fn reserve(&self, node: &str, pods: usize) -> Result<(), Invalid> {
        let evicted = self.evicted.get();
        if let Some(max) = self.max_evictions.filter(|max| evicted + pods > *max) {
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

    async fn list(&self, listings: &[Listing]) -> Result<Workloads, String> {
        let mut workloads = Workloads::default();
        for Listing {
            resource,
            namespace,
            fields,
            ..
        } in listings
        {
            let filter = Filter {
                namespace: namespace.as_deref(),
                fields: fields.as_deref(),
                labels: None,
            };
            let add = |item: &_| workloads.add_json(*resource, item);
            let listed = self
                .pipeline
                .cluster
                .for_each_raw(&Kind::of(resource.kind), filter, add)
                .await;
            listed.map_err(|error| format!("cannot list {}: {error}", resource.plural))?;
        }
        Ok(workloads)
    }
}
