//! Drives the fleet engine with the user's credentials, once they have agreed to the plan.
//!
//! The engine says what to write and when. Each write then takes the pipeline's usual road, but is
//! never planned again there: a node that has moved on goes back to the engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use nodestamp_shared::fleet::turn::{Turn, TurnSwap};
use nodestamp_shared::fleet::{Action, DaemonSets, Event, Fleet, Outcome, Phase, Write};
use nodestamp_shared::model::{node::Node, plan::Change};
use nodestamp_shared::{input::invalid::Invalid, policy::Policy};
use serde::Deserialize;
use serde_json::Value;

use super::planner::undone;
use super::preview::Consent;
use super::select::{Found, Selection};
use super::{Doubt, Job, Pipeline, Planner, Step};
use crate::cluster::install::Install;
use crate::cluster::version_of;
use crate::console::interrupt;
use crate::console::terminal::{self, Progress, count};
use crate::report::{Item, Report, Status};

/// How often one node may turn out to have changed since it was read.
const MAX_CONFLICTS: u32 = 12;
/// A shorter wait for the first turn is not worth a line.
const NOTABLE_WAIT: Duration = Duration::from_secs(2);

pub struct Rollout<'a, R> {
    pipeline: &'a Pipeline<'a>,
    install: &'a Install<'a>,
    /// Reads where the DaemonSets that gates wait for are ready.
    read_daemon_sets: R,
    fleet: Fleet,
    /// The nodes that are not yet in the report, by name.
    open: BTreeMap<String, Open>,
    /// What the engine has asked for, and that waits for the writes that do not evict.
    swap: Option<TurnSwap>,
    /// Whether the turn can be stored. If not, the pace is this command's alone.
    shares_turn: bool,
    max_evictions: Option<usize>,
    evicted: usize,
    stop: Option<Invalid>,
    progress: Progress,
}

/// What has become of one node so far.
struct Open {
    item: Item,
    uid: String,
    conflicts: u32,
}

impl<'a, R: AsyncFn() -> DaemonSets> Rollout<'a, R> {
    /// `jobs` are the nodes as the user has seen them planned.
    pub async fn new(
        pipeline: &'a Pipeline<'a>,
        install: &'a Install<'a>,
        policy: Arc<Policy>,
        jobs: Vec<Job<'_>>,
        consent: &Consent,
        read_daemon_sets: R,
    ) -> Self {
        let last = install.last_report().await.ok().flatten();
        let last_eviction = last
            .and_then(|report| report.status.last_eviction)
            .map(|at| at.min(Timestamp::now()));
        let name = format!("cli-{:08x}", fastrand::u32(..));
        let mut fleet = Fleet::consented(policy, &name, last_eviction);
        let (mut open, mut evicted) = (BTreeMap::new(), 0);
        for job in jobs {
            if job
                .pending()
                .is_some_and(|step| step.evicting_taints().is_empty())
            {
                evicted += job.evictions.len();
            }
            let item = job.into_item(Status::Unchanged);
            let node = item.object.as_ref().and_then(read).unwrap_or_default();
            open.insert(
                node.name.clone(),
                Open {
                    item,
                    uid: node.uid.clone(),
                    conflicts: 0,
                },
            );
            fleet.handle(Event::Node(node), Timestamp::now());
        }
        fleet.handle(Event::ListEnded, Timestamp::now());
        interrupt::writes_begin();
        Self {
            pipeline,
            install,
            read_daemon_sets,
            fleet,
            progress: Progress::start("writing", if open.len() > 1 { open.len() } else { 0 }),
            open,
            swap: None,
            shares_turn: true,
            max_evictions: consent.max_evictions(),
            evicted,
            stop: None,
        }
    }

    /// Makes the writes that need no turn to evict.
    pub async fn start(&mut self, report: &mut Report) {
        while !self.is_stopped() && self.write_wave().await {}
        self.report_finished(report);
    }

