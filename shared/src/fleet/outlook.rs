//! What is due on one node, given the holds, and the patch for as much of it as may be made.

use jiff::Timestamp;

use super::{
    engine::{Authority, Fleet},
    member::{Due, Harm, Member, Pending},
};
use crate::{
    model::{
        gate::{GateFacts, young_until},
        node::Node,
        plan::{Change, Plan},
        record::{Record, Unreadable},
        slot::Slot,
        taint::Taint,
    },
    nodes::{
        Skipped,
        desired::{Desired, Want},
        joining::Joining,
        node_plan::ClosedGate,
        step::{Step, StepKind},
    },
    policy::{Guard, Policy},
};

pub(super) struct Outlook {
    pub due: Due,
    /// There is a change that is not held, if only to the record.
    pub has_work: bool,
    pub closed_by: Option<Box<str>>,
    pub gates: Vec<ClosedGate>,
    pub audit: Vec<Change>,
    pub skipped: Vec<Skipped>,
    /// The rules that are held, and of which it cannot be told yet whether they match.
    pub undecided: Box<[String]>,
    pub unreadable: Option<Unreadable>,
    /// When time alone may change it.
    pub look_again: Option<Timestamp>,
}

impl Fleet {
    pub(super) fn joining(&self, member: &Member, now: Timestamp) -> Joining {
        match Joining::of(&self.policy, member.node.unlabelled(), now) {
            Joining::Starting if self.ledger.has_closed(&member.node, member.id, now) => {
                Joining::No
            }
            joining => joining,
        }
    }

    pub(super) fn outlook(&self, member: &Member, now: Timestamp) -> Outlook {
        let node = member.node.unpacked();
        let record = Record::read(node.record.as_deref());
        self.daemon_sets.with_facts(&node, now, |facts| {
            let desired = self.unheld(member, &node, &record, facts, |_, _| false);
            let ahead = desired.steps_ahead();
            let mut pending: Vec<_> = ahead
                .map(|step| self.pending(member, step, false))
                .collect();
            let has_work = !pending.is_empty() || !desired.plan().is_empty();
            if !self.ledger.holds.is_empty() {
                let whole = self.wanted(&self.policy, &node, &record, facts);
                // While a label is held, later rules can want what they will not once it is changed.
                let held = desired.steps().chain(whole.steps());
                pending.extend(held.map(|step| self.pending(member, step, true)));
            }
            let aging = young_until(&node).filter(|end| *end > now && !pending.is_empty());
            let settling = self.daemon_sets.next_change(&node, now);
            Outlook {
                due: Due::new(pending),
                has_work,
                closed_by: desired.closed_by().map(Box::from),
                gates: desired.closed_gates(facts),
                audit: desired.audited(facts),
                skipped: desired.skipped.clone(),
                undecided: (desired.undecided.iter().map(|rule| &rule.name))
                    .filter(|rule| self.ledger.is_held(rule, member.id))
                    .cloned()
                    .collect(),
                unreadable: record.as_ref().err().copied(),
                look_again: aging
                    .into_iter()
                    .chain(settling)
                    .chain(desired.look_again)
                    .min(),
            }
        })
    }

