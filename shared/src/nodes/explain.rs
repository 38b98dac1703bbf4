//! Why a node has, or lacks, each taint and label.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    model::{
        gate::{GateFacts, Moment},
        node::Node,
        record::Record,
        slot::Slot,
    },
    nodes::desired::{Desired, Reason, Skipped, Want},
    policy::{Audit, Match, Mode, NodeRule, Policy, When},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(
    tag = "origin",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Origin {
    /// A rule wants it. If it is `recorded`, it goes when the rule does.
    Rule {
        rule: String,
        recorded: bool,
    },
    /// A rule wants it, and the node lacks it.
    Missing {
        rule: String,
    },
    /// A rule wants another value.
    OtherValue {
        rule: String,
        wanted: String,
    },
    /// A rule wants it gone.
    Unwanted {
        rule: String,
    },
    /// This rule added it, and no rule wants it any more.
    Leftover {
        rule: String,
    },
    Gate {
        rule: String,
        waits_for: Vec<String>,
    },
    System,
    SomeoneElse,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule {
                rule,
                recorded: true,
            } => write!(f, "rule {rule}"),
            Self::Rule { rule, .. } => {
                write!(f, "rule {rule}; not recorded, so it stays if the rule goes")
            }
            Self::Missing { rule } => write!(f, "missing; rule {rule} wants it"),
            Self::OtherValue { rule, wanted } => {
                write!(f, "rule {rule} wants the value {wanted:?}")
            }
            Self::Unwanted { rule } => write!(f, "rule {rule} wants it gone"),
            Self::Leftover { rule } => write!(f, "added by rule {rule}, which no longer wants it"),
            Self::Gate { rule, waits_for } if waits_for.is_empty() => {
                write!(f, "gate {rule}, due to lift")
            }
            Self::Gate { rule, waits_for } => {
                write!(f, "gate {rule}, waiting for {}", waits_for.join(" and "))
            }
            Self::System => f.write_str("the system's"),
            Self::SomeoneElse => f.write_str("someone else's"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explained {
    /// `taint a=b:NoSchedule` or `label a=b`.
    pub entry: String,
    #[serde(flatten)]
    pub origin: Origin,
    /// The rule is in audit, so it only reports.
    pub audit: bool,
    pub protected_by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Unmatched {
    pub rule: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub entries: Vec<Explained>,
    pub matched: Vec<String>,
    pub unmatched: Vec<Unmatched>,
    pub skipped: Vec<Skipped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_problem: Option<String>,
}

impl Policy {
    pub fn explain(&self, node: &Node, facts: GateFacts) -> Explanation {
        let read = Record::read(node.record.as_deref());
        let [real, enforced] = [Audit::Honoured, Audit::Ignored].map(|audit| {
            Desired::of(
                self,
                node,
                read.as_ref().ok(),
                Moment::Observed(facts),
                audit,
                When::At(facts.now),
            )
        });
        let missing = enforced
            .wants
            .iter()
            .chain(&real.wants)
            .filter(|(slot, _)| node.get(slot).is_none());
        let missing: BTreeMap<_, _> = missing
            .filter_map(|(slot, want)| Some((slot.borrowed(), want.value.as_deref()?)))
            .collect();
        let entries = node.entries().chain(missing).map(|(slot, value)| {
            let acting = real
                .wants
                .get(&slot)
                .filter(|want| want.value.is_some() || node.get(&slot).is_some());
            let want = acting.or(enforced.wants.get(&slot));
            Explained {
                entry: slot.holding(value),
                origin: origin(&real, &slot, want, facts),
                audit: acting.is_none() && want.is_some(),
                protected_by: self.protectors(node, &slot, Mode::Enforce, facts.now),
            }
        });
        let unmatched = self.nodes.iter().filter_map(|rule| {
            Some(Unmatched {
                rule: rule.name.clone(),
                reason: mismatch(&real, rule)?,
            })
        });
        Explanation {
            entries: entries.collect(),
            matched: real.matched.iter().map(|rule| rule.name.clone()).collect(),
            unmatched: unmatched.collect(),
            skipped: real.skipped.clone(),
            record_problem: read.as_ref().err().map(ToString::to_string),
        }
    }

    /// The node's entries that these rules would protect, were they not in audit or paused.
    pub fn audited_protections(
        &self,
        node: &Node,
        now: Timestamp,
    ) -> BTreeMap<String, Vec<String>> {
        let entries = node.entries().map(|(slot, value)| {
            (
                slot.holding(value),
                self.protectors(node, &slot, Mode::Audit, now),
            )
        });
        entries.filter(|(_, rules)| !rules.is_empty()).collect()
    }

    /// The rules that protect the slot, and that are now in this mode.
    fn protectors(&self, node: &Node, slot: &Slot, mode: Mode, now: Timestamp) -> Vec<String> {
        let protecting = self.protecting(now).filter(|rule| {
            self.enforces(rule.mode, Audit::Honoured) == (mode == Mode::Enforce)
                && rule.matches.holds_for(&node.name, &node.labels)
                && rule.protect.iter().any(|protect| protect.keys.covers(slot))
        });
        protecting.map(|rule| rule.name.clone()).collect()
    }
}

fn origin(desired: &Desired, slot: &Slot, want: Option<&Want>, facts: GateFacts) -> Origin {
    let Some(want) = want else {
        return if desired.policy.is_system_key(&slot.key) {
            Origin::System
        } else {
            Origin::SomeoneElse
        };
    };
    let rule = want.rule.to_owned();
    match (want.reason, desired.node.get(slot), want.value.as_deref()) {
        (_, None, _) => Origin::Missing { rule },
        (Reason::JoinGuard, ..) | (Reason::Gate { .. }, _, None) => Origin::Gate {
            rule,
            waits_for: Vec::new(),
        },
        (Reason::Gate { gate, .. }, ..) => Origin::Gate {
            rule,
            waits_for: gate
                .waits_for(desired.node, facts)
                .iter()
                .map(ToString::to_string)
                .collect(),
        },
        (Reason::CleanUp { .. } | Reason::DrainOver, ..) => Origin::Leftover { rule },
        (_, _, None) => Origin::Unwanted { rule },
        (_, Some(value), Some(other)) if value != other => Origin::OtherValue {
            rule,
            wanted: other.to_owned(),
        },
        _ => Origin::Rule {
            rule,
            recorded: desired.recorded(slot).is_some(),
        },
    }
}

fn mismatch(desired: &Desired, rule: &NodeRule) -> Option<String> {
    if !rule.active.is_open(desired.when) {
        return Some(format!("it is active only {}", rule.active));
    }
    if !Match::admits(&rule.matches.names, &desired.node.name) {
        let names: Vec<_> = rule.matches.names.iter().map(ToString::to_string).collect();
        return Some(format!("the name is not {}", names.join(" or ")));
    }
    let part = rule
        .matches
        .selector
        .0
        .iter()
        .find(|part| !part.holds(desired.read(part.key())))?;
    Some(
        match (
            desired.read(part.key()),
            desired.node.labels.get(part.key()),
        ) {
            (Some(value), _) => format!("it needs {part}, and the value is {value:?}"),
            (None, Some(_)) => {
                format!("it needs {part}, and the policy no longer wants that label")
            }
            (None, None) => format!("it needs {part}, and the node has no such label"),
        },
    )
}
