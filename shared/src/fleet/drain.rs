//! Drains one closed node at a time, while it has the turn to evict.
//!
//! ```text
//! rest -> inspect -> store what will be awaited -> evict -> rest
//!            | no pod is left                         | nothing can move
//!          write the change, and reopen            give the turn up, and try again later
//! ```
//!
//! Nothing here needs to survive a restart: the closing taints are on the nodes, and the workloads
//! that must recover first are in the stored turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    dispatch::Permit,
    emptying::{Emptying, Moves, Obstacle},
    engine::{Authority, Fleet},
    harm::changes,
    member::{Member, Pending, Phase},
    message::{Action, Eviction, EvictionOutcome, Inspection, Listing, Notice},
};
use crate::{
    model::plan::Change,
    nodes::closing::reopening,
    policy::{Guard, HoldReason},
    workloads::{ConsequenceId, Owner, Pod, Resource, Site, Workloads},
};

const MIN_REST: Duration = Duration::from_millis(200);
/// A rest is this many times as long as the inspection before it, which bounds the API server's load.
const REST_FACTOR: u32 = 4;
/// How long a node that only waits keeps the turn from others.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long after giving the turn up a node asks for it again.
const RETRY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Drains {
    current: Option<Drain>,
    serial: u64,
    /// How many writes that close a node are under way.
    pub closing: usize,
    stranded: BTreeSet<Owner>,
    /// By workload: when its first pod was evicted, and when its newest had been created by then.
    moved: BTreeMap<Owner, (Timestamp, Option<Timestamp>)>,
    last_progress: Option<Timestamp>,
}

/// What is remembered of a closed node between its turns.
#[derive(Clone)]
pub(super) struct Closed {
    since: Timestamp,
    /// Its first turn, or its last eviction.
    last_progress: Option<Timestamp>,
    pub retry_at: Option<Timestamp>,
    pub obstacles: Vec<Obstacle>,
    pub is_stalled: bool,
}

impl Closed {
    pub fn since(since: Timestamp) -> Self {
        Self {
            since,
            last_progress: None,
            retry_at: None,
            obstacles: Vec::new(),
            is_stalled: false,
        }
    }
}

/// The drain of the node that has the turn.
struct Drain {
    node: String,
    stage: Stage,
    /// Those of the pods to move, as far as they are known.
    namespaces: BTreeSet<String>,
    rest: Duration,
    /// Since when it has had the turn without progress.
    waiting_since: Timestamp,
}

enum Stage {
    Resting {
        until: Timestamp,
    },
    Inspecting {
        since: Timestamp,
    },
    /// The turn is being renewed, with the workloads that these evictions will leave short.
    Securing {
        moves: Moves,
        deletes_pods: bool,
    },
    Evicting {
        unanswered: usize,
    },
}

impl Fleet {
    pub(super) fn begin_drain(&mut self, name: &str, now: Timestamp) {
        self.pace.start(name);
        self.drains.serial += 1;
        self.drains.current = Some(Drain {
            node: name.to_owned(),
            stage: Stage::Resting { until: now },
            namespaces: BTreeSet::new(),
            rest: MIN_REST,
            waiting_since: now,
        });
        if let Some(closed) = self.closed(name) {
            closed.last_progress.get_or_insert(now);
        }
    }

    /// Ends the node's turn, if it has it. Answers that are still on their way will be ignored.
    pub(super) fn end_drain(&mut self, name: &str, now: Timestamp) {
        if self
            .drains
            .current
            .take_if(|drain| drain.node == name)
            .is_some()
        {
            self.drains.serial += 1;
            self.pace.finish(false, now);
        }
    }

    pub(super) fn drain_wake(&self) -> Option<Timestamp> {
        match self.drains.current.as_ref()?.stage {
            Stage::Resting { until } => Some(until),
            _ => None,
        }
    }

