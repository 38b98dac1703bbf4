//! Moves the pods off every node that is closed for a drain, in rounds.
//!
//! ```text
//! rest -> list -> schedule -> send the requests -> rest
//!                     | there is something to send, and the turn is not ours
//!                  wait for the turn -> list
//! ```
//!
//! It owns the round, and what each node waits for. It is told which nodes to drain, and reads them
//! as [`Shift`]s. `workloads::drain` decides which pods go. Nothing here needs to survive a restart:
//! the closing taints are on the nodes, and a surge is on its pod.

mod picture;
mod refusals;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use self::{
    picture::{Part, Picture, Scope},
    refusals::Refusals,
};
use super::{
    message::{Action, Listing, MoveOutcome, Query},
    turn::{KEEP, Turns},
};
use crate::workloads::{
    NodeState, Obstacle, Owner, Progress, Request, Round, Schedule, Shift, Step, Workloads,
};

const MIN_REST: Duration = Duration::from_millis(200);
const MAX_IDLE_REST: Duration = Duration::from_secs(3);
/// A rest is at least as long as the list before it, which bounds the API server's load, and this
/// many times as long once no pod has moved for a while.
const REST_FACTOR: u32 = 4;
/// How long after the last progress a drain that only waits still counts as moving.
const PATIENCE: Duration = Duration::from_secs(60);
/// By default a controller may send 30 requests at once, and then 20 a second.
const FLOOD: usize = 30;
/// How often a look for abandoned surges may fail before it is left to the next occasion.
const MAX_SWEEP_FAILURES: u32 = 5;

pub struct Drains {
    /// Who drains, as a surge names them.
    driver: String,
    nodes: BTreeMap<Arc<str>, Draining>,
    schedule: Schedule,
    picture: Option<Picture>,
    stage: Stage,
    /// The requests of this round that have yet to be sent.
    queue: VecDeque<Request>,
    refusals: Refusals,
    /// The last round had more requests than a controller keeps up with.
    is_flooding: bool,
    workloads: Vec<Progress>,
    /// Those that the next round must see whole.
    owners: BTreeSet<Owner>,
    /// A surge may have been left behind. Counts the failures to find out.
    sweep: Option<u32>,
    /// Until when the turn is worth keeping for the next round.
    keeps_turn_until: Option<Timestamp>,
    last_progress: Timestamp,
}

struct Draining {
    state: NodeState,
    /// Since it was closed.
    is_listed: bool,
    last_progress: Timestamp,
    timeout: Duration,
    is_stalled: bool,
}

enum Stage {
    Resting {
        until: Timestamp,
    },
    AwaitingTurn,
    Listing {
        scope: Scope,
        since: Timestamp,
        has_turn: bool,
    },
    Sending {
        unanswered: usize,
        rest: Duration,
    },
}

impl Drains {
    /// Its first round looks for the surges that someone before has left.
    pub fn new(driver: &str) -> Self {
        Self {
            driver: driver.to_owned(),
            nodes: BTreeMap::new(),
            schedule: Schedule::default(),
            picture: None,
            stage: Stage::Resting {
                until: Timestamp::UNIX_EPOCH,
            },
            queue: VecDeque::new(),
            refusals: Refusals::default(),
            is_flooding: false,
            workloads: Vec::new(),
            owners: BTreeSet::new(),
            sweep: Some(0),
            keeps_turn_until: None,
            last_progress: Timestamp::UNIX_EPOCH,
        }
    }

    /// The lists that [`Self::given`] takes.
    pub fn everything() -> Vec<Listing> {
        Scope::Everything.listings(None)
    }

    /// Spares the first round a list of everything, if someone has just made one.
    pub fn given(&mut self, workloads: Workloads, took: Duration, now: Timestamp) {
        self.picture = Some(Picture::new(workloads, took, now));
    }

