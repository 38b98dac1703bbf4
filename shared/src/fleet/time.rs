//! What time alone does to the policy: a window opens or closes, or an exemption ends.

use jiff::Timestamp;

use super::{engine::Fleet, ledger::Hold};
use crate::policy::Policy;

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
    pub(super) fn has_exempt_work(&self, hold: &Hold, now: Timestamp) -> bool {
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