    pub(super) fn next_inspection(&mut self, now: Timestamp) -> Option<Action> {
        self.drain_wake().filter(|until| *until <= now)?;
        let drain = self.drains.current.as_mut()?;
        drain.stage = Stage::Inspecting { since: now };
        let on_node = Listing {
            fields: Some(format!("spec.nodeName={}", drain.node)),
            ..Resource::PODS.into()
        };
        let kinds = [
            Resource::PODS,
            Resource::BUDGETS,
            Resource::DEPLOYMENTS,
            Resource::STATEFUL_SETS,
        ];
        let in_namespaces = drain.namespaces.iter().flat_map(|namespace| {
            kinds.map(|kind| Listing {
                namespace: Some(namespace.clone()),
                ..kind.into()
            })
        });
        let listings = std::iter::once(on_node).chain(in_namespaces).collect();
        Some(Action::Inspect(Inspection {
            listings,
            drain: self.drains.serial,
        }))
    }

    pub(super) fn inspected(
        &mut self,
        inspection: &Inspection,
        answer: Result<Workloads, String>,
        now: Timestamp,
    ) {
        let Some(name) = self.drained_node(inspection.drain) else {
            return;
        };
        let Some(changes) = self.changes_to_drain(&name, now) else {
            return self.abandon(&name, now);
        };
        let workloads = match answer {
            Ok(workloads) => workloads,
            Err(error) => return self.rest_or_yield(&name, vec![Obstacle::Block(error)], now),
        };

        let member = &self.members[&name];
        let before = Site::of(&member.node);
        let after = before.after(&changes);
        let emptying = Emptying {
            workloads: &workloads,
            before: &before,
            after: &after,
            force: self.is_forced(member),
            stranded: &self.drains.stranded,
            is_replacement: &|pod| self.is_replacement(member, pod),
            now,
        };
        let namespaces: BTreeSet<_> = emptying
            .pods()
            .map(|pod| pod.namespace().to_owned())
            .collect();
        let moves = emptying.moves(self.pace.awaited());
        let deletes_pods = !workloads.evictions(&[before], &[after]).is_empty();

        let Some(drain) = self.drains.current.as_mut() else {
            return;
        };
        if let Stage::Inspecting { since } = drain.stage {
            let took = Duration::try_from(now.duration_since(since)).unwrap_or_default();
            drain.rest = MIN_REST.max(took * REST_FACTOR);
        }
        let has_seen_workloads = namespaces.is_subset(&drain.namespaces);
        drain.namespaces = namespaces;
        if !has_seen_workloads {
            drain.stage = Stage::Resting { until: now };
            return;
        }
        for pod in &moves.evict {
            let newest = || {
                workloads
                    .replicas(&pod.owner)
                    .filter_map(|pod| pod.created)
                    .max()
            };
            self.drains
                .moved
                .entry(Owner::clone(&pod.owner))
                .or_insert_with(|| (now, newest()));
        }

        if self.pace.is_secure(&moves.awaited, now) {
            return self.carry_out(&name, moves, deletes_pods, now);
        }
        let Some(swap) = self.pace.secure(moves.awaited.clone(), now) else {
            return self.abandon(&name, now);
        };
        self.set_stage(Stage::Securing {
            moves,
            deletes_pods,
        });
        self.send(Action::SwapTurn(swap));
    }

    /// Goes on after the turn has been swapped, or has failed to be.
    pub(super) fn turn_swapped(&mut self, now: Timestamp) {
        let Some(drain) = self.drains.current.as_mut() else {
            return;
        };
        let (name, resting) = (
            drain.node.clone(),
            Stage::Resting {
                until: now + drain.rest,
            },
        );
        match std::mem::replace(&mut drain.stage, resting) {
            Stage::Securing {
                moves,
                deletes_pods,
            } if self.pace.is_secure(&moves.awaited, now) => {
                self.carry_out(&name, moves, deletes_pods, now);
            }
            Stage::Securing { .. } => {}
            other => drain.stage = other,
        }
    }

