//! Validating admission for nodes: keys that only certain people may move.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Decision, review::Caller};
use crate::{
    model::{node::Node, record::Record},
    policy::{Audit, Policy},
};

pub fn validate(
    policy: &Policy,
    old: &Node,
    new: &Node,
    caller: &Caller,
    now: Timestamp,
    decision: &mut Decision,
) {
    let rules = policy.protecting(now);
    let mut binding = rules
        .filter(|rule| {
            [old, new]
                .iter()
                .any(|node| rule.matches.holds_for(&node.name, &node.labels))
        })
        .filter_map(|rule| Some((rule, rule.protect.as_ref()?)))
        .filter(|(_, protect)| !protect.allow.includes(caller.name(), caller.groups()))
        .peekable();
    if binding.peek().is_none() {
        return;
    }
    let moved: BTreeSet<_> = (old.entries().chain(new.entries()).map(|(slot, _)| slot))
        // The API server drops a change to taints that comes through `nodes/status`.
        .filter(|slot| {
            old.get(slot) != new.get(slot) && !(caller.through_status && slot.is_taint())
        })
        .collect();
    // An entry in the record would have the server remove the key on the caller's behalf.
    let [old_record, new_record] =
        [old, new].map(|node| Record::read(node.record.as_deref()).unwrap_or_default());
    let entered: BTreeSet<_> = new_record
        .entered_since(&old_record)
        .filter(|slot| !moved.contains(*slot))
        .collect();

    // Setting an expiry changes the key, later. So does moving one, or dropping one that stands.
    let listed = old_record.expiries.keys().chain(new_record.expiries.keys());
    let retimed: BTreeSet<_> = listed
        .filter(
            |slot| match [&old_record, &new_record].map(|record| record.expiry(slot)) {
                [Some(was), None] => new.get(slot) == Some(&was.value),
                [was, is] => was != is,
            },
        )
        .filter(|slot| !moved.contains(*slot))
        .collect();

    for (rule, protect) in binding {
        let acts = moved
            .iter()
            .map(|slot| (slot, "change it"))
            .chain(entered.iter().map(|slot| (*slot, "enter it in the record")))
            .chain(retimed.iter().map(|slot| (*slot, "change when it expires")));
        for (slot, act) in acts.filter(|(slot, _)| protect.keys.covers(slot)) {
            let why = format!("{slot} is protected, and {}", protect.allow.who_may(act));
            decision.deny(
                &rule.name,
                policy.enforces(rule.mode, Audit::Honoured),
                &why,
            );
        }
    }
}
