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

mod excuses;
mod progress;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    dispatch::Permit,
    emptying::{Emptying, Moves, Obstacle},
    engine::Fleet,
    member::{Closed, Phase},
    message::{Action, Eviction, EvictionOutcome, Inspection, Listing},
};
use crate::{
    model::plan::Change,
    workloads::{Owner, Resource, StrandedPods, Workloads},
};

const MIN_REST: Duration = Duration::from_millis(200);
/// A rest is this many times as long as the inspection before it, which bounds the API server's load.
const REST_FACTOR: u32 = 4;

#[derive(Default)]
pub(super) struct Drains {
    current: Option<Drain>,
    serial: u64,
    /// How many writes that close a node are under way.
    pub closing: usize,
    stranded: BTreeMap<Owner, StrandedPods>,
    /// By workload: when its first pod was evicted, and when its newest had been created by then.
    moved: BTreeMap<Owner, (Timestamp, Option<Timestamp>)>,
    last_progress: Option<Timestamp>,
}

/// The drain of the node that has the turn.
struct Drain {
    node: String,
    stage: Stage,
    /// Those of the pods to move, as far as they are known.
    namespaces: BTreeSet<String>,
    rest: Duration,
    /// When it got the turn.
    began: Timestamp,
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
            began: now,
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
        let before = member.node.site();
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