    fn carry_out(&mut self, name: &str, moves: Moves, deletes_pods: bool, now: Timestamp) {
        let Some(changes) = self.changes_to_drain(name, now) else {
            return self.abandon(name, now);
        };
        if moves.evict.is_empty() && moves.obstacles.is_empty() {
            return self.finish_drain(name, deletes_pods, now);
        }
        if moves.evict.is_empty() {
            return self.rest_or_yield(name, moves.obstacles, now);
        }
        if let Some(closed) = self.closed(name) {
            closed.obstacles = moves.obstacles;
        }
        self.set_stage(Stage::Evicting {
            unanswered: moves.evict.len(),
        });
        let rule = changes
            .iter()
            .find(|change| self.policy.drains(change))
            .and_then(|change| change.rule.clone());
        for pod in moves.evict {
            let (node, rule) = (name.to_owned(), rule.clone().unwrap_or_default());
            self.send(Action::Evict(Eviction {
                node,
                rule,
                pod,
                drain: self.drains.serial,
            }));
        }
    }

    pub(super) fn evicted(
        &mut self,
        eviction: &Eviction,
        outcome: EvictionOutcome,
        now: Timestamp,
    ) {
        let Some(name) = self.drained_node(eviction.drain) else {
            return;
        };
        let pod = &eviction.pod;
        let obstacle = match outcome {
            EvictionOutcome::Evicted | EvictionOutcome::Gone => {
                self.note_progress(&name, now);
                Obstacle::Wait(format!("{pod} is terminating"))
            }
            EvictionOutcome::NoRoom => {
                Obstacle::Wait(format!("{pod}: its budget allows no disruption just now"))
            }
            EvictionOutcome::Forbidden(error) => {
                Obstacle::Block(format!("{pod} may not be evicted: {error}"))
            }
            EvictionOutcome::Failed(error) => Obstacle::Wait(format!("{pod}: {error}")),
        };
        let Some(closed) = self.closed(&name) else {
            return;
        };
        closed.obstacles.push(obstacle);
        let obstacles = closed.obstacles.clone();
        match self.drains.current.as_mut().map(|drain| &mut drain.stage) {
            Some(Stage::Evicting {
                unanswered: unanswered @ 2..,
            }) => *unanswered -= 1,
            _ => self.rest_or_yield(&name, obstacles, now),
        }
    }

    fn note_progress(&mut self, name: &str, now: Timestamp) {
        self.drains.last_progress = Some(now);
        if let Some(drain) = &mut self.drains.current {
            drain.waiting_since = now;
        }
        if let Some(closed) = self.closed(name) {
            closed.last_progress = Some(now);
        }
    }

    fn rest_or_yield(&mut self, name: &str, obstacles: Vec<Obstacle>, now: Timestamp) {
        let is_blocked = obstacles.iter().all(Obstacle::blocks);
        self.note_obstacles(name, obstacles, now);
        let Some(drain) = &mut self.drains.current else {
            return;
        };
        if !is_blocked && now < drain.waiting_since + PATIENCE {
            drain.stage = Stage::Resting {
                until: now + drain.rest,
            };
            return;
        }
        let retry_at = now + RETRY.max(drain.rest);
        if let Some(closed) = self.closed(name) {
            closed.retry_at = Some(retry_at);
        }
        self.abandon(name, now);
    }

    fn note_obstacles(&mut self, name: &str, mut obstacles: Vec<Obstacle>, now: Timestamp) {
        obstacles.sort_by_key(|obstacle| !obstacle.blocks());
        let rule = self
            .members
            .get(name)
            .and_then(|member| drained(member).next())
            .map(|it| it.step.rule().to_owned());
        let rule = rule.unwrap_or_default();
        let timeout = self.policy.rollout_of(&rule).drain_timeout;
        // A node that only waits for a workload is not stuck while that moves off other nodes.
        let elsewhere = self
            .drains
            .last_progress
            .filter(|_| !obstacles.iter().any(Obstacle::blocks));
        let Some(closed) = self.closed(name) else {
            return;
        };
        let is_stalled = closed
            .last_progress
            .max(elsewhere)
            .is_some_and(|last| last + timeout <= now);
        let was_stalled = std::mem::replace(&mut closed.is_stalled, is_stalled);
        let waits_for = obstacles
            .first()
            .map(|obstacle| obstacle.text().to_owned())
            .unwrap_or_default();
        closed.obstacles = obstacles;
        self.changed = true;
        if is_stalled && !was_stalled {
            self.tell(Notice::DrainStalled {
                node: name.to_owned(),
                rule,
                waits_for,
            });
        }
    }

