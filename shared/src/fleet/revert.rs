//! Which edits are reverts, and which changes pass for that.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    edit::{Difference, differing},
    engine::Fleet,
    ledger::{Ledger, NodeSet, Versions, version_of},
};
use crate::{
    model::record::Record,
    policy::{Guard, HoldReason, Policy},
};

/// What a revert is not held for. It may still strand a workload that has come since.
const PASSED: [HoldReason; 3] = [
    HoldReason::TooManyNodes,
    HoldReason::Opened,
    HoldReason::NoMatch,
];

impl Fleet {
    /// Retires the versions of `previous` that the edit replaces, and passes what it reverts.
    pub(super) fn pass_reverts(&mut self, previous: &Policy, before: &Ledger, now: Timestamp) {
        let changed = differing(previous, &self.policy);
        let mut donors = self.donors(previous, &changed);
        let mut reverted = BTreeSet::new();
        for rule in &changed {
            let is_revert = self.ledger.is_revert(rule, &self.policy, now);
            let mut holds = before.holds.iter();
            let was_held = holds.any(|hold| hold.rule == *rule && hold.nodes == NodeSet::All);
            let version = version_of(previous, rule);
            self.ledger.forget_version(rule, &version, now);
            if is_revert {
                reverted.insert(rule.as_str());
            } else if !was_held && !before.windows.is_waiting(rule) {
                let donors = donors.remove(rule).unwrap_or_default();
                self.ledger.retire(rule, version, donors, now);
            }
        }
        if reverted.is_empty() {
            return;
        }

        // What follows for other rules is the revert's too, unless the edit does something else besides.
        let is_pure = reverted.len() == changed.len();
        let rollouts = self.rollouts(Some(previous), now, |rule, is_new| {
            // The held version may have wanted a change too, but has not made it.
            let replaces_held_edit = reverted.contains(rule) && before.holds_edit_of(rule);
            (is_pure || reverted.contains(rule))
                && self.policy.rollout_of(rule).guard() == Guard::Workloads
                && (replaces_held_edit || is_new())
        });
        for (rule, nodes) in rollouts {
            self.pass(rule, PASSED.to_vec(), nodes);
        }
    }

    /// A rule that has work to do and is in no record is new, so deleting it is a revert.
    pub(super) fn retire_absences(&mut self, difference: &Difference, now: Timestamp) {
        let empty = Policy::load("version: 1").expect("this is the policy with no rules");
        let rules = difference.caused.keys();
        for rule in rules.filter(|rule| !difference.recorded.contains(*rule)) {
            self.ledger
                .retire(rule, version_of(&empty, rule), Versions::new(), now);
        }
    }

    /// By rule: those from which it takes keys over, as in a rename or a split, as they were. Without
    /// them, going back on the rule would strip nodes of keys that they had before it.
    fn donors(&self, previous: &Policy, changed: &BTreeSet<String>) -> BTreeMap<String, Versions> {
        let mut donors = BTreeMap::<_, Versions>::new();
        if changed.len() < 2 {
            return donors;
        }
        let mut handovers = BTreeSet::new();
        for member in self.members() {
            let node = member.node.unpacked();
            let record = Record::read(node.record.as_deref()).ok();
            let [was, is] =
                [previous, &self.policy].map(|policy| policy.observe_anew(&node, record.as_ref()));
            for (slot, want) in is.wants.iter().filter(|(_, want)| want.value.is_some()) {
                if let Some(earlier) = was.wants.get(slot)
                    && earlier.value == want.value
                    && earlier.rule != want.rule
                    && let Some(pair) = changed.get(want.rule).zip(changed.get(earlier.rule))
                {
                    handovers.insert(pair);
                }
            }
        }
        for (heir, donor) in handovers {
            let versions = donors.entry(heir.clone()).or_default();
            versions.insert(donor.clone(), version_of(previous, donor));
        }
        donors
    }
}
