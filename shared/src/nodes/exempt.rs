//! What an exemption does to a node's plan: the keys that its rules decide stay as they are.

use crate::{
    model::slot::Slot,
    nodes::desired::{Desired, Reason, Want},
};

impl Desired<'_> {
    /// Keeps what the exempt rules have added from being cleaned up.
    pub(super) fn spare_exempt(&mut self) {
        let Some(record) = self.record.filter(|_| !self.exemptions.is_empty()) else {
            return;
        };
        for (slot, entry) in &record.entries {
            if self.is_exempt(slot, &entry.rule) {
                self.spared.insert(slot.borrowed());
            }
        }
    }

    /// Drops what the exempt rules want. An earlier rule that they overrode does not get its way.
    pub(super) fn drop_exempt(&mut self) {
        if self.exemptions.is_empty() {
            return;
        }
        // A gate still lifts, as under a pause.
        let is_dropped = |slot: &Slot, want: &Want| match want.reason {
            Reason::Gate { .. } => want.value.is_some() && self.node.get(slot).is_none(),
            _ => true,
        };
        let exempt = (self.wants.iter())
            .filter(|(slot, want)| self.is_exempt(slot, want.rule) && is_dropped(slot, want));
        let exempt: Vec<_> = exempt.map(|(slot, _)| slot.clone()).collect();
        for slot in exempt {
            self.wants.remove(&slot);
            self.spared.insert(slot);
        }
    }

    pub(super) fn is_exempt(&self, slot: &Slot, rule: &str) -> bool {
        self.exemptions.iter().any(|it| it.covers(rule)) && !self.policy.is_anchor(slot)
    }
}
