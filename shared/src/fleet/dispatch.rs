//! Chooses a node's next write, and takes in what became of it.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    engine::{Authority, Fleet},
    harm::{changes, quarantines},
    member::{Closed, Harm, Member, Pending, Phase},
    message::{Notice, Outcome, Write},
};
use crate::{
    model::plan::{Change, Field, Plan},
    nodes::{closing::closing_taint, step::StepKind},
    policy::{Guard, HoldReason},
};

/// How much of what is due goes into one write. The first that is possible is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Everything,
    /// After the API server has refused more.
    Additions,
    /// While the node waits for its turn to evict.
    Harmless,
    Gates,
}

impl Scope {
    fn includes(self, pending: &Pending) -> bool {
        let lifts = pending.step.kind.lifts();
        match self {
            Self::Everything => true,
            Self::Additions => lifts || pending.step.change.old.is_none(),
            Self::Harmless => matches!(pending.harm, Harm::Harmless | Harm::Joining),
            Self::Gates => matches!(pending.step.kind, StepKind::LiftGate | StepKind::Reopen),
        }
    }
}

/// How far a node may go with changes that evict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Permit {
    None,
    /// It has the turn.
    Turn,
    /// It has the turn, and its displaced pods have been moved.
    Drained {
        /// Some could not move, such as a DaemonSet's, and the write will delete them.
        deletes_pods: bool,
    },
}

enum Choice {
    Write {
        plan: Plan,
        made: Vec<Pending>,
    },
    /// Close it for a drain, and make the harmless changes.
    Close(Plan),
    /// Move the pods that these changes displace.
    Drain(Vec<Change>),
    AwaitTurn {
        interval: Duration,
        is_closed: bool,
    },
    WaitUntil(Timestamp, Phase),
    Wait(Phase),
}

impl Fleet {
    /// The node's next write. Without one, its phase says what it waits for.
    pub(super) fn dispatch(&mut self, name: &str, permit: Permit, now: Timestamp) -> Option<Write> {
        let member = self.members.get(name)?;
        let write = |plan| Write {
            node: name.to_owned(),
            uid: member.node.uid().to_owned(),
            resource_version: member.node.resource_version().to_owned(),
            plan,
            evicts: false,
            is_paced: false,
            closes: false,
        };
        let (phase, write) = match self.choose(member, permit, now) {
            Choice::Write { plan, made } => {
                let write = write(plan);
                (
                    Phase::Writing,
                    Some(self.begin_write(write, &made, permit, now)),
                )
            }
            Choice::Close(plan) => {
                let write = Write {
                    closes: true,
                    ..write(plan)
                };
                self.drains.closing += 1;
                (Phase::Writing, Some(write))
            }
            Choice::Drain(_) => {
                self.begin_drain(name, now);
                (Phase::Draining, None)
            }
            Choice::AwaitTurn {
                interval,
                is_closed,
            } => {
                self.pace.enqueue(name, interval);
                if is_closed {
                    self.members
                        .get_mut(name)?
                        .closed
                        .get_or_insert_with(|| Closed::since(now).into());
                }
                (Phase::AwaitingTurn, None)
            }
            Choice::WaitUntil(until, phase) => {
                self.timers.insert((until, name.to_owned()));
                (phase, None)
            }
            Choice::Wait(phase) => (phase, None),
        };
        self.members.get_mut(name)?.phase = phase;
        self.changed = true;
        write
    }

    /// The changes that the node's drain is for, if it is still to go on.
    pub(super) fn drainable_changes(&self, member: &Member, now: Timestamp) -> Option<Vec<Change>> {
        match self.choose(member, Permit::Turn, now) {
            Choice::Drain(changes) => Some(changes),
            _ => None,
        }
    }