    /// Makes the rest, and reports every node.
    pub async fn finish(mut self, report: &mut Report) {
        let mut is_first_wait = true;
        while !self.open.is_empty() && !self.is_stopped() {
            self.swap_turn().await;
            let has_written = self.write_wave().await;
            is_first_wait &= !has_written;
            self.report_finished(report);
            if has_written || self.swap.is_some() {
                continue;
            }
            let Some(wake) = self.fleet.wake().filter(|_| !self.open.is_empty()) else {
                break;
            };
            let wait =
                Duration::try_from(wake.duration_since(Timestamp::now())).unwrap_or_default();
            if wait > NOTABLE_WAIT && std::mem::take(&mut is_first_wait) {
                let wait = Duration::from_secs(wait.as_secs());
                terminal::note(format_args!(
                    "a node was evicted not long ago, so the next turn is in {wait:?}"
                ));
            }
            let _ = tokio::time::timeout(wait, interrupt::after(1)).await;
        }

        for name in self.open.keys().cloned().collect::<Vec<_>>() {
            report.add(unfinished(self.close(&name)));
        }
        self.hand_turn_back().await;
        if let Some(problem) = self.stop {
            report.fail(problem);
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop.is_some() || interrupt::is_requested()
    }

    /// Makes every write that is possible now, and gives whether there was one.
    async fn write_wave(&mut self) -> bool {
        // Read after the nodes, so that no gate is judged by facts that are older than its node.
        if !self.fleet.policy().daemon_sets().is_empty() {
            let known = (self.read_daemon_sets)().await;
            self.fleet
                .handle(Event::DaemonSets(known), Timestamp::now());
        }
        let writes = self.take_actions();
        let written = stream::iter(writes).map(async |write| (self.write(&write).await, write));
        let written: Vec<_> = written
            .buffer_unordered(self.pipeline.concurrency())
            .collect()
            .await;
        let has_written = !written.is_empty();
        for (result, write) in written {
            let outcome = match result {
                Ok(item) => self.take_in(&write, item),
                Err(refusal) => {
                    self.stop = Some(refusal);
                    Outcome::Refused("stopped".to_owned())
                }
            };
            self.fleet
                .handle(Event::Patched(write, outcome), Timestamp::now());
        }
        has_written
    }

    fn take_actions(&mut self) -> Vec<Write> {
        let mut writes = Vec::new();
        while let Some(action) = self.fleet.next(Timestamp::now()) {
            match action {
                Action::Patch(write) => writes.push(write),
                Action::SwapTurn(swap) => self.swap = Some(swap),
                // Consent stands in for the judgement, and the plan has told the rest.
                Action::Survey(_) | Action::Publish | Action::Tell(_) => {}
            }
        }
        writes
    }

    /// An error stops the whole rollout.
    async fn write(&self, write: &Write) -> Result<Item, Invalid> {
        let earlier = &self.open[&write.node].item;
        let found = Found {
            target: earlier.target.clone(),
            object: Ok(earlier.object.clone()),
        };
        let (selection, planner) = (Selection::all("node"), Pinned(write));
        let mut jobs = Pipeline::plan_found(vec![found], &selection, &planner);
        if let Some(max) = self.max_evictions.filter(|_| write.evicts) {
            // Pods have been moving since the preview, also onto this node.
            let hint = format!(
                "--max-evictions is {max}, and {} evicted so far",
                count(self.evicted, "pod")
            );
            let stop = |why: String| {
                Invalid::new(format!("stopped: node/{} {why}", write.node)).hint(&hint)
            };
            let counted = Consent::count_evictions(&self.pipeline.cluster, &mut jobs).await;
            counted.map_err(|error| stop(format!("has pods that cannot be listed: {error}")))?;
            let pods = jobs[0].evictions.len();
            if self.evicted + pods > max {
                return Err(stop(format!("would now evict {}", count(pods, "pod"))));
            }
        }
        Ok(self.pipeline.carry_out(jobs.remove(0)).await)
    }

    /// Adds one write to its node's item, and says what became of it.
    fn take_in(&mut self, write: &Write, mut written: Item) -> Outcome {
        let open = self
            .open
            .get_mut(&write.node)
            .expect("the engine knows only open nodes");
        if written.status == Status::NotStarted {
            return Outcome::Refused("not started".to_owned());
        }
        let node = written.object.as_ref().and_then(read);
        let was_sent = !written.patch.is_empty();
        open.conflicts += u32::from(!was_sent);
        match &node {
            Some(node) if was_sent && !missing(write, node).is_empty() => {
                written.error = Some(undone(&missing(write, node)));
            }
            Some(_) if open.conflicts > MAX_CONFLICTS => {
                written.error = Some(Invalid::new("it changes faster than it can be patched"));
            }
            _ => {}
        }

        let (item, error) = (&mut open.item, written.error);
        if written.status.is_change() {
            item.status = written.status;
        }
        if was_sent && write.evicts && self.max_evictions.is_some() {
            self.evicted += written.evictions.len();
            item.evictions = written.evictions;
        }
        item.changes.extend(written.changes);
        item.patch.extend(written.patch);
        if written.object.is_some() || error.is_none() {
            item.object = written.object;
        }
        let failure = error.as_ref().map(Invalid::to_string);
        item.error = item.error.take().or(error);
        match (failure, node) {
            (Some(error), None) if !write.evicts => Outcome::Refused(error),
            (Some(error), _) => Outcome::Unknown(error),
            (None, Some(node)) if was_sent => Outcome::Stored(node),
            (None, Some(node)) => Outcome::Stale(node),
            (None, None) => Outcome::Gone,
        }
    }

    fn report_finished(&mut self, report: &mut Report) {
        for name in self.open.keys().cloned().collect::<Vec<_>>() {
            let (phase, has_failed) = (
                self.fleet.phase(&name),
                self.open[&name].item.error.is_some(),
            );
            let problem = match phase {
                None | Some(Phase::InLine) => None,
                Some(Phase::BackingOff) if has_failed => None,
                Some(Phase::Unjudged) => Some(
                    Invalid::new("it changed meanwhile, so the eviction preview no longer holds")
                        .hint("run the command again"),
                ),
                _ => continue,
            };
            let mut item = self.close(&name);
            item.error = item.error.or(problem);
            report.add(item);
        }
    }

    /// Takes a node out of the rollout.
    fn close(&mut self, name: &str) -> Item {
        let Open { mut item, uid, .. } =
            self.open.remove(name).expect("only open nodes are closed");
        self.fleet.handle(
            Event::NodeGone {
                name: name.to_owned(),
                uid,
            },
            Timestamp::now(),
        );
        self.progress.advance();
        if item.error.is_some() && !item.status.is_change() {
            item.object = None;
        }
        item
    }

    async fn swap_turn(&mut self) {
        let Some(swap) = self.swap.take() else { return };
        let answer = self.store_turn(&swap).await;
        self.fleet.handle(Event::Turn(answer), Timestamp::now());
    }

    async fn store_turn(&mut self, swap: &TurnSwap) -> Result<Turn, String> {
        if self.shares_turn {
            match self.install.swap_turn(swap).await {
                Ok(Some(stored)) => return Ok(stored),
                Ok(None) => {}
                Err(error) if error.code() == Some(403) => {
                    terminal::warn(format_args!(
                        "cannot take turns with the server, so both may evict at once: {error}"
                    ));
                }
                Err(error) => {
                    terminal::warn(format_args!("cannot take the turn to evict: {error}"));
                    return Err(error.to_string());
                }
            }
            self.shares_turn = false;
        }
        Ok(swap.next.clone())
    }

    /// A claim that cannot be handed back expires, so this does not insist.
    async fn hand_turn_back(&mut self) {
        for _ in 0..3 {
            self.take_actions();
            self.swap_turn().await;
        }
    }
}

fn read(object: &Value) -> Option<Node> {
    Node::deserialize(object).ok()
}

/// The write's changes that the node does not show.
fn missing(write: &Write, node: &Node) -> Vec<Change> {
    let changes = write.plan.changes.iter();
    changes
        .filter(|change| !change.is_record() && !node.shows(change))
        .cloned()
        .collect()
}

fn unfinished(mut item: Item) -> Item {
    if item.status.is_change() {
        item.error
            .get_or_insert(Invalid::new("stopped before all of its changes were made"));
    } else if item.error.is_none() {
        item.status = Status::NotStarted;
    }
    item
}

/// Plans the engine's write for the version that it was made from, and nothing for any other.
struct Pinned<'a>(&'a Write);

impl Planner for Pinned<'_> {
    fn plan(&self, node: &Value) -> Result<Step, Invalid> {
        Ok(match version_of(node) == self.0.resource_version {
            true => self.0.plan.clone().without_bookkeeping().into(),
            false => Step::default(),
        })
    }

    fn settle_doubt(&self, _: &Value, _: &Step, now: &Value) -> Doubt {
        match read(now).is_some_and(|node| missing(self.0, &node).is_empty()) {
            true => Doubt::Applied,
            false => Doubt::Replan,
        }
    }
}
