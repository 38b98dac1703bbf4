//! A node, reduced to what a plan reads.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use crate::{
    Map,
    model::{
        key::RECORD_ANNOTATION,
        object::{Object, or_default},
        plan::Change,
        slot::{Slot, SlotKind},
        taint::Taint,
    },
};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Condition {
    #[serde(rename = "type", default)]
    pub kind: Box<str>,
    #[serde(default)]
    pub status: Box<str>,
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default, deserialize_with = "or_default")]
    conditions: Box<[Condition]>,
}

/// Deserialises from a Node as the API server writes it.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    pub labels: Map,
    taints: Vec<Taint>,
    /// Indexes into `taints`, ordered by key and effect.
    taint_order: Vec<usize>,
    pub(crate) record: Option<String>,
    /// The size of the annotations other than the record.
    pub(crate) annotation_bytes: usize,
    pub(crate) has_spec: bool,
    cordoned: bool,
    pub(crate) conditions: Box<[Condition]>,
}

impl Node {
    pub fn taints(&self) -> &[Taint] {
        &self.taints
    }

    /// `spec.unschedulable`.
    pub fn is_cordoned(&self) -> bool {
        self.cordoned
    }

    /// Whether it reports the condition `Ready` as anything but true.
    pub fn is_unready(&self) -> bool {
        let mut conditions = self.conditions.iter();
        conditions.any(|found| &*found.kind == "Ready" && &*found.status != "True")
    }

    /// Since when its kubelet has reported Ready, if it does.
    pub(crate) fn ready_since(&self) -> Option<Timestamp> {
        let mut conditions = self.conditions.iter();
        let ready = conditions.find(|found| &*found.kind == "Ready" && &*found.status == "True")?;
        ready.since.max(self.created)
    }

    pub fn has_record(&self) -> bool {
        self.record.is_some()
    }

    /// Whether every policy has the same plan for both, as it does before and after a heartbeat.
    pub fn plans_like(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.labels == other.labels
            && self.taints == other.taints
            && self.record == other.record
            && self.annotation_bytes == other.annotation_bytes
            && self.conditions == other.conditions
    }

    /// Whether this change to a label or taint is in effect.
    pub fn shows(&self, change: &Change) -> bool {
        Slot::of(change).is_some_and(|slot| self.get(&slot) == change.new.as_deref())
    }

    pub(crate) fn get(&self, slot: &Slot) -> Option<&str> {
        let SlotKind::Taint(effect) = slot.kind else {
            return self.labels.get(&*slot.key).map(String::as_str);
        };
        let id = |index: &usize| (self.taints[*index].key.as_str(), self.taints[*index].effect);
        let found = self
            .taint_order
            .binary_search_by_key(&(&*slot.key, effect), id)
            .ok()?;
        Some(&self.taints[self.taint_order[found]].value)
    }

    /// Every taint and label, with its value.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (Slot<'_>, &str)> {
        let taints = self
            .taints
            .iter()
            .map(|taint| (Slot::taint(&taint.key, taint.effect), taint.value.as_str()));
        taints.chain(
            self.labels
                .iter()
                .map(|(key, value)| (Slot::label(key), value.as_str())),
        )
    }
}

/// Leaves the conditions out: admission never reads them.
impl<S> From<Object<'_, S>> for Node {
    fn from(object: Object<'_, S>) -> Self {
        let metadata = object.metadata;
        let others = metadata
            .annotations
            .iter()
            .filter(|(key, _)| *key != RECORD_ANNOTATION);
        let has_spec = object.spec.is_some();
        let cordoned = object.spec.as_ref().is_some_and(|spec| spec.unschedulable);
        let mut taints = object.spec.map(|spec| spec.taints).unwrap_or_default();
        taints.shrink_to_fit();
        let mut taint_order: Vec<_> = (0..taints.len()).collect();
        taint_order.sort_by_key(|index| (&taints[*index].key, taints[*index].effect));
        Self {
            name: metadata.name().into_owned(),
            annotation_bytes: others.map(|(key, value)| key.len() + value.len()).sum(),
            record: metadata
                .annotations
                .get(RECORD_ANNOTATION)
                .map(str::to_owned),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            created: metadata.creation_timestamp,
            labels: metadata.labels,
            taints,
            taint_order,
            has_spec,
            cordoned,
            conditions: Box::default(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Object::<Status>::deserialize(deserializer)?;
        let conditions = object
            .status
            .take()
            .map(|status| status.conditions)
            .unwrap_or_default();
        Ok(Self {
            conditions,
            ..object.into()
        })
    }
}