    fn choose(&self, member: &Member, permit: Permit, now: Timestamp) -> Choice {
        let is_judged = member.due.ahead().all(|pending| self.may_make(pending));
        let resting = member.backoff.waits_until(now);
        let scopes: &[Scope] = match resting {
            Some(_) if member.backoff.was_refused() => {
                &[Scope::Additions, Scope::Harmless, Scope::Gates]
            }
            Some(_) => &[],
            // A judgement takes moments, and is worth waiting for to make one write of two.
            None if !is_judged && !self.is_stalled() => &[Scope::Gates],
            None => &[Scope::Everything, Scope::Harmless],
        };

        let mut waiting = None;
        for choice in scopes
            .iter()
            .filter_map(|scope| self.choose_within(*scope, member, permit, now))
        {
            match choice {
                Choice::Write { .. } | Choice::Close(_) | Choice::Drain(_) => return choice,
                _ => waiting = waiting.or(Some(choice)),
            }
        }
        waiting.unwrap_or(match resting {
            Some(until) => Choice::WaitUntil(until, Phase::BackingOff),
            None if !is_judged => Choice::Wait(Phase::Unjudged),
            None if member.due.is_empty() => Choice::Wait(Phase::InLine),
            None => Choice::Wait(Phase::Held),
        })
    }

    /// `None` if there is nothing to try within the scope.
    fn choose_within(
        &self,
        scope: Scope,
        member: &Member,
        permit: Permit,
        now: Timestamp,
    ) -> Option<Choice> {
        let allows = |pending: &Pending| scope.includes(pending) && self.may_make(pending);
        if scope != Scope::Everything && !member.due.ahead().any(allows) {
            return None;
        }
        let is_worth_trying = |plan: &Plan| {
            !plan.is_empty()
                && (member.backoff.waits_until(now).is_none()
                    || !member.backoff.has_refused(&plan.changes))
        };
        let (plan, made) = self.patch(member, now, &[], allows);
        if !is_worth_trying(&plan) || (scope != Scope::Everything && made.is_empty()) {
            return None;
        }

        let drained = || made.iter().filter(|pending| pending.drained);
        let mut closings: Vec<_> = drained()
            .map(|it| {
                (
                    closing_taint(member.node.unlabelled(), &it.step.change),
                    it.step.rule(),
                )
            })
            .collect();
        let is_closed = !closings.is_empty();
        closings.retain(|(taint, _)| !member.node.unlabelled().taints().contains(taint));
        if !closings.is_empty() {
            let is_harmless =
                |pending: &Pending| Scope::Harmless.includes(pending) && self.may_make(pending);
            let (plan, _) = self.patch(member, now, &closings, is_harmless);
            return is_worth_trying(&plan).then_some(Choice::Close(plan));
        }

        let retry_at = member
            .closed
            .as_ref()
            .and_then(|closed| closed.retry_at)
            .filter(|at| is_closed && *at > now);
        Some(match (self.eviction_interval(&made), permit, retry_at) {
            (Some(_), Permit::None, Some(at)) => Choice::WaitUntil(at, Phase::Blocked),
            (Some(interval), Permit::None, None) => Choice::AwaitTurn {
                interval,
                is_closed,
            },
            (_, Permit::Turn, _) if is_closed => Choice::Drain(changes(made.into_iter())),
            _ => Choice::Write {
                plan,
                made: made.into_iter().cloned().collect(),
            },
        })
    }

    fn may_make(&self, pending: &Pending) -> bool {
        match pending.harm {
            Harm::Unjudged => false,
            Harm::Harmless => true,
            Harm::Disruptive => self.edit.is_none() && self.is_published(),
            // The edit may be one that joining nodes are to be spared.
            Harm::Joining => self.edit.is_none() || self.is_stalled(),
        }
    }

    /// How long after the last eviction these changes may be made, if they evict.
    fn eviction_interval(&self, made: &[&Pending]) -> Option<Duration> {
        let evicting = made.iter().filter(|pending| pending.takes_a_turn());
        evicting
            .map(|pending| {
                self.policy
                    .rollout_of(pending.step.rule())
                    .eviction_interval
            })
            .max()
    }

