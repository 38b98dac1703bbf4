//! Rules of which it cannot be told whether they match. They add nothing, and clean up nothing.
//!
//! A fact may be unknown to everyone, because the node has yet to report it. Or only the caller
//! cannot see it, as admission cannot see a node's status. Then the reconciler may know better, so
//! admission also stays away from every key that the rule could decide otherwise.

use crate::{
    model::{
        condition::{ConditionTest, Verdict},
        record::Entry,
        slot::Slot,
    },
    nodes::desired::{Desired, Want},
    policy::{Match, NodeRule},
};

impl<'a> Desired<'a> {
    pub(super) fn verdict(&self, rule: &NodeRule) -> Verdict {
        if self.policy.index.only_labels {
            return Verdict::of(rule.matches.holds(&self.node.name, |key| self.read(key)));
        }
        match self.verdict_on(&rule.matches) {
            Verdict::Holds if self.is_in_doubt(rule.fills_in().map(Slot::label)) => {
                Verdict::Unknown(None)
            }
            verdict => verdict,
        }
    }

    pub(super) fn verdict_on(&self, matches: &Match) -> Verdict {
        let own = self.verdict_without_except(matches);
        match &matches.except {
            Some(except) if own != Verdict::Fails => own.and(self.verdict_on(except).negated()),
            _ => own,
        }
    }

    fn verdict_without_except(&self, matches: &Match) -> Verdict {
        if !Match::admits(&matches.names, &self.node.name) {
            return Verdict::Fails;
        }
        let mut verdict = Verdict::Holds;
        let mut fails = |slot: Slot, holds: &dyn Fn(Option<&str>) -> bool| {
            if self.is_in_doubt([slot.borrowed()].into_iter()) {
                verdict = Verdict::Unknown(None);
                return false;
            }
            !holds(self.read_slot(&slot))
        };
        let failed = (matches.selector.0.iter())
            .any(|part| fails(Slot::label(part.key()), &|value| part.holds(value)))
            || (matches.labels.iter())
                .any(|test| fails(Slot::label(&test.key), &|value| test.holds(value)))
            || (matches.annotations.iter())
                .any(|test| fails(Slot::annotation(&test.key), &|value| test.holds(value)));
        if failed {
            return Verdict::Fails;
        }
        let facts = matches.facts.iter();
        facts.fold(verdict, |verdict, fact| {
            verdict.and(fact.verdict(self.node, self.now()))
        })
    }

    /// Whether the reconciler may read another value in one of these than this caller does.
    fn is_in_doubt<'s>(&self, mut slots: impl Iterator<Item = Slot<'s>>) -> bool {
        if self.undecided.is_empty() || self.node.has_status {
            return false;
        }
        slots.any(|slot| {
            let decides = |rule: &&NodeRule| {
                rule.would_override(&slot)
                    || self.recorded(&slot).is_some_and(|it| it.rule == rule.name)
            };
            !self.wants.contains_key(&slot) && self.undecided.iter().any(decides)
        })
    }

    /// Keeps whatever may be the rule's work.
    pub(super) fn leave_undecided(&mut self, rule: &'a NodeRule) {
        self.undecided.push(rule);
        let (node, stored) = (self.node, self.stored());
        for (slot, _) in node.entries().chain(stored.entries()) {
            if rule.may_set(&slot) {
                self.spared.insert(slot);
            }
        }
        for (slot, entry) in self.record.iter().flat_map(|record| &record.entries) {
            if entry.rule == rule.name || rule.may_set(slot) {
                self.spared.insert(slot.borrowed());
            }
        }
        if !self.enforces(rule) {
            return;
        }

        // It comes later than the rules behind these wants, so it would win.
        let gives =
            |slot: &Slot, value: Option<&str>| value.is_some_and(|it| rule.may_give(slot, it));
        let yields = |slot: &Slot, want: &Want| {
            let may_be_its_work = gives(slot, node.get(slot));
            if node.has_status {
                return may_be_its_work;
            }
            let agrees = rule.surely_gives(slot, want.value.as_deref());
            may_be_its_work || (!agrees && rule.would_override(slot))
        };
        let yielding = self.wants.extract_if(.., |slot, want| yields(slot, want));
        self.spared.extend(yielding.map(|(slot, _)| slot));
    }

    /// Whether what had the entry added is over: its condition has cleared, or its label expired.
    pub(super) fn has_cleared(&self, slot: &Slot, entry: &Entry) -> bool {
        let fails = |text: &str| {
            let test = text.parse::<ConditionTest>();
            test.is_ok_and(|test| test.verdict(self.node, None) == Verdict::Fails)
        };
        let conditions = entry.conditions.as_deref();
        let read_expired = || {
            let rule = self.policy.node_rule(&entry.rule);
            rule.is_some_and(|rule| rule.read_slots().any(|read| self.expired.contains(&read)))
        };
        (self.node.has_status && conditions.is_some_and(|all| all.split(',').any(fails)))
            || (slot.is_taint() && !self.expired.is_empty() && read_expired())
    }
}
