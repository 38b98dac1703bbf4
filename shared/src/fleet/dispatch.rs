//! Chooses a node's next write, and takes in what became of it.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    engine::{Authority, Fleet},
    member::{Harm, Member, Pending, Phase},
    message::{Notice, Outcome, Write},
};
use crate::{
    model::plan::{Change, Field, Plan},
    nodes::step::StepKind,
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
            Self::Harmless => matches!(pending.harm, Harm::Harmless | Harm::Free),
            Self::Gates => pending.step.kind == StepKind::LiftGate,
        }
    }
}

enum Choice {
    Write { plan: Plan, made: Vec<Pending> },
    AwaitTurn(Duration),
    BackOff(Timestamp),
    Wait(Phase),
}

impl Fleet {
    /// The node's next write. Without one, its phase says what it waits for.
    pub(super) fn dispatch(&mut self, name: &str, has_turn: bool, now: Timestamp) -> Option<Write> {
        let choice = self.choose(self.members.get(name)?, has_turn, now);
        let mut write = None;
        let phase = match choice {
            Choice::Write { plan, made } => {
                write = Some(self.begin_write(name, plan, &made, now));
                Phase::Writing
            }
            Choice::AwaitTurn(interval) => {
                self.pace.enqueue(name, interval);
                Phase::AwaitingTurn
            }
            Choice::BackOff(until) => {
                self.timers.insert((until, name.to_owned()));
                Phase::BackingOff
            }
            Choice::Wait(phase) => phase,
        };
        self.members.get_mut(name)?.phase = phase;
        self.changed = true;
        write
    }

    fn choose(&self, member: &Member, has_turn: bool, now: Timestamp) -> Choice {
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

        let mut turn = None;
        for scope in scopes {
            let allows = |pending: &Pending| scope.includes(pending) && self.may_make(pending);
            if *scope != Scope::Everything && !member.due.ahead().any(allows) {
                continue;
            }
            let (plan, made) = self.patch(member, now, allows);
            let is_futile = plan.is_empty()
                || (*scope != Scope::Everything && made.is_empty())
                || (resting.is_some() && member.backoff.has_refused(&plan.changes));
            match self.eviction_interval(&made) {
                _ if is_futile => {}
                Some(interval) if !has_turn => turn = turn.or(Some(interval)),
                _ => {
                    return Choice::Write {
                        plan,
                        made: made.into_iter().cloned().collect(),
                    };
                }
            }
        }
        match (turn, resting) {
            (Some(interval), _) => Choice::AwaitTurn(interval),
            (None, Some(until)) => Choice::BackOff(until),
            _ if !is_judged => Choice::Wait(Phase::Unjudged),
            _ if member.due.is_empty() => Choice::Wait(Phase::InLine),
            _ => Choice::Wait(Phase::Held),
        }
    }

    fn may_make(&self, pending: &Pending) -> bool {
        match pending.harm {
            Harm::Unjudged => false,
            Harm::Harmless => true,
            Harm::Disruptive => self.edit.is_none() && self.is_published(),
            // The edit may be one that joining nodes are to be spared.
            Harm::Free => self.edit.is_none() || self.is_stalled(),
        }
    }

    /// How long after the last eviction these changes may be made, if they evict.
    fn eviction_interval(&self, made: &[&Pending]) -> Option<Duration> {
        let evicting = made.iter().filter(|pending| is_paced(pending));
        evicting
            .map(|pending| {
                self.policy
                    .rollout_of(pending.step.rule())
                    .eviction_interval
            })
            .max()
    }

    fn begin_write(&mut self, name: &str, plan: Plan, made: &[Pending], now: Timestamp) -> Write {
        let member = &self.members[name];
        for pending in made {
            let rollout = self.policy.rollout_of(pending.step.rule());
            let counts = self.authority == Authority::Ledger
                && pending.harm == Harm::Disruptive
                && rollout.guard() == Guard::Workloads
                && rollout.limit(self.members.len()) < self.members.len()
                && self.answers_for(member, pending, HoldReason::TooManyNodes);
            if counts {
                let lasting = matches!(pending.step.kind, StepKind::CloseGate { .. });
                self.ledger
                    .count(&pending.step.change, lasting, member.id, now);
            }
        }
        let evicts = made.iter().any(is_paced);
        if evicts {
            self.pace.start(name);
        }
        Write {
            node: name.to_owned(),
            uid: member.node.uid.clone(),
            resource_version: member.node.resource_version.clone(),
            plan,
            evicts,
        }
    }

    pub(super) fn patched(&mut self, write: &Write, outcome: Outcome, now: Timestamp) {
        if write.evicts {
            self.pace.finish(
                matches!(outcome, Outcome::Stored(_) | Outcome::Unknown(_)),
                now,
            );
        }
        if self
            .members
            .get(&write.node)
            .is_none_or(|member| member.node.uid != write.uid)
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
                let is_repeating_gate = |change: &&Change| {
                    let mut gates = self.policy.gates();
                    change.field == Field::Taint
                        && gates.any(|gate| gate.repeat && gate.taint.key == change.key)
                };
                for change in changes.iter().filter(is_repeating_gate) {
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

pub(super) fn is_paced(pending: &Pending) -> bool {
    pending.step.kind == StepKind::Evict && pending.harm != Harm::Free
}
