//! Leaving: takes nodestamp's gates and record off a node.

use crate::{
    fleet::status::Gated,
    model::{
        gate::{JOIN_GUARD_RULE, JOIN_GUARD_SLOT},
        node::Node,
        plan::Plan,
        record::{Record, Unreadable},
        slot::Slot,
        taint::Taint,
    },
    nodes::{desired::Reason, draft::Draft},
    policy::Policy,
};

/// What becomes of the labels and taints that the record lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    Keep,
    Remove,
}

/// Lifts the join guard and the gates that the record lists, `policy` has for this node, or a server last `reported` on
/// it, and drops the record. No record lists a gate whose taint the node registered with.
///
/// It fails only if it is to remove what a record lists and cannot read it.
pub fn plan(
    node: &Node,
    policy: Option<&Policy>,
    reported: &[Gated],
    recorded: Recorded,
) -> Result<Plan, Unreadable> {
    let record = match Record::read(node.record.as_deref()) {
        Err(_) if recorded == Recorded::Keep => Record::default(),
        read => read?,
    };
    let desired = policy.map(|policy| policy.observe_anew(node, Some(&record)));
    let reported = reported.iter().filter(|gate| gate.node == node.name);
    let reported: Vec<_> = reported
        .filter_map(|gate| {
            let taint: Taint = gate.taint.parse().ok()?;
            Some((Slot::taint(taint.key, taint.effect), &gate.rule))
        })
        .collect();
    let mut draft = Draft::new(node);
    draft.set(&JOIN_GUARD_SLOT, None, JOIN_GUARD_RULE);
    for (slot, rule) in &reported {
        draft.set(slot, None, rule);
    }
    for (slot, want) in desired.iter().flat_map(|desired| &desired.wants) {
        if let Reason::Gate { .. } = want.reason {
            draft.set(slot, None, want.rule);
        }
    }
    for (slot, entry) in &record.entries {
        if (entry.gate || entry.closing || recorded == Recorded::Remove)
            && node.get(slot) == Some(&entry.value)
        {
            draft.set(slot, None, &entry.rule);
        }
    }
    Ok(draft.plan_with(None))
}
