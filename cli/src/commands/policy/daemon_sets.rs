//! Where the DaemonSets that gates wait for are ready.

use std::collections::HashMap;

use nodestamp_shared::fleet::{DaemonSetNews, DaemonSets};
use nodestamp_shared::model::{gate::DaemonSetName, node::Node, plan::Change};
use nodestamp_shared::nodes::node_plan::ClosedGate;
use nodestamp_shared::policy::Policy;
use nodestamp_shared::workloads::daemon_set::{self, Placement, Pod};
use serde::Deserialize;
use serde_json::Value;

use super::source::{Source, name_of, namespace_of};
use crate::cluster::{ApiError, Filter};
use crate::console::terminal;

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
        let visit = |object: Value| {
            let pod = Pod::deserialize(&object).unwrap_or_default();
            if namespace_of(&object) == name.namespace
                && let Some(since) = pod.ready_since(&name.name)
            {
                let latest = ready_on.entry(pod.node().to_owned()).or_insert(since);
                *latest = since.max(*latest);
            }
        };
        source.for_each("Pod", filter, visit).await?;
    }
    if source.knows("Pod") {
        known.learn(name.clone(), DaemonSetNews::ReadyOn(ready_on));
    }
    Ok(())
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
            .map(|problem| format!("the gate {} cannot lift: {problem}", gate.rule))
            .collect()
    };
    gates.iter().flat_map(of_gate).collect()
}
