//! Whether a change is disruptive, and what must be listed to tell.

use super::member::{Due, Harm, Member, Pending};
use crate::{
    model::{plan::Change, slot::Slot},
    nodes::{
        closing::reopening,
        step::{Step, StepKind},
    },
    policy::{Guard, Policy},
    workloads::{Resource, Workloads, leaves_load_balancers},
};

/// How much of the cluster a judgement must see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    Nodes,
    DaemonSets,
    Pods,
}

impl Depth {
    pub fn to_judge(policy: &Policy, step: &Step) -> Self {
        match policy.rollout_of(step.rule()).guard() {
            _ if policy.drains(&step.change) => Self::Pods,
            Guard::Workloads if may_shut_out(step) => Self::Pods,
            Guard::Nodes if step.kind == StepKind::AddLabel => Self::DaemonSets,
            _ => Self::Nodes,
        }
    }

    pub fn resources(self) -> &'static [Resource] {
        match self {
            Self::Nodes => &[],
            Self::DaemonSets => &[Resource::DAEMON_SETS],
            Self::Pods => &Resource::PLACING,
        }
    }
}

/// Whether some pod could fit the node before it, and not after. A gate is passing, so it is left out.
pub(super) fn may_shut_out(step: &Step) -> bool {
    match step.kind {
        StepKind::AddLabel | StepKind::ChangeLabel | StepKind::AddHardTaint | StepKind::Evict => {
            true
        }
        StepKind::ChangeTaint => step.change.new.is_some(),
        _ => false,
    }
}

pub(super) fn changes<'a>(pending: impl Iterator<Item = &'a Pending>) -> Vec<Change> {
    pending.map(|pending| pending.step.change.clone()).collect()
}

/// What is due on the node, with the harm of each change that can be told at this depth.
pub(super) fn judged(member: &Member, policy: &Policy, workloads: &Workloads, depth: Depth) -> Due {
    let hurtful = hurtful_rules(member, policy, workloads);
    let harm = |step: &Step| match step.kind {
        _ if Depth::to_judge(policy, step) > depth => Harm::Unjudged,
        StepKind::CloseGate { repeats: true } => Harm::Disruptive,
        // What closes an empty node today may be spreading over the fleet.
        _ if quarantines(policy, step) => Harm::Disruptive,
        kind if kind.always_disrupts() => Harm::Disruptive,
        kind if is_addition(kind) && hurtful.contains(&step.rule()) => Harm::Disruptive,
        _ => Harm::Harmless,
    };
    let judge = |pending: &Pending| match (pending.held, pending.harm) {
        (false, Harm::Unjudged)
            if depth == Depth::Pods && takes_a_drain(member, &pending.step, policy, workloads) =>
        {
            Pending {
                harm: Harm::Disruptive,
                drained: true,
                ..pending.clone()
            }
        }
        (false, Harm::Unjudged) => Pending {
            harm: harm(&pending.step),
            ..pending.clone()
        },
        _ => pending.clone(),
    };
    Due::new(member.due.all().map(judge).collect())
}

/// A `NoExecute` taint always does, because pods can arrive until the node is closed.
fn takes_a_drain(member: &Member, step: &Step, policy: &Policy, workloads: &Workloads) -> bool {
    let moves_pods = || {
        let before = member
            .node
            .site()
            .after(&reopening(member.node.unlabelled()));
        let drainable = member
            .due
            .ahead()
            .filter(|pending| policy.drains(&pending.step.change));
        workloads
            .to_move(&before, &before.after(&changes(drainable)))
            .next()
            .is_some()
    };
    policy.drains(&step.change) && (step.kind == StepKind::Evict || moves_pods())
}

/// Whether it closes a node for the node's conditions.
pub(super) fn quarantines(policy: &Policy, step: &Step) -> bool {
    step.change.new.is_some()
        && Slot::of(&step.change).is_some_and(|slot| slot.is_hard_taint())
        && policy.index.quarantines.contains_key(step.rule())
}

fn is_addition(kind: StepKind) -> bool {
    matches!(kind, StepKind::AddLabel | StepKind::AddHardTaint)
}

/// The rules whose additions hurt the node's pods: each by itself or, failing that, all together.
fn hurtful_rules<'m>(member: &'m Member, policy: &Policy, workloads: &Workloads) -> Vec<&'m str> {
    let additions = member
        .due
        .ahead()
        .filter(|pending| is_addition(pending.step.kind));
    let mut rules: Vec<_> = additions
        .clone()
        .map(|pending| pending.step.rule())
        .collect();
    rules.sort_unstable();
    rules.dedup();
    if rules.is_empty() {
        return rules;
    }

    let before = member.node.site();
    let hurt = |rules: &[&str]| {
        let theirs = additions
            .clone()
            .filter(|pending| rules.contains(&pending.step.rule()));
        let after = before.after(&changes(theirs));
        let knows_pods = rules
            .iter()
            .any(|rule| policy.rollout_of(rule).guard() == Guard::Workloads);
        leaves_load_balancers(&before, &after)
            || workloads.deselects(&before, &after)
            || (knows_pods && !workloads.displaced(&before, &after).is_empty())
    };
    if !hurt(&rules) {
        return Vec::new();
    }
    let alone: Vec<_> = rules.iter().copied().filter(|rule| hurt(&[rule])).collect();
    if alone.is_empty() { rules } else { alone }
}
