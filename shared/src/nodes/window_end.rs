//! The end of a rule's window. What the rule added goes as an expiry does: never counted or held,
//! and under a pause too.

use crate::nodes::desired::{Desired, Reason, Want};

impl<'a> Desired<'a> {
    /// Treats the clean-up after these rules as the end of their windows. Without this it is an
    /// ordinary one, as it must be for an `until` that was already past when it was stored.
    pub fn end_windows(&mut self, rules: Vec<&'a str>) {
        let mut entries = self.record.iter().flat_map(|it| it.entries.values());
        if entries.any(|it| rules.contains(&&*it.rule)) {
            self.ended = rules;
            self.run_rules();
        }
    }

    pub(super) fn clean_up_after_windows(&mut self) {
        let Some(record) = self.record.filter(|_| !self.ended.is_empty()) else {
            return;
        };
        for (slot, entry) in &record.entries {
            let is_wanted = self.spared.contains(slot)
                || self.wants.get(slot).is_some_and(|it| it.value.is_some());
            // An earlier rule of this name may have added other keys, whose clean-up may be held.
            let rule = self.policy.node_rule(&entry.rule);
            if self.ended.contains(&&*entry.rule)
                && rule.is_some_and(|rule| rule.names(slot))
                && self.node.get(slot) == Some(&entry.value)
                && !is_wanted
            {
                let want = Want::absent(&entry.rule, Reason::Lapsed);
                self.wants.insert(slot.borrowed(), want);
            }
        }
    }
}
