//! Where the DaemonSets that gates wait for are ready.

use std::collections::HashMap;

use jiff::Timestamp;
use nodestamp_shared::fleet::{DaemonSetNews, DaemonSets};
use nodestamp_shared::model::gate::DaemonSetName;
use nodestamp_shared::model::node::Node;
use nodestamp_shared::model::plan::Change;
use nodestamp_shared::nodes::node_plan::ClosedGate;
use nodestamp_shared::policy::Policy;
use nodestamp_shared::workloads::{Owner, Placement, Resource, daemon_set};
use serde_json::Value;

use crate::cluster::{ApiError, Filter};
use crate::console::terminal;
use crate::source::{Source, name_of, namespace_of};

/// What cannot be read leaves its gates as they are, with a warning.
pub async fn read(source: Source<'_>, policy: &Policy) -> DaemonSets {
    let mut known = DaemonSets::default();
    for name in policy.daemon_sets() {
        if let Err(error) = read_one(source, name, &mut known).await {
            terminal::warn(format_args!(
                "cannot tell where the DaemonSet {name} is ready: {error}"
            ));
        }
    }
    known
}

async fn read_one(
    source: Source<'_>,
    name: &DaemonSetName,
    known: &mut DaemonSets,
) -> Result<(), ApiError> {
    let in_namespace = Filter {
        namespace: Some(&name.namespace),
        ..Filter::default()
    };
    let mut spec = None;
    let visit = |set: Value| {
        if namespace_of(&set) == name.namespace && name_of(&set) == name.name {
            spec = Some(set["spec"].clone());
        }
    };
    source.for_each("DaemonSet", in_namespace, visit).await?;
    if source.knows("DaemonSet") {
        let placement = spec
            .as_ref()
            .map(|spec| Placement::of(&spec["template"]["spec"]));
        known.learn(name.clone(), DaemonSetNews::Placement(placement));
    }

    let mut ready_on = HashMap::new();
    if spec.is_some() || !source.knows("DaemonSet") {
        let selector = spec.and_then(|spec| daemon_set::pod_selector(&spec["selector"]));
        let labels = selector.map(|selector| selector.to_string());
        let filter = Filter {
            labels: labels.as_deref(),
            ..in_namespace
        };
        let workloads = source.workloads(&[Resource::PODS], filter).await?;
        let owner = Owner::new("DaemonSet", &name.namespace, &name.name);
        let pods = workloads.pods().filter(|pod| *pod.owner == owner);
        for pod in pods.filter(|pod| pod.ready && !pod.terminating) {
            let since = pod.ready_since.unwrap_or(Timestamp::MAX);
            let latest = ready_on.entry(pod.node.to_string()).or_insert(since);
            *latest = since.max(*latest);
        }
    }
    if source.knows("Pod") {
        known.learn(name.clone(), DaemonSetNews::ReadyOn(ready_on));
    }
    Ok(())
}

pub fn cannot_lift(rule: &str, problem: &str) -> String {
    format!("the gate {rule} cannot lift: {problem}")
}

/// Why these gates cannot lift by themselves.
pub fn problems(
    known: &DaemonSets,
    node: &Node,
    changes: &[Change],
    gates: &[ClosedGate],
) -> Vec<String> {
    let of_gate = |gate: &ClosedGate| -> Vec<String> {
        let problems = known.problems(node, changes, gate).into_iter();
        problems
            .map(|problem| cannot_lift(&gate.rule, &problem))
            .collect()
    };
    gates.iter().flat_map(of_gate).collect()
}
