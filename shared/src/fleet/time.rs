//! What time alone does to the policy: a window opens or closes, or an exemption ends.

use std::{cell::LazyCell, collections::BTreeMap};

use jiff::Timestamp;

use super::{
    engine::Fleet,
    ledger::{Hold, NodeId},
};
use crate::{nodes::step::Step, policy::Policy};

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
        let is_work = |step: &Step| step.rule() == hold.rule && !step.kind.lifts();
        let mut put_off = self.put_off(now).into_iter();
        put_off.any(|(node, steps)| hold.nodes.contains(node) && steps.iter().any(is_work))
    }

    /// By exempt node: what will be due on it when its exemptions end, and is not now.
    pub(super) fn put_off(&self, now: Timestamp) -> BTreeMap<NodeId, Vec<Step>> {
        let unexempt = LazyCell::new(|| Policy::clone(&self.policy).with_exemptions(&[]));
        let named = self
            .policy
            .exemptions()
            .iter()
            .filter_map(|it| self.members.get(&it.node));
        let exempt = named.filter(|member| {
            !self
                .policy
                .exemptions_of(member.node.unlabelled(), now)
                .is_empty()
        });
        exempt
            .map(|member| {
                let mut steps = self.steps_under(&unexempt, member, now);
                steps.retain(|step| member.due.all().all(|pending| pending.step != *step));
                (member.id, steps)
            })
            .collect()
    }
}