    /// The write keeps the turn until it is answered.
    fn finish_drain(&mut self, name: &str, deletes_pods: bool, now: Timestamp) {
        self.end_drain(name, now);
        self.drains.last_progress = Some(now);
        if let Some(write) = self.dispatch(name, Permit::Drained { deletes_pods }, now) {
            self.send(Action::Patch(write));
        }
    }

    fn abandon(&mut self, name: &str, now: Timestamp) {
        self.end_drain(name, now);
        if let Some(member) = self.members.get_mut(name) {
            member.phase = Phase::InLine;
        }
        self.assess(name, now);
    }

    /// Notes the workloads that a drain strands with someone's consent. It waits for no replacement of theirs.
    pub(super) fn note_strandings(&mut self, workloads: &Workloads) {
        let is_agreed = |member: &Member, pending: &Pending| {
            let guard = self.policy.rollout_of(pending.step.rule()).guard();
            self.authority != Authority::Ledger
                || (guard == Guard::Workloads
                    && !self.answers_for(member, pending, HoldReason::Stranded))
        };
        let has_agreed =
            |member: &&Member| drained(member).any(|pending| is_agreed(member, pending));
        let agreed: BTreeSet<_> = self
            .members()
            .filter(has_agreed)
            .map(|member| &member.node.name)
            .collect();
        if agreed.is_empty() {
            return;
        }
        let sites = |member: &Member| {
            let open = Site::of(&member.node).after(&reopening(&member.node));
            let after = open.after(&changes(member.due.ahead()));
            (open, after)
        };
        let (before, after): (Vec<_>, Vec<_>) = self.members().map(sites).unzip();
        let found = workloads.stranded_or_closed(&before, &after).into_iter();
        let found = found.filter(|it| {
            it.id == ConsequenceId::Stranded && it.nodes.iter().any(|node| agreed.contains(node))
        });
        let stranded: Vec<_> = found.filter_map(|it| it.workload).collect();
        self.drains.stranded.extend(stranded);
    }

    /// What one rollout has learnt must not excuse anything in the next.
    pub(super) fn forget_finished_drains(&mut self) {
        if self
            .members()
            .all(|member| drained(member).next().is_none())
        {
            self.drains.stranded.clear();
            self.drains.moved.clear();
        }
    }

    fn is_replacement(&self, member: &Member, pod: &Pod) -> bool {
        let moved = self
            .drains
            .moved
            .get(&pod.owner)
            .zip(member.closed.as_ref());
        moved.is_some_and(|((first_eviction, newest), closed)| {
            closed.since <= *first_eviction && pod.created > *newest
        })
    }

    fn is_forced(&self, member: &Member) -> bool {
        self.forces_drains
            || drained(member).all(|pending| self.ledger.forces(pending.step.rule(), member.id))
    }

    fn changes_to_drain(&self, name: &str, now: Timestamp) -> Option<Vec<Change>> {
        self.drainable_changes(self.members.get(name)?, now)
    }

    /// The node of the drain with this serial number, if that is still under way.
    fn drained_node(&self, serial: u64) -> Option<String> {
        let drain = self
            .drains
            .current
            .as_ref()
            .filter(|_| serial == self.drains.serial);
        drain.map(|drain| drain.node.clone())
    }

    fn closed(&mut self, name: &str) -> Option<&mut Closed> {
        self.members.get_mut(name)?.closed.as_deref_mut()
    }

    fn set_stage(&mut self, stage: Stage) {
        if let Some(drain) = &mut self.drains.current {
            drain.stage = stage;
        }
    }
}

/// The node's changes that wait for a drain.
pub(super) fn drained(member: &Member) -> impl Iterator<Item = &Pending> {
    member.due.ahead().filter(|pending| pending.drained)
}