    /// The patch for the changes that are not held and that `allows` picks, and those changes.
    /// It also adds the `closings`, each for its rule.
    pub(super) fn patch<'m>(
        &self,
        member: &'m Member,
        now: Timestamp,
        closings: &[(Taint, &str)],
        allows: impl Fn(&Pending) -> bool,
    ) -> (Plan, Vec<&'m Pending>) {
        let node = member.node.unpacked();
        let record = Record::read(node.record.as_deref());
        let known =
            |slot: &Slot, value: Option<&str>| member.due.find(slot, value).filter(|it| !it.held);
        self.daemon_sets.with_facts(&node, now, |facts| {
            let waits =
                |slot: &Slot, want: &Want| !known(slot, want.value.as_deref()).is_some_and(&allows);
            let mut desired = self.unheld(member, &node, &record, facts, waits);
            for (taint, rule) in closings {
                desired.close(taint, rule);
            }
            let made = desired
                .ahead()
                .filter_map(|(slot, want)| known(slot, want.value.as_deref()));
            (desired.plan(), made.collect())
        })
    }

    /// What is wanted of the node, with what is held, or `waits` besides, deferred.
    fn unheld<'a>(
        &'a self,
        member: &Member,
        node: &'a Node,
        record: &'a Result<Record<'a>, Unreadable>,
        facts: GateFacts<'a>,
        waits: impl Fn(&Slot, &Want) -> bool,
    ) -> Desired<'a> {
        let mut desired = self.wanted(self.policy_for(member), node, record, facts);
        desired.defer(|slot, want| self.holds_back(member, slot, want) || waits(slot, want));
        desired
    }

    fn wanted<'a>(
        &'a self,
        policy: &'a Policy,
        node: &'a Node,
        record: &'a Result<Record<'a>, Unreadable>,
        facts: GateFacts<'a>,
    ) -> Desired<'a> {
        let mut desired = policy.observe(node, record, facts);
        desired.end_windows(self.ledger.windows.ended(policy, facts.now));
        desired
    }

    fn policy_for(&self, member: &Member) -> &Policy {
        match (&self.for_joining, member.joining) {
            (Some(earlier), Joining::Starting | Joining::Guarded) => earlier,
            _ => &self.policy,
        }
    }

    fn holds_back(&self, member: &Member, slot: &Slot, want: &Want) -> bool {
        if !self.ledger.is_held(want.rule, member.id) {
            return false;
        }
        let guard = self.policy.rollout_of(want.rule).guard();
        let kind = StepKind::of(slot, member.node.get(slot), want);
        let Some(kind) = kind.filter(|kind| !kind.lifts() && !member.joining.frees(guard)) else {
            return false;
        };
        let judged = member.due.find(slot, want.value.as_deref());
        guard == Guard::Workloads
            || kind.always_disrupts()
            || judged.is_some_and(|pending| pending.harm == Harm::Disruptive)
    }

    fn pending(&self, member: &Member, step: Step, held: bool) -> Pending {
        let guard = self.policy.rollout_of(step.rule()).guard();
        let judged = Slot::of(&step.change)
            .and_then(|slot| member.due.find(&slot, step.change.new.as_deref()))
            .filter(|earlier| earlier.step == step && earlier.harm != Harm::Unjudged)
            // An edit can have turned draining on.
            .filter(|earlier| {
                self.edit.is_none() || earlier.drained || !self.policy.drains(&step.change)
            });
        let may_drain = self.policy.drains(&step.change);
        let harm = match (step.kind, guard) {
            (kind, _) if kind.lifts() => Harm::Harmless,
            // Pods come and go while it is held, so it is judged anew when the hold ends.
            (_, Guard::Workloads) if held => Harm::Unjudged,
            _ if member.joining.frees(guard) && !held => Harm::Joining,
            (
                StepKind::AddSoftTaint | StepKind::AddHardTaint | StepKind::CloseGate { .. },
                Guard::Nodes,
            ) if !may_drain => Harm::Harmless,
            _ if may_drain => judged.map_or(Harm::Unjudged, |earlier| earlier.harm),
            _ => judged.map_or_else(|| self.unseen_harm(step.kind), |earlier| earlier.harm),
        };
        let drained =
            may_drain && harm == Harm::Disruptive && judged.is_some_and(|earlier| earlier.drained);
        Pending {
            step,
            harm,
            held,
            drained,
        }
    }

    /// A person has seen the evictions that were due when the list ended, and no others.
    fn unseen_harm(&self, kind: StepKind) -> Harm {
        match (&self.authority, kind) {
            (Authority::Ledger, _) => Harm::Unjudged,
            (_, StepKind::Evict) if self.complete => Harm::Unjudged,
            (_, kind) if kind.always_disrupts() => Harm::Disruptive,
            (_, _) => Harm::Harmless,
        }
    }
}
