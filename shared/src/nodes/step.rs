//! The kinds of change, and what else must wait when one of them does.

use crate::{
    model::{
        plan::Change,
        slot::{Slot, SlotKind},
        taint::Effect,
    },
    nodes::desired::{Desired, Reason, Want},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum StepKind {
    LiftGate,
    LiftJoinGuard,
    /// Dropping the taint that closed the node for a drain.
    EndDrain,
    /// A removal because its time is up, or its condition has cleared.
    Reopen,
    /// Any other change to an annotation.
    Annotate,
    CloseGate {
        repeats: bool,
    },
    AddLabel,
    /// A removal, or another value.
    ChangeLabel,
    /// `PreferNoSchedule`.
    AddSoftTaint,
    /// `NoSchedule`.
    AddHardTaint,
    /// A removal, or another value for a taint that does not evict.
    ChangeTaint,
    /// A new `NoExecute` taint, or another value for one.
    Evict,
}

impl StepKind {
    /// Of bringing a slot from the value `from` to the wanted one, if they differ.
    pub fn of(slot: &Slot, from: Option<&str>, want: &Want) -> Option<Self> {
        let to = want.value.as_deref();
        if from == to {
            return None;
        }
        Some(match (want.reason, slot.kind, from, to) {
            (Reason::JoinGuard, ..) => Self::LiftJoinGuard,
            (Reason::DrainOver, ..) => Self::EndDrain,
            (Reason::Lapsed, ..) => Self::Reopen,
            (Reason::Gate { .. } | Reason::CleanUp { gate: true }, _, _, None) => Self::LiftGate,
            (Reason::Gate { gate, .. }, ..) => Self::CloseGate {
                repeats: gate.repeat,
            },
            (_, SlotKind::Annotation, ..) => Self::Annotate,
            (_, SlotKind::Label, None, _) => Self::AddLabel,
            (_, SlotKind::Label, ..) => Self::ChangeLabel,
            (_, SlotKind::Taint(Effect::NoExecute), _, Some(_)) => Self::Evict,
            (_, SlotKind::Taint(Effect::NoSchedule), None, _) => Self::AddHardTaint,
            (_, SlotKind::Taint(_), None, _) => Self::AddSoftTaint,
            (_, SlotKind::Taint(_), ..) => Self::ChangeTaint,
        })
    }

    pub fn lifts(self) -> bool {
        matches!(
            self,
            Self::LiftGate | Self::LiftJoinGuard | Self::EndDrain | Self::Reopen
        )
    }

    /// Whether it counts as disruptive wherever it is made, whatever runs there.
    pub fn always_disrupts(self) -> bool {
        matches!(self, Self::ChangeLabel | Self::ChangeTaint | Self::Evict)
    }
}

/// One change that is due on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub kind: StepKind,
    pub change: Change,
}

impl Step {
    pub fn rule(&self) -> &str {
        self.change.rule.as_deref().unwrap_or_default()
    }
}

impl<'a> Desired<'a> {
    pub fn step(&self, slot: &Slot, want: &Want) -> Option<Step> {
        let from = self.stored().get(slot);
        Some(Step {
            kind: StepKind::of(slot, from, want)?,
            change: slot.change(from, want.value.as_deref(), Some(want.rule))?,
        })
    }

    /// The steps that are due, deferred or not.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.due().filter_map(|(slot, want)| self.step(slot, want))
    }

    /// The steps that are due and not deferred.
    pub fn steps_ahead(&self) -> impl Iterator<Item = Step> {
        self.ahead()
            .filter_map(|(slot, want)| self.step(slot, want))
    }

    /// Defers the changes that must wait, and those that depend on them: later rules see a deferred
    /// label as it is stored, and while a hard taint waits, the taints that it replaces stay.
    pub fn defer(&mut self, must_wait: impl Fn(&Slot, &Want) -> bool) {
        // Those of every pass: a hard taint also waits when the label that brings it does.
        let mut hard_taints = Vec::new();
        loop {
            let waiting = self.ahead().filter(|(slot, want)| must_wait(slot, want));
            let waiting: Vec<_> = waiting.map(|(slot, _)| slot.clone()).collect();
            if waiting.is_empty() && self.deferred.is_empty() {
                return;
            }
            let closing = self.due().filter(|(slot, want)| self.closes(slot, want));
            hard_taints.extend(closing.map(|(slot, _)| slot.clone()));

            let affects_rules = waiting.iter().any(|slot| self.policy.is_read(slot));
            self.deferred.extend(waiting);
            if !affects_rules {
                break;
            }
            self.run_rules();
        }

        let is_made = |slot: &Slot<'a>| {
            let wanted = self
                .wants
                .get(slot)
                .is_some_and(|want| want.value.is_some());
            wanted && !self.deferred.contains(slot)
        };
        if !hard_taints.iter().all(is_made) {
            let opening = self.ahead().filter(|(slot, want)| self.opens(slot, want));
            let opening: Vec<_> = opening.map(|(slot, _)| slot.clone()).collect();
            self.deferred.extend(opening);
        }
        self.keep_closed();
    }

    pub fn ahead(&self) -> impl Iterator<Item = (&Slot<'a>, &Want<'a>)> {
        self.due().filter(|(slot, _)| !self.deferred.contains(slot))
    }

    fn closes(&self, slot: &Slot, want: &Want) -> bool {
        let value = want.value.as_deref();
        slot.is_hard_taint() && value.is_some() && value != self.stored().get(slot)
    }

    /// A gate is not among them: it lifts whatever else waits.
    fn opens(&self, slot: &Slot, want: &Want) -> bool {
        let kind = StepKind::of(slot, self.stored().get(slot), want);
        slot.is_hard_taint()
            && matches!(kind, Some(StepKind::ChangeTaint | StepKind::LiftJoinGuard))
    }
}
