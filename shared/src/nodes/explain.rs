//! Why a node has, or lacks, each taint, label and annotation.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    model::{
        condition::Verdict,
        gate::{GateFacts, Moment},
        node::Node,
        record::Record,
        slot::{Slot, SlotKind},
    },
    nodes::desired::{Desired, Reason, Skipped, Want},
    policy::{Audit, Match, Mode, NodeRule, Policy, When, alternatives},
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
        // Annotations are many and long, and most are no rule's business.
        let is_shown = |slot: &Slot| {
            slot.kind != SlotKind::Annotation
                || enforced.wants.contains_key(slot)
                || read.as_ref().is_ok_and(|record| record.lists(slot))
        };
        let shown = node.entries().filter(|(slot, _)| is_shown(slot));
        let entries = shown.chain(missing).map(|(slot, value)| {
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
        if let Some(entry) = desired.recorded(slot)
            && desired.node.get(slot) == Some(&entry.value)
        {
            return Origin::Rule {
                rule: entry.rule.to_string(),
                recorded: true,
            };
        }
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
        (Reason::Lapsed, ..) if desired.expired.contains(slot) => Origin::Unwanted { rule },
        (Reason::CleanUp { .. } | Reason::DrainOver | Reason::Lapsed, ..) => {
            Origin::Leftover { rule }
        }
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
    let verdict = desired.verdict(rule);
    (verdict != Verdict::Holds).then(|| why(desired, &rule.matches, verdict))
}

/// Names the part to which the match owes this verdict.
fn why(desired: &Desired, matches: &Match, verdict: Verdict) -> String {
    let node = desired.node;
    if !Match::admits(&matches.names, &node.name) {
        return format!("the name is not {}", alternatives(&matches.names));
    }
    if let Some(reason) = unmet_key(desired, matches) {
        return reason;
    }
    for fact in &matches.facts {
        let state = match (fact.verdict(node, desired.now()), fact.reported(node)) {
            (Verdict::Holds, _) => continue,
            (Verdict::Unknown(_), _) if verdict == Verdict::Fails => continue,
            (Verdict::Fails, Some(value)) => format!("the node reports {value:?}"),
            (Verdict::Fails, None) => "the node reports none".to_owned(),
            (Verdict::Unknown(Some(at)), Some(_)) => format!("that is so at {at}, if it lasts"),
            (Verdict::Unknown(_), Some(_)) => "the node does not say since when".to_owned(),
            (Verdict::Unknown(_), None) => "the node has not reported that yet".to_owned(),
        };
        return format!("it needs {fact}, and {state}");
    }
    match &matches.except {
        Some(except) if verdict != Verdict::Fails => {
            format!(
                "its `except` is undecided: {}",
                why(desired, except, verdict)
            )
        }
        _ => "its `except` matches the node".to_owned(),
    }
}

fn unmet_key(desired: &Desired, matches: &Match) -> Option<String> {
    let selected = (matches.selector.0.iter())
        .filter(|part| !part.holds(desired.read(part.key())))
        .map(|part| (Slot::label(part.key()), part.to_string()));
    let labels = matches.labels.iter().map(|it| (Slot::label(&it.key), it));
    let annotations = (matches.annotations.iter()).map(|it| (Slot::annotation(&it.key), it));
    let tested = (labels.chain(annotations))
        .filter(|(slot, test)| !test.holds(desired.read_slot(slot)))
        .map(|(slot, test)| (slot, test.to_string()));
    let (slot, part) = selected.chain(tested).next()?;
    let field = slot.field();
    Some(match (desired.read_slot(&slot), desired.node.get(&slot)) {
        (Some(value), _) => format!("it needs {part}, and the value is {value:?}"),
        (None, Some(_)) => format!("it needs {part}, and the policy no longer wants that {field}"),
        (None, None) => format!("it needs {part}, and the node has no such {field}"),
    })
}