    /// The node must be closed. It has stalled after `timeout` without progress.
    pub fn start(&mut self, node: &str, timeout: Duration, now: Timestamp) {
        if self.nodes.contains_key(node) {
            return;
        }
        let draining = Draining {
            state: NodeState::default(),
            is_listed: false,
            last_progress: now,
            timeout,
            is_stalled: false,
        };
        self.nodes.insert(node.into(), draining);
        if let Stage::Resting { until } = &mut self.stage {
            *until = now.min(*until);
        }
    }

    /// Sends nothing more for the node, and hands its surges back.
    pub fn stop(&mut self, node: &str) {
        let Some(stopped) = self.nodes.remove(node) else {
            return;
        };
        if !stopped.state.is_done {
            self.sweep();
        }
        self.queue.retain(|request| *request.pod.node != *node);
        if self.nodes.is_empty() {
            self.schedule = Schedule::default();
            self.keeps_turn_until = None;
            self.owners.clear();
            self.workloads.clear();
        }
    }

    /// Stops every node, and waits for no answer that is on its way.
    pub fn stop_all(&mut self) {
        let nodes = Vec::from_iter(self.nodes().cloned());
        nodes.iter().for_each(|node| self.stop(node));
        self.stage = Stage::Resting {
            until: Timestamp::UNIX_EPOCH,
        };
    }

    /// Has the next round look for surges that nobody drives any more.
    pub fn sweep(&mut self) {
        self.sweep = Some(0);
    }

    /// Something has changed that the last round went by, so none of its requests is sent.
    pub fn reconsider(&mut self) {
        self.queue.clear();
    }

    /// The node's change is another, or pods have been deleted, so whether it is done must be seen again.
    pub fn doubt(&mut self, node: &str) {
        if let Some(draining) = self.nodes.get_mut(node) {
            draining.state.is_done = false;
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.nodes.keys()
    }

    pub fn state(&self, node: &str) -> Option<&NodeState> {
        self.nodes.get(node).map(|draining| &draining.state)
    }

    pub fn is_stalled(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|it| it.is_stalled)
    }

    /// As of the last round.
    pub fn workloads(&self) -> &[Progress] {
        &self.workloads
    }

    /// Whether nothing is left to do, or to wait for.
    pub fn is_idle(&self) -> bool {
        self.nodes.is_empty() && self.sweep.is_none() && matches!(self.stage, Stage::Resting { .. })
    }

    /// Whether some node can be expected to finish soon.
    pub fn is_moving(&self, now: Timestamp) -> bool {
        self.nodes.values().any(|node| {
            let is_blocked = node.state.obstacles.first().is_some_and(|it| it.blocks);
            node.state.is_done || (!is_blocked && now < node.last_progress + PATIENCE)
        })
    }

    /// Whether a request is on its way, so that the turn must not be handed back.
    pub fn is_sending(&self) -> bool {
        matches!(self.stage, Stage::Sending { unanswered, .. } if unanswered > 0)
    }

    /// When it needs the turn to evict.
    pub fn needs_turn(&self) -> Option<Timestamp> {
        let is_needed =
            matches!(self.stage, Stage::AwaitingTurn) || self.keeps_turn_until.is_some();
        (is_needed && !self.nodes.is_empty()).then_some(Timestamp::UNIX_EPOCH)
    }

    /// When time alone will give another action.
    pub fn wake(&self) -> Option<Timestamp> {
        match self.stage {
            Stage::Resting { until } if !self.is_idle() => Some(until),
            _ => None,
        }
    }

