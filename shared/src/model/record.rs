//! The record: a node annotation that lists what nodestamp added, and the gates the node has passed.
//!
//! ```json
//! {"version":1,"labels":{"a":{"value":"1","rule":"r"}},
//!  "taints":{"b:NoSchedule":{"value":"","rule":"g","gate":true}},"passed":["c:NoSchedule"]}
//! ```

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};

use crate::model::{key, object::Text, slot::Slot};

pub const ANNOTATION: &str = key::RECORD_ANNOTATION;
const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    #[serde(borrow)]
    pub value: Cow<'a, str>,
    #[serde(borrow)]
    pub rule: Cow<'a, str>,
    /// The taint is a gate that the node waits at.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gate: bool,
    /// The taint closes the node while it is drained. The first release takes it for any other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub closing: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub(crate) entries: BTreeMap<Slot<'a>, Entry<'a>>,
    pub(crate) passed: BTreeSet<Slot<'a>>,
}

/// Why a record is left as it is, and causes no clean-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the annotation {ANNOTATION} is not a record")]
    Corrupt,
    #[error("the annotation {ANNOTATION} has version {0}, which needs a newer nodestamp")]
    Newer(u64),
}

#[derive(Deserialize)]
struct Head {
    version: u64,
}

#[derive(Deserialize)]
struct Stored<'a> {
    version: u64,
    #[serde(borrow, default)]
    labels: BTreeMap<Text<'a>, Entry<'a>>,
    #[serde(borrow, default)]
    taints: BTreeMap<Text<'a>, Entry<'a>>,
    #[serde(borrow, default)]
    passed: Vec<Text<'a>>,
}

#[derive(Serialize)]
struct Written<'a> {
    version: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<&'a str, &'a Entry<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    taints: BTreeMap<String, &'a Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    passed: Vec<String>,
}

impl<'a> Record<'a> {
    /// Reads the annotation. A node without one has the empty record.
    pub fn read(annotation: Option<&'a str>) -> Result<Self, Unreadable> {
        let Some(text) = annotation else {
            return Ok(Self::default());
        };
        let stored = serde_json::from_str::<Stored>(text)
            .ok()
            .filter(|stored| stored.version == VERSION);
        stored
            .and_then(Self::checked)
            .ok_or_else(|| match serde_json::from_str(text) {
                Ok(Head { version }) if version > VERSION => Unreadable::Newer(version),
                _ => Unreadable::Corrupt,
            })
    }

    /// Anyone who can write the node can write the annotation, so it may hold only what a policy could.
    fn checked(stored: Stored<'a>) -> Option<Self> {
        let labels = stored
            .labels
            .into_iter()
            .map(|(key, entry)| Some((Slot::label(key.0), entry)));
        let taints = stored
            .taints
            .into_iter()
            .map(|(id, entry)| Some((taint_slot(id)?, entry)));
        let entries: BTreeMap<_, _> = labels.chain(taints).collect::<Option<_>>()?;
        let valid = entries.iter().all(|(slot, entry)| {
            key::check(&slot.key).is_ok()
                && key::check_value(&entry.value).is_ok()
                && key::check_value(&entry.rule).is_ok()
                && !(entry.gate && slot.is_label())
        });
        let passed = stored
            .passed
            .into_iter()
            .map(taint_slot)
            .collect::<Option<_>>()?;
        valid.then_some(Self { entries, passed })
    }

    pub(crate) fn entry<'s>(&'s self, slot: &Slot<'s>) -> Option<&'s Entry<'s>> {
        let entries: &BTreeMap<Slot<'s>, Entry<'s>> = &self.entries;
        entries.get(slot)
    }

    /// The slots that this record lists anew, or in a way that clean-up would treat differently.
    pub(crate) fn entered_since<'s>(
        &'s self,
        old: &'s Record,
    ) -> impl Iterator<Item = &'s Slot<'s>> {
        let entries = self.entries.iter().filter(|(slot, entry)| {
            old.entry(slot).is_none_or(|was| {
                (&was.value, was.gate, was.closing) != (&entry.value, entry.gate, entry.closing)
            })
        });
        entries
            .map(|(slot, _)| slot)
            .chain(self.passed.iter().filter(|slot| !old.passed.contains(slot)))
    }

    /// Takes back what was entered since `old` in the `barred` slots.
    pub(crate) fn enter_none_of(&mut self, old: &Record<'a>, barred: impl Fn(&Slot) -> bool) {
        self.passed
            .retain(|slot| old.passed.contains(slot) || !barred(slot));
        self.entries
            .retain(|slot, _| !barred(slot) || old.entries.contains_key(slot));
        for (slot, entry) in self.entries.iter_mut().filter(|(slot, _)| barred(slot)) {
            entry.clone_from(&old.entries[slot]);
        }
    }

    /// The annotation, or `None` when there is nothing to record.
    pub fn write(&self) -> Option<String> {
        if self.entries.is_empty() && self.passed.is_empty() {
            return None;
        }
        let id = |slot: &Slot| {
            slot.kind
                .effect()
                .map(|effect| [&slot.key, ":", effect.as_str()].concat())
        };
        let labels = self.entries.iter().filter(|(slot, _)| slot.is_label());
        let written = Written {
            version: VERSION,
            labels: labels.map(|(slot, entry)| (&*slot.key, entry)).collect(),
            taints: self
                .entries
                .iter()
                .filter_map(|(slot, entry)| Some((id(slot)?, entry)))
                .collect(),
            passed: self.passed.iter().filter_map(id).collect(),
        };
        Some(serde_json::to_string(&written).expect("a record has only string keys"))
    }
}

fn taint_slot(id: Text<'_>) -> Option<Slot<'_>> {
    let (key, effect) = id.0.rsplit_once(':')?;
    let effect = effect.parse().ok()?;
    if key::check(key).is_err() || key::is_lifecycle_taint(key) {
        return None;
    }
    let key = match id.0 {
        Cow::Borrowed(id) => Cow::Borrowed(&id[..key.len()]),
        Cow::Owned(_) => Cow::Owned(key.to_owned()),
    };
    Some(Slot::taint(key, effect))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_record_is_told_from_a_corrupt_one() {
        assert_eq!(
            Record::read(Some(r#"{"version":2,"labels":7}"#)),
            Err(Unreadable::Newer(2))
        );
        for text in [
            "",
            "{}",
            r#"{"version":0}"#,
            r#"{"version":1,"passed":["a"]}"#,
        ] {
            assert_eq!(Record::read(Some(text)), Err(Unreadable::Corrupt), "{text}");
        }
    }

    #[test]
    fn a_record_cannot_claim_another_controllers_taint() {
        let text = r#"{"version":1,"taints":{"node.kubernetes.io/unschedulable:NoSchedule":{"value":"","rule":"r"}}}"#;
        assert_eq!(Record::read(Some(text)), Err(Unreadable::Corrupt));
    }
}
