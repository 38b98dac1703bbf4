//! What a plan needs to know of pods: those that gates wait for, and those that changes would delete.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodestamp_shared::model::gate::{DaemonSetName, Surroundings, Until};
use nodestamp_shared::model::plan::{Change, Field};
use nodestamp_shared::nodes::node_plan::ClosedGate;
use nodestamp_shared::workloads::eviction::Eviction;
use nodestamp_shared::{
    Map,
    model::{node::Node, taint::Taint},
    policy::Policy,
};
use nodestamp_shared::{
    model::untyped,
    workloads::daemon_set::{self, Placement, Pod},
};
use serde::Deserialize;
use serde_json::Value;

use super::source::{Source, name_of, namespace_of};
use crate::cluster::{ApiError, Filter};
use crate::console::terminal;

/// The DaemonSets that gates wait for. One that is missing here is not known.
#[derive(Default)]
pub struct Awaited {
    /// `None` if it does not exist.
    placements: BTreeMap<DaemonSetName, Option<Placement>>,
    ready_on: BTreeMap<DaemonSetName, BTreeSet<String>>,
}

impl Awaited {
    /// What cannot be read leaves its gates as they are, with a warning.
    pub async fn read(source: Source<'_>, policy: &Policy) -> Self {
        let mut awaited = Self::default();
        for name in policy.daemon_sets() {
            if let Err(error) = awaited.read_one(source, name).await {
                terminal::warn(format_args!(
                    "cannot tell where the DaemonSet {name} is ready: {error}"
                ));
            }
        }
        awaited
    }

    async fn read_one(&mut self, source: Source<'_>, name: &DaemonSetName) -> Result<(), ApiError> {
        let in_namespace = Filter {
            namespace: Some(&name.namespace),
            ..Filter::default()
        };
        let mut spec = None;
        let visit = |set: Value| {
            if name_in(&set) == *name {
                spec = Some(set["spec"].clone());
            }
        };
        source.for_each("DaemonSet", in_namespace, visit).await?;
        if source.knows("DaemonSet") {
            let placement = spec
                .as_ref()
                .map(|spec| Placement::of(&spec["template"]["spec"]));
            self.placements.insert(name.clone(), placement);
        }
        let mut ready_on = BTreeSet::new();
        if spec.is_some() || !source.knows("DaemonSet") {
            let selector = spec.and_then(|spec| daemon_set::pod_selector(&spec["selector"]));
            let labels = selector.map(|selector| selector.to_string());
            let filter = Filter {
                labels: labels.as_deref(),
                ..in_namespace
            };
            let visit = |object: Value| {
                let pod = Pod::deserialize(&object).unwrap_or_default();
                if namespace_of(&object) == name.namespace && pod.is_ready_pod_of(&name.name) {
                    ready_on.insert(pod.node().to_owned());
                }
            };
            source.for_each("Pod", filter, visit).await?;
        }
        if source.knows("Pod") {
            self.ready_on.insert(name.clone(), ready_on);
        }
        Ok(())
    }

    /// Calls `plan` with what gates need to know.
    pub fn around<T>(&self, plan: impl FnOnce(Surroundings) -> T) -> T {
        let pod_ready =
            |name: &DaemonSetName, node: &str| Some(self.ready_on.get(name)?.contains(node));
        plan(Surroundings {
            now: Timestamp::now(),
            pod_ready: &pod_ready,
        })
    }

    /// Why these gates cannot lift by themselves.
    pub fn problems(&self, node: &Node, gates: &[ClosedGate]) -> Vec<String> {
        let mut problems = Vec::new();
        for gate in gates {
            for until in &gate.waits_for {
                if let Until::DaemonSet(name) = until
                    && let Some(placement) = self.placements.get(name)
                    && let Some(problem) =
                        daemon_set::gate_problem(name, placement.as_ref(), node, &gate.taint)
                {
                    problems.push(format!("the gate {} cannot lift: {problem}", gate.rule));
                }
            }
        }
        problems
    }
}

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
