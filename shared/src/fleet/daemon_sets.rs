//! What is known of the DaemonSets that gates wait for.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use crate::{
    model::{
        gate::{DaemonSetName, Gate, GateFacts, Until},
        node::Node,
    },
    nodes::node_plan::ClosedGate,
    policy::Policy,
    workloads::{Placement, daemon_set::gate_problem},
};

#[derive(Clone)]
#[non_exhaustive]
pub enum DaemonSetNews {
    /// `None` if the DaemonSet does not exist.
    Placement(Option<Placement>),
    /// All the nodes on which it has a Ready pod.
    ReadyOn(HashSet<String>),
    Node {
        name: String,
        ready: bool,
    },
}

/// What is missing here is not known, and leaves its gates as they are.
#[derive(Clone, Default, PartialEq)]
pub struct DaemonSets {
    placements: BTreeMap<DaemonSetName, Option<Placement>>,
    ready_on: BTreeMap<DaemonSetName, HashSet<String>>,
}

impl DaemonSets {
    pub fn learn(&mut self, name: DaemonSetName, news: DaemonSetNews) {
        match news {
            DaemonSetNews::Placement(placement) => {
                self.placements.insert(name, placement);
            }
            DaemonSetNews::ReadyOn(nodes) => {
                self.ready_on.insert(name, nodes);
            }
            DaemonSetNews::Node { name: node, ready } => {
                if let Some(nodes) = self.ready_on.get_mut(&name) {
                    match ready {
                        true => nodes.insert(node),
                        false => nodes.remove(&node),
                    };
                }
            }
        }
    }

    pub(super) fn keep_only(&mut self, policy: &Policy) {
        let needed = policy.daemon_sets();
        self.placements.retain(|name, _| needed.contains(name));
        self.ready_on.retain(|name, _| needed.contains(name));
    }

    /// Whether it is known where each DaemonSet that the gate waits for is ready.
    pub(super) fn knows(&self, gate: &Gate) -> bool {
        gate.until.iter().all(|until| match until {
            Until::DaemonSet(name) => self.ready_on.contains_key(name),
            Until::Condition { .. } => true,
        })
    }

    /// Calls `plan` with what gates need to know.
    pub fn with_facts<T>(&self, now: Timestamp, plan: impl FnOnce(GateFacts) -> T) -> T {
        let pod_ready =
            |name: &DaemonSetName, node: &str| Some(self.ready_on.get(name)?.contains(node));
        plan(GateFacts {
            now,
            pod_ready: &pod_ready,
        })
    }

    /// Why this gate cannot lift by itself.
    pub fn problems(&self, node: &Node, gate: &ClosedGate) -> Vec<String> {
        let problem = |until: &Until| {
            let Until::DaemonSet(name) = until else {
                return None;
            };
            gate_problem(name, self.placements.get(name)?.as_ref(), node, &gate.taint)
        };
        gate.waits_for.iter().filter_map(problem).collect()
    }
}
