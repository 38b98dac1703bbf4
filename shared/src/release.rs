//! Leaving: takes nodestamp's gates and record off a node.

use crate::{
    draft::Draft,
    gate::Moment,
    node::Node,
    plan::Plan,
    policy::{Policy, Stance},
    record::{Record, Unreadable},
    wanted::{Reason, Wanted},
};

/// What becomes of the labels and taints that the record lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    Keep,
    Remove,
}

/// Lifts the gates that the record lists or `policy` has for this node, and drops the record.
///
/// It fails only if it is to remove what a record lists and cannot read it.
pub fn plan(node: &Node, policy: Option<&Policy>, recorded: Recorded) -> Result<Plan, Unreadable> {
    let record = match Record::read(node.record.as_deref()) {
        Err(_) if recorded == Recorded::Keep => Record::default(),
        read => read?,
    };
    let wanted = policy.map(|policy| {
        Wanted::of(
            policy,
            node,
            Some(&record),
            Moment::Registering,
            Stance::Enforced,
        )
    });
    let mut draft = Draft::new(node);
    for (slot, want) in wanted.iter().flat_map(|wanted| &wanted.wants) {
        if let Reason::Gate { .. } = want.reason {
            draft.set(slot, None, want.rule);
        }
    }
    for (slot, entry) in &record.entries {
        if (entry.gate || recorded == Recorded::Remove) && node.get(slot) == Some(&entry.value) {
            draft.set(slot, None, &entry.rule);
        }
    }
    Ok(draft.plan_with(None))
}
