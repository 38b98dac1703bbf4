//! What a drain need not wait for, or be blocked by: agreed strandings, replacements, and `--force`.

use std::collections::BTreeSet;

use crate::{
    fleet::{
        engine::{Authority, Fleet},
        harm::changes,
        member::{Member, Pending},
    },
    nodes::closing::reopening,
    policy::{Guard, HoldReason},
    workloads::{Pod, Workloads},
};

impl Fleet {
    /// Notes the pods that a drain strands with someone's consent. It waits for no replacement of theirs.
    pub(in crate::fleet) fn note_strandings(&mut self, workloads: &Workloads) {
        let is_agreed = |member: &Member, pending: &Pending| {
            let guard = self.policy.rollout_of(pending.step.rule()).guard();
            self.authority != Authority::Ledger
                || (guard == Guard::Workloads
                    && !self.answers_for(member, pending, HoldReason::Stranded))
        };
        let has_agreed = |member: &&Member| {
            member
                .due
                .drained()
                .any(|pending| is_agreed(member, pending))
        };
        let agreed: BTreeSet<_> = self
            .members()
            .filter(has_agreed)
            .map(|member| member.node.name())
            .collect();
        if agreed.is_empty() {
            self.drains.stranded.clear();
            return;
        }
        let sites = |member: &Member| {
            let open = member
                .node
                .site()
                .after(&reopening(member.node.unlabelled()));
            let after = open.after(&changes(member.due.ahead()));
            (open, after)
        };
        let (before, after): (Vec<_>, Vec<_>) = self.members().map(sites).unzip();
        let stranded = workloads.stranded_pods(&before, &after, |node| agreed.contains(node));
        self.drains.stranded = stranded;
    }

    /// What one rollout has learnt must not excuse anything in the next.
    pub(in crate::fleet) fn forget_finished_drains(&mut self) {
        if self
            .members()
            .all(|member| member.due.drained().next().is_none())
        {
            self.drains.stranded.clear();
            self.drains.moved.clear();
        }
    }

    pub(super) fn is_replacement(&self, member: &Member, pod: &Pod) -> bool {
        let moved = self
            .drains
            .moved
            .get(&pod.owner)
            .zip(member.closed.as_ref());
        moved.is_some_and(|((first_eviction, newest), closed)| {
            closed.since <= *first_eviction && pod.created > *newest
        })
    }

    pub(super) fn is_forced(&self, member: &Member) -> bool {
        self.forces_drains
            || member
                .due
                .drained()
                .all(|pending| self.ledger.forces(pending.step.rule(), member.id))
    }
}