    fn begin_write(
        &mut self,
        write: Write,
        made: &[Pending],
        permit: Permit,
        now: Timestamp,
    ) -> Write {
        let member = &self.members[&write.node];
        for pending in made {
            let rollout = self.policy.rollout_of(pending.step.rule());
            let counts = self.authority == Authority::Ledger
                && pending.harm == Harm::Disruptive
                && rollout.guard() == Guard::Workloads
                && rollout.limit(self.members.len()) < self.members.len()
                && self.answers_for(member, pending, HoldReason::TooManyNodes);
            if counts {
                let lasting = matches!(pending.step.kind, StepKind::CloseGate { .. })
                    || quarantines(&self.policy, &pending.step);
                self.ledger
                    .count(&pending.step.change, lasting, member.id, now);
            }
        }
        let evicts = made.iter().any(Pending::takes_a_turn);
        if evicts {
            self.pace.start(&write.node);
        }
        let asks_for_pace = |it: &Pending| self.policy.rollout_of(it.step.rule()).paces_drains;
        let is_paced = match permit {
            Permit::Drained { deletes_pods } => deletes_pods || made.iter().any(asks_for_pace),
            Permit::None | Permit::Turn => evicts,
        };
        Write {
            evicts,
            is_paced,
            ..write
        }
    }

    pub(super) fn patched(&mut self, write: &Write, outcome: Outcome, now: Timestamp) {
        self.drains.closing -= usize::from(write.closes);
        if write.evicts {
            let may_be_stored = matches!(outcome, Outcome::Stored(_) | Outcome::Unknown(_));
            self.pace.finish(write.is_paced && may_be_stored, now);
        }
        if self
            .members
            .get(&write.node)
            .is_none_or(|member| member.node.uid() != write.uid)
        {
            return;
        }
        self.note_trouble(write, &outcome, now);
        match outcome {
            Outcome::Stored(node) | Outcome::Stale(node) => {
                self.replace_node(node, now);
            }
            Outcome::Gone => self.forget(&write.node, &write.uid, now),
            Outcome::Refused(_) | Outcome::Unknown(_) => {}
        }
        if let Some(member) = self.members.get_mut(&write.node) {
            member.phase = Phase::InLine;
        }
        self.assess(&write.node, now);
    }

    fn note_trouble(&mut self, write: &Write, outcome: &Outcome, now: Timestamp) {
        let Some(member) = self.members.get_mut(&write.node) else {
            return;
        };
        let (backoff, changes) = (&mut member.backoff, &write.plan.changes);
        let before = backoff.trouble.clone();
        match outcome {
            Outcome::Stored(_) => {
                let comes_and_goes = |change: &&Change| {
                    let mut gates = self.policy.gates();
                    let rule = (change.rule.as_deref()).and_then(|it| self.policy.node_rule(it));
                    rule.is_some_and(|rule| rule.matches.conditions().next().is_some())
                        || (change.field == Field::Taint
                            && gates.any(|gate| gate.repeat && gate.taint.key == change.key))
                };
                for change in changes.iter().filter(comes_and_goes) {
                    backoff.forget_opposite(change);
                }
                let contested = changes
                    .iter()
                    .filter(|change| changes.len() == 1 || !change.is_record());
                backoff.wrote(contested, now);
            }
            Outcome::Stale(_) => backoff.conflicted(now),
            Outcome::Refused(error) => backoff.refused(changes, error.clone(), now),
            Outcome::Unknown(error) => backoff.failed(error.clone(), now),
            Outcome::Gone => {}
        }
        if let Some(trouble) = backoff
            .trouble
            .clone()
            .filter(|trouble| before.as_ref() != Some(trouble))
        {
            self.tell(Notice::BackingOff {
                node: write.node.clone(),
                trouble,
            });
        }
    }
}
