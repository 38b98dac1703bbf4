//! Mutating admission for nodes.

use jiff::Timestamp;

use super::{
    Decision, Finding,
    decision::Remark,
    node_update::{Outcome, Update, undone},
    review::Caller,
};
use crate::{
    model::{
        gate::{JOIN_GUARD_RULE, JOIN_GUARD_SLOT, Moment},
        key,
        node::Node,
        record::Record,
        slot::Slot,
    },
    nodes::{
        desired::{Desired, Reason},
        draft::Draft,
        joining::Joining,
    },
    policy::{Audit, Policy, When},
};

/// Planning costs about a kilobyte for each, and no real node has a tenth as many.
const MAX_ENTRIES: usize = 10_000;

pub fn create(
    policy: &Policy,
    node: &Node,
    caller: &Caller,
    now: Timestamp,
    decision: &mut Decision,
) {
    let policy = policy.for_joining();
    decide(policy, &[node], decision, |audit| {
        // A record that the node brings is its own claim, not ours.
        let record = Record::default();
        let desired = Desired::of(
            policy,
            node,
            Some(&record),
            Moment::Registering,
            audit,
            When::At(now),
        );
        let mut draft = Draft::new(node);
        for (slot, want) in desired
            .due()
            .filter(|(slot, _)| !slot.is_label() || may_set(caller, slot))
        {
            draft.set(slot, want.value.as_deref(), want.rule);
        }
        let record = draft
            .record(&desired, None)
            .and_then(|record| record.write());
        (
            draft.plan_with(record.as_deref()),
            desired
                .skipped
                .iter()
                .map(|skipped| Remark::Note(skipped.to_string()))
                .collect(),
        )
    });
}

/// With no policy there is nothing to stamp, and so nothing for the node to wait for.
pub fn lift_join_guard(node: &Node, decision: &mut Decision) {
    let mut draft = Draft::new(node);
    draft.set(&JOIN_GUARD_SLOT, None, JOIN_GUARD_RULE);
    decision.plan = draft.plan();
}

pub fn update(
    policy: &Policy,
    old: &Node,
    new: &Node,
    caller: &Caller,
    now: Timestamp,
    decision: &mut Decision,
) {
    let joining = Joining::of(policy, old, now);
    let policy = if joining == Joining::No {
        policy
    } else {
        policy.for_joining()
    };
    if !caller.is_kubelet() && !caller.through_status {
        decide(policy, &[old, new], decision, |audit| {
            Update {
                policy,
                old,
                new,
                joining,
                now,
                audit,
            }
            .plan()
        });
    } else if old.labels != new.labels {
        decide(policy, &[old, new], decision, |audit| {
            undo_labels(policy, old, new, caller, now, audit)
        });
    }
}

/// NodeRestriction judges the request again after our patch, and would keep the node from joining.
fn may_set(caller: &Caller, label: &Slot) -> bool {
    !caller.is_kubelet() || key::kubelet_may_set(&label.key)
}

fn decide(
    policy: &Policy,
    nodes: &[&Node],
    decision: &mut Decision,
    plan: impl Fn(Audit) -> Outcome,
) {
    if nodes
        .iter()
        .any(|node| node.labels.len() + node.taints().len() > MAX_ENTRIES)
    {
        return decision.warn(format_args!(
            "a node with more than {MAX_ENTRIES} labels and taints is left to the reconciler"
        ));
    }
    let (real, warnings) = plan(Audit::Honoured);
    warnings
        .into_iter()
        .for_each(|remark| decision.remark(remark));
    if policy.audits_nodes() {
        let made: std::collections::HashSet<_> = real
            .changes
            .iter()
            .map(|c| (&c.key, c.effect, &c.new))
            .collect();
        let besides = plan(Audit::Ignored).0.changes.into_iter().filter(|change| {
            !change.is_record() && !made.contains(&(&change.key, change.effect, &change.new))
        });
        decision.findings.extend(besides.map(Finding::from));
    }
    decision.plan = real;
}

/// A kubelet gets 403 if its taints move, and `nodes/status` drops them, so this touches only labels.
fn undo_labels(
    policy: &Policy,
    old: &Node,
    new: &Node,
    caller: &Caller,
    now: Timestamp,
    audit: Audit,
) -> Outcome {
    let record = Record::read(old.record.as_deref()).ok();
    let desired = Desired::of(
        policy,
        new,
        record.as_ref(),
        Moment::Updating { old },
        audit,
        When::At(now),
    );
    let mut draft = Draft::new(new);
    let mut warnings = Vec::new();
    for (slot, want) in desired.due() {
        let rejected = matches!(want.reason, Reason::Present { .. } | Reason::Absent);
        if rejected && slot.is_label() && old.get(slot) != new.get(slot) && may_set(caller, slot) {
            draft.set(slot, old.get(slot), want.rule);
            warnings.push(undone(slot, want));
        }
    }
    (draft.plan(), warnings)
}
