//! The pods that a plan's changes would delete.

use std::collections::BTreeMap;

use nodestamp_shared::Map;
use nodestamp_shared::model::plan::{Change, Field};
use nodestamp_shared::model::{gate::DaemonSetName, taint::Taint, untyped};
use nodestamp_shared::workloads::daemon_set::{self, Placement};
use nodestamp_shared::workloads::eviction::Eviction;
use serde_json::Value;

use super::source::{Source, name_of, namespace_of};
use crate::cluster::{ApiError, Filter};

fn name_in(daemon_set: &Value) -> DaemonSetName {
    DaemonSetName {
        namespace: namespace_of(daemon_set).to_owned(),
        name: name_of(daemon_set).to_owned(),
    }
}

/// What a plan does to one node, as far as its pods are concerned.
pub struct Upheaval<'a> {
    node: &'a str,
    taints: Vec<Taint>,
    before: Map,
    after: Map,
}

impl<'a> Upheaval<'a> {
    pub fn of(node: &'a Value, changes: &[Change]) -> Self {
        let before = untyped::labels_of(node);
        let mut after = before.clone();
        for change in changes.iter().filter(|change| change.field == Field::Label) {
            match &change.new {
                Some(value) => after.insert(change.key.clone(), value.clone()),
                None => after.remove(&change.key),
            };
        }
        Self {
            node: name_of(node),
            taints: changes.iter().filter_map(Change::evicting_taint).collect(),
            before,
            after,
        }
    }

    fn loses_a_label(&self) -> bool {
        let mut labels = self.before.iter();
        labels.any(|(key, value)| self.after.get(key) != Some(value))
    }

    /// Whether it is of a kind that deletes pods.
    pub fn may_evict(&self) -> bool {
        !self.taints.is_empty() || self.loses_a_label()
    }

    fn deselects(&self, placement: &Placement) -> bool {
        placement.selects(self.node, &self.before) && !placement.selects(self.node, &self.after)
    }
}

/// The pods that these changes delete, by node: evicted by a taint, or no longer their DaemonSet's.
pub async fn evictions(
    source: Source<'_>,
    upheavals: &[Upheaval<'_>],
) -> Result<BTreeMap<String, Vec<Eviction>>, ApiError> {
    // A DaemonSet's pod has its node affinity replaced by the node's name, so the template decides.
    let mut templates = BTreeMap::new();
    if upheavals.iter().any(|node| node.before != node.after) {
        let visit = |set: Value| {
            templates.insert(
                name_in(&set),
                Placement::of(&set["spec"]["template"]["spec"]),
            );
        };
        let listed = source.for_each("DaemonSet", Filter::default(), visit).await;
        // A new label deletes pods only through a rare negative affinity, and needs no consent.
        if upheavals.iter().any(Upheaval::loses_a_label) {
            listed?;
        }
    }
    let at_risk = |node: &&Upheaval| {
        !node.taints.is_empty()
            || (node.loses_a_label() && !source.knows("DaemonSet"))
            || templates.values().any(|template| node.deselects(template))
    };
    let at_risk = upheavals.iter().filter(at_risk);
    let by_name: BTreeMap<_, _> = at_risk.map(|node| (node.node, node)).collect();
    let judge = |name: &str, pod: &Value| {
        let node = by_name[name];
        let deselected =
            daemon_set::owner_of(pod).is_some_and(|owner| match templates.get(&owner) {
                Some(template) => node.deselects(template),
                None => node.deselects(&Placement::of(&pod["spec"])),
            });
        match deselected {
            true => Eviction::by_deselection(pod),
            false => Eviction::by_taints(pod, &node.taints),
        }
    };
    source
        .evictions(&by_name.keys().copied().collect(), judge)
        .await
}