    pub fn next(&mut self, turns: &Turns, now: Timestamp) -> Option<Action> {
        let has_turn = turns.is_ours(now);
        if let Stage::Sending { unanswered, rest } = &mut self.stage {
            self.queue
                .retain(|it| has_turn || matches!(it.step, Step::HandBack(_)));
            if let Some(request) = self.queue.pop_front() {
                *unanswered += 1;
                return Some(Action::Move(request));
            }
            if *unanswered == 0 {
                self.stage = Stage::Resting { until: now + *rest };
            }
        }
        match self.stage {
            Stage::Resting { until } if until <= now => {}
            Stage::AwaitingTurn if has_turn || self.nodes.is_empty() => {
                self.keeps_turn_until = has_turn.then(|| now + KEEP);
                self.stage = Stage::Resting { until: now };
            }
            _ => return None,
        }
        let scope = match &self.picture {
            _ if self.is_idle() => return None,
            _ if self.nodes.is_empty() => Scope::Surges,
            Some(picture) => picture.scope(self.part(), now),
            None => Scope::Everything,
        };
        let listings = scope.listings(self.picture.as_ref().map(|it| &it.workloads));
        self.stage = Stage::Listing {
            scope,
            since: now,
            has_turn,
        };
        let is_for_drain = true;
        Some(Action::List(Query {
            listings,
            is_for_drain,
        }))
    }

    /// The pods that the next round must be sure of.
    fn part(&self) -> Part {
        let unlisted = self.nodes.iter().filter(|(_, it)| !it.is_listed);
        Part {
            nodes: self.nodes().cloned().collect(),
            owners: self.owners.clone(),
            unlisted: unlisted.map(|(name, _)| name.clone()).collect(),
            sweeps: self.sweep.is_some(),
        }
    }

    /// Drops what is known of the cluster, unless a node is being drained.
    pub fn forget_unused(&mut self) {
        if self.nodes.is_empty() {
            self.picture = None;
            self.refusals = Refusals::default();
        }
    }

    /// Takes in the answer to its [`Query`]. `shifts` has every node as it is now, with a drain for
    /// those that were started. `is_closed` tells whether someone else may be draining a node.
    /// Gives the nodes that have stalled with this round.
    pub fn listed(
        &mut self,
        answer: Result<Workloads, String>,
        shifts: &[Shift],
        is_closed: impl Fn(&str) -> bool,
        now: Timestamp,
    ) -> Vec<Arc<str>> {
        let resting = Stage::Resting { until: now };
        let Stage::Listing {
            scope,
            since,
            has_turn,
        } = std::mem::replace(&mut self.stage, resting)
        else {
            return Vec::new();
        };
        let took = Duration::try_from(now.duration_since(since)).unwrap_or_default();
        let fresh = match answer {
            Ok(fresh) => fresh,
            Err(error) => return self.cannot_list(error, now),
        };
        let workloads = match (&scope, &mut self.picture) {
            (Scope::Surges, _) => &fresh,
            (Scope::Everything, picture) => {
                &picture.insert(Picture::new(fresh, took, now)).workloads
            }
            (_, Some(picture)) => {
                if !picture.refresh(&scope, fresh) {
                    return Vec::new();
                }
                &picture.workloads
            }
            (_, None) => return Vec::new(),
        };

        let abandoned = workloads.pods().filter_map(|pod| {
            let surge = pod.mobility.surge.as_deref().filter(|_| !pod.terminating)?;
            let is_driven = self.nodes.contains_key(&pod.node)
                || (surge.by != self.driver && is_closed(&pod.node));
            let (pod, step) = (pod.clone(), Step::HandBack(surge.clone()));
            (!is_driven).then_some(Request { pod, step })
        });
        let mut requests: Vec<_> = abandoned.collect();
        self.sweep = (!requests.is_empty()).then_some(0);

        if !matches!(scope, Scope::Surges) {
            let moving = shifts.iter().flat_map(|shift| workloads.to_move(shift));
            let moving = moving.map(|pod| &*pod.owner);
            self.owners = moving.chain(self.schedule.awaited()).cloned().collect();
            for (name, draining) in &mut self.nodes {
                draining.is_listed |= scope.covers_node(name);
            }
            let is_covered = self.owners.iter().all(|it| scope.covers(it))
                && self.nodes.keys().all(|it| scope.covers_node(it));
            if !is_covered {
                return Vec::new();
            }
            let mut round = self.schedule.round(workloads, shifts, &self.driver, now);
            for (name, draining) in &mut self.nodes {
                draining.state = round.nodes.remove(name).unwrap_or_default();
            }
            if has_turn {
                self.give_a_head_start(&mut round);
            }
            self.workloads = round.workloads;
            requests.extend(round.requests);
        }
        self.send(requests, has_turn, took, now);
        self.note_stalls(now)
    }

