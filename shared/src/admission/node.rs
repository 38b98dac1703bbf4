//! Mutating admission for nodes.

use std::cell::LazyCell;

use super::{Decision, Finding, review::Caller};
use crate::{
    model::{
        gate::Moment,
        key,
        node::Node,
        plan::{Field, Plan},
        record::{self, Record, Unreadable},
        slot::Slot,
    },
    nodes::{
        desired::{Desired, Reason, Want},
        draft::Draft,
        node_plan::Impact,
    },
    policy::{Audit, NodeRule, Policy},
};

/// Planning costs about a kilobyte for each, and no real node has a tenth as many.
const MAX_ENTRIES: usize = 10_000;

/// A plan, and the warnings that go with it.
type Outcome = (Plan, Vec<String>);

pub fn create(policy: &Policy, node: &Node, caller: &Caller, decision: &mut Decision) {
    decide(policy, &[node], decision, |audit| {
        // A record that the node brings is its own claim, not ours.
        let record = Record::default();
        let desired = Desired::of(policy, node, Some(&record), Moment::Registering, audit);
        let mut draft = Draft::new(node);
        for (slot, want) in desired
            .due()
            .filter(|(slot, _)| slot.effect.is_some() || may_set(caller, slot))
        {
            draft.set(slot, want.value.as_deref(), want.rule);
        }
        let record = draft
            .record(&desired, None)
            .and_then(|record| record.write());
        (
            draft.plan_with(record.as_deref()),
            desired.skipped.iter().map(ToString::to_string).collect(),
        )
    });
}

pub fn update(policy: &Policy, old: &Node, new: &Node, caller: &Caller, decision: &mut Decision) {
    if !caller.is_kubelet() && !caller.through_status {
        decide(policy, &[old, new], decision, |audit| {
            full_update(policy, old, new, audit)
        });
    } else if old.labels != new.labels {
        decide(policy, &[old, new], decision, |audit| {
            undo_labels(policy, old, new, caller, audit)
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
        .for_each(|warning| decision.warn(warning));
    if policy.audits_nodes() {
        let made: std::collections::HashSet<_> = real
            .changes
            .iter()
            .map(|c| (&c.key, c.effect, &c.new))
            .collect();
        let besides = plan(Audit::Ignored).0.changes.into_iter().filter(|change| {
            change.field != Field::Annotation
                && !made.contains(&(&change.key, change.effect, &change.new))
        });
        decision.findings.extend(besides.map(Finding::from));
    }
    decision.plan = real;
}

/// A kubelet gets 403 if its taints move, and `nodes/status` drops them, so this touches only labels.
fn undo_labels(policy: &Policy, old: &Node, new: &Node, caller: &Caller, audit: Audit) -> Outcome {
    let record = Record::read(old.record.as_deref()).ok();
    let desired = Desired::of(
        policy,
        new,
        record.as_ref(),
        Moment::Updating { old },
        audit,
    );
    let mut draft = Draft::new(new);
    let mut warnings = Vec::new();
    for (slot, want) in desired.due() {
        let rejected = matches!(want.reason, Reason::Present { .. } | Reason::Absent);
        if rejected
            && slot.effect.is_none()
            && old.get(slot) != new.get(slot)
            && may_set(caller, slot)
        {
            draft.set(slot, old.get(slot), want.rule);
            warnings.push(undone(slot, want));
        }
    }
    (draft.plan(), warnings)
}

fn full_update(policy: &Policy, old: &Node, new: &Node, audit: Audit) -> Outcome {
    let old_record = LazyCell::new(|| Record::read(old.record.as_deref()));
    // A corrupt record may be dropped: that is how it is mended.
    let dropped = !new.has_record()
        && old.has_record()
        && policy.is_enforcing()
        && *old_record != Err(Unreadable::Corrupt);
    let text = if dropped { &old.record } else { &new.record }.as_deref();
    let record = Record::read(text).ok();
    let desired = Desired::of(
        policy,
        new,
        record.as_ref(),
        Moment::Updating { old },
        audit,
    );
    let desired_of_old = LazyCell::new(|| {
        Desired::of(
            policy,
            old,
            old_record.as_ref().ok(),
            Moment::Updating { old },
            audit,
        )
    });
    let may_make = |slot: &Slot, want: &Want| match Impact::of(slot, old.get(slot), want) {
        Impact::None | Impact::Harmless => true,
        // One that was due already is the reconciler's, which may be holding it.
        Impact::Disruptive => desired_of_old
            .wants
            .get(slot)
            .is_none_or(|due| due.value != want.value),
        Impact::Evicting => false,
    };

    // Our own changes can bring the node under a further protection, so go on until none is added.
    let protections = policy.index.protecting.iter().map(|at| &policy.nodes[*at]);
    let (mut applying, mut others): (Vec<_>, Vec<_>) = protections
        .filter(|rule| policy.enforces(rule.mode, audit))
        .partition(|rule| {
            [old, new]
                .iter()
                .any(|node| rule.matches.holds_for(&node.name, &node.labels))
        });
    let draft = loop {
        let mut draft = Draft::new(new);
        for (slot, want) in desired.due() {
            let make = !protects(&applying, slot) && may_make(slot, want);
            draft.set(
                slot,
                if make {
                    want.value.as_deref()
                } else {
                    old.get(slot)
                },
                want.rule,
            );
        }
        let before = applying.len();
        applying.extend(others.extract_if(.., |rule| {
            rule.matches
                .holds(&new.name, |key| draft.get(&Slot::label(key)))
        }));
        if applying.len() == before {
            break draft;
        }
    };

    // `policy release` under a pause: the gate that it lifts must not start a new record.
    let released = old.has_record() && !new.has_record() && !policy.is_enforcing();
    let mut next = draft.record(&desired, Some(old)).filter(|_| !released);
    if let (Some(next), Some(record)) = (&mut next, &record) {
        next.enter_none_of(record, |slot| protects(&applying, slot));
    }
    let plan = match next.filter(|next| Some(next) != record.as_ref()) {
        Some(next) => draft.plan_with(next.write().as_deref()),
        None => draft.plan_with(text),
    };
    let touched = desired
        .due()
        .filter(|(slot, _)| old.get(slot) != new.get(slot));
    let mut warnings: Vec<_> = touched.map(|(slot, want)| undone(slot, want)).collect();
    if dropped
        && plan
            .changes
            .iter()
            .any(|change| change.field == Field::Annotation)
    {
        warnings.push(format!(
            "the annotation {} was put back; `nodestamp policy release` drops it",
            record::ANNOTATION
        ));
    }
    (plan, warnings)
}

fn protects(rules: &[&NodeRule], slot: &Slot) -> bool {
    rules
        .iter()
        .filter_map(|rule| rule.protect.as_ref())
        .any(|protect| protect.keys.covers(slot))
}

/// kubectl says `untainted` all the same, so only this tells the user.
fn undone(slot: &Slot, want: &Want) -> String {
    let wants = match (&want.value, want.reason) {
        (Some(value), _) => format!("wants {}", slot.holding(value)),
        (None, Reason::Gate { .. }) => format!("has lifted {slot} for good"),
        (None, _) => format!("wants no {slot}"),
    };
    format!("change undone: rule {:?} {wants}", want.rule)
}
