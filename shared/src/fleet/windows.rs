//! What time alone does to the policy: a window opens or closes, or an exemption ends.
//!
//! A window's opening is the rollout of the edit that stored it, so it is judged as an edit that adds
//! the rule. Its closing is reopening, provided that it lay ahead when it was stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{engine::Fleet, ledger::Hold};
use crate::policy::{Earlier, Mode, Policy, When};

/// The ledger's note of how the windows stood when the policy was last judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Windows {
    /// The rules whose window had yet to open.
    waiting: BTreeSet<String>,
    /// By rule: an `until` that lay ahead when it was first judged.
    ends: BTreeMap<String, Timestamp>,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.ends.is_empty()
    }

    /// How they stand once `policy` is judged.
    pub fn after(&self, policy: &Policy, now: Timestamp) -> Self {
        let mut next = Self::default();
        for rule in policy.node_rules() {
            if rule.active.is_ahead(now) {
                next.waiting.insert(rule.name.clone());
            }
            let was_ahead = |until: &_| now < *until || self.ends.get(&rule.name) == Some(until);
            if let Some(until) = rule.active.until.filter(was_ahead) {
                next.ends.insert(rule.name.clone(), until);
            }
        }
        next
    }

    /// Whether the rule, as it was last judged, had never been in force.
    pub fn is_waiting(&self, rule: &str) -> bool {
        self.waiting.contains(rule)
    }

    /// The rules whose window has opened since.
    pub fn opened(&self, policy: &Policy, now: Timestamp) -> impl Iterator<Item = &String> {
        self.waiting.iter().filter(move |name| {
            let rule = policy.node_rule(name);
            rule.is_some_and(|rule| rule.active.is_open(When::At(now)))
        })
    }

    /// The enforced rules whose window has closed as foreseen.
    pub fn ended(&self, policy: &Policy, now: Timestamp) -> Vec<&str> {
        let has_ended = |(name, until): &(&String, &Timestamp)| {
            let rule = policy.node_rule(name).filter(|it| it.mode == Mode::Enforce);
            **until <= now && rule.is_some_and(|rule| rule.active.until == Some(**until))
        };
        let ended = self.ends.iter().filter(has_ended);
        ended.map(|(name, _)| name.as_str()).collect()
    }

    /// The judged policy as it has been in force: without the rules whose window has only now opened.
    pub fn in_force(&self, judged: &Arc<Policy>, now: Timestamp) -> Arc<Policy> {
        let absent = |name: &String| (name.clone(), Earlier::default());
        let opened: BTreeMap<_, _> = self.opened(judged, now).map(absent).collect();
        if opened.is_empty() && judged.exemptions().is_empty() {
            return judged.clone();
        }
        Arc::new(judged.without_edits(&opened).with_exemptions(&[]))
    }
}

impl Fleet {
    /// Plans every node anew if time has changed what the policy wants.
    pub(super) fn keep_time(&mut self, now: Timestamp) {
        if self.changes_at.is_none_or(|at| now < at) {
            return;
        }
        self.changes_at = self.policy.next_change(now);
        if self.edit.is_none() {
            self.begin_edit(now);
        }
        // No successor of its nodes can bring in a rule whose time is over.
        for hold in &mut self.ledger.holds {
            let rule = self.policy.node_rule(&hold.rule);
            hold.outlived &= !rule.is_some_and(|rule| rule.active.is_over(now));
        }
        self.wants_judgement = true;
        self.assess_all(now);
    }

    /// Whether the hold's rule would have work on a node that is exempt for now.
    pub(super) fn is_work_frozen(&self, hold: &Hold, now: Timestamp) -> bool {
        let unexempt =
            std::cell::LazyCell::new(|| Policy::clone(&self.policy).with_exemptions(&[]));
        let exemptions = self.policy.exemptions().iter();
        let mut exempt = exemptions.filter_map(|it| self.members.get(&it.node));
        exempt.any(|member| {
            let steps = || self.steps_under(&unexempt, member, now);
            hold.nodes.contains(member.id)
                && !self.policy.exemptions_of(&member.node, now).is_empty()
                && (steps().iter()).any(|step| step.rule() == hold.rule && !step.kind.lifts())
        })
    }
}