    /// A controller takes its workloads in turn, and one that it has only half heard from goes to the
    /// back. So those with further moves ahead have the first round of a flood to themselves.
    fn give_a_head_start(&mut self, round: &mut Round) {
        let was_flooding = std::mem::replace(&mut self.is_flooding, round.requests.len() > FLOOD);
        if self.is_flooding && !was_flooding && round.leading > 0 {
            round.requests.truncate(round.leading);
        }
    }

    fn send(&mut self, mut requests: Vec<Request>, has_turn: bool, took: Duration, now: Timestamp) {
        self.refusals.sift(&mut requests, now, |pod, obstacle| {
            if let Some(draining) = self.nodes.get_mut(&pod.node) {
                draining.state.obstacles.push(obstacle.clone());
                draining.state.obstacles.sort_by_key(|it| !it.blocks);
            }
        });
        let idle =
            Duration::try_from(now.duration_since(self.last_progress(now))).unwrap_or_default();
        let rest = (idle / 50)
            .clamp(MIN_REST, MAX_IDLE_REST)
            .max(took * if idle < PATIENCE { 1 } else { REST_FACTOR });
        let needs_turn = (requests.iter()).any(|it| !matches!(it.step, Step::HandBack(_)));
        self.keeps_turn_until = match needs_turn {
            true => Some(now + KEEP),
            false => self.keeps_turn_until.filter(|until| now < *until),
        };
        self.stage = match needs_turn && !has_turn {
            // Someone else may be evicting by the same counts.
            true => Stage::AwaitingTurn,
            false => {
                self.queue = requests.into();
                Stage::Sending {
                    unanswered: 0,
                    rest,
                }
            }
        };
    }

    pub fn answered(&mut self, request: &Request, outcome: &MoveOutcome, now: Timestamp) {
        if let Stage::Sending { unanswered, .. } = &mut self.stage {
            *unanswered = unanswered.saturating_sub(1);
        }
        self.refusals.note(request, outcome, now);
        if *outcome == MoveOutcome::Done {
            self.last_progress = now;
            (self.nodes.get_mut(&request.pod.node).into_iter())
                .for_each(|it| it.last_progress = now);
        }
    }

    fn last_progress(&self, now: Timestamp) -> Timestamp {
        let of_nodes = self.nodes.values().map(|node| node.last_progress);
        of_nodes.max().unwrap_or(now).max(self.last_progress)
    }

    fn cannot_list(&mut self, error: String, now: Timestamp) -> Vec<Arc<str>> {
        let failures = self.sweep.map_or(0, |failures| failures + 1);
        self.sweep = self
            .sweep
            .map(|_| failures)
            .filter(|it| *it < MAX_SWEEP_FAILURES);
        self.keeps_turn_until = None;
        let until = now + MAX_IDLE_REST;
        self.stage = Stage::Resting { until };
        for draining in self.nodes.values_mut() {
            draining.state = NodeState {
                obstacles: vec![Obstacle::block(error.clone())],
                ..NodeState::default()
            };
        }
        self.note_stalls(now)
    }

    fn note_stalls(&mut self, now: Timestamp) -> Vec<Arc<str>> {
        let mut stalled = Vec::new();
        for (name, node) in &mut self.nodes {
            // A node that only waits for a workload is not stuck while that moves off other nodes.
            let last = match node.state.obstacles.first() {
                Some(obstacle) if obstacle.blocks => node.last_progress,
                Some(_) => node.last_progress.max(self.last_progress),
                None => now,
            };
            let is_stalled = last + node.timeout <= now && !node.state.obstacles.is_empty();
            if !std::mem::replace(&mut node.is_stalled, is_stalled) && is_stalled {
                stalled.push(name.clone());
            }
        }
        stalled
    }
}
