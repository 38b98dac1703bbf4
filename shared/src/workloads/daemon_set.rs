//! Which nodes a DaemonSet is meant for.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    Map,
    model::{
        gate::DaemonSetName,
        node::Node,
        selector::{Operator, Requirement, Selector, Test},
        taint::Taint,
    },
    workloads::eviction,
};

/// The part of a pod's spec, or of a DaemonSet's pod template, that chooses nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    node_selector: Map,
    /// The required node affinity, of which one term must hold.
    terms: Option<Vec<Term>>,
    /// A pod spec with nothing but its tolerations.
    tolerations: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_labels: Map,
    match_expressions: Vec<Expression>,
    match_fields: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

impl Expression {
    fn test(&self) -> Option<Test> {
        Test::from_expression(self.operator, self.values.clone())
    }

    fn holds(&self, value: Option<&str>) -> bool {
        self.test().is_some_and(|test| test.holds(value))
    }
}

impl Placement {
    pub fn of(pod_spec: &Value) -> Self {
        let required =
            &pod_spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        Self {
            node_selector: Map::deserialize(&pod_spec["nodeSelector"]).unwrap_or_default(),
            terms: Vec::deserialize(&required["nodeSelectorTerms"]).ok(),
            tolerations: serde_json::json!({"tolerations": pod_spec["tolerations"]}),
        }
    }

    /// Whether it selects a node of this name with these labels.
    pub fn selects(&self, name: &str, labels: &Map) -> bool {
        let holds = |term: &Term| {
            *term != Term::default()
                && term
                    .match_expressions
                    .iter()
                    .all(|part| part.holds(labels.get(&part.key).map(String::as_str)))
                && term
                    .match_fields
                    .iter()
                    .all(|part| part.holds((part.key == "metadata.name").then_some(name)))
        };
        self.node_selector
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .terms
                .as_ref()
                .is_none_or(|terms| terms.iter().any(holds))
    }
}

/// Why the DaemonSet can never open this gate on this node. `placement` is `None` if it does not exist.
pub fn gate_problem(
    name: &DaemonSetName,
    placement: Option<&Placement>,
    node: &Node,
    gate: &Taint,
) -> Option<String> {
    let problem = match placement {
        None => "does not exist".to_owned(),
        Some(placement) if !placement.selects(&node.name, &node.labels) => {
            "is not meant for this node".to_owned()
        }
        Some(placement) if !eviction::tolerates(&placement.tolerations, gate) => {
            format!("does not tolerate {gate}")
        }
        Some(_) => return None,
    };
    Some(format!("the DaemonSet {name} {problem}"))
}

/// The DaemonSet that controls a pod, if one does.
pub fn owner_of(pod: &Value) -> Option<DaemonSetName> {
    let metadata = &pod["metadata"];
    let mut owners = metadata["ownerReferences"].as_array()?.iter();
    let owner = owners.find(|owner| owner["controller"] == true && owner["kind"] == "DaemonSet")?;
    Some(DaemonSetName {
        namespace: metadata["namespace"].as_str()?.to_owned(),
        name: owner["name"].as_str()?.to_owned(),
    })
}

/// The selector of a DaemonSet's pods, from its `spec.selector`.
pub fn pod_selector(selector: &Value) -> Option<Selector> {
    let term = Term::deserialize(selector).ok()?;
    let labels = term
        .match_labels
        .into_iter()
        .map(|(key, value)| Requirement::new(&key, Test::In(vec![value])).ok());
    let expressions = term
        .match_expressions
        .iter()
        .map(|part| Requirement::new(&part.key, part.test()?).ok());
    labels
        .chain(expressions)
        .collect::<Option<_>>()
        .map(Selector)
}

/// Deserialises from a Pod, keeping what a gate reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: PodMetadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodMetadata {
    deletion_timestamp: Option<String>,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    conditions: Vec<crate::model::node::Condition>,
}

impl Pod {
    /// The name of its node; empty until it has one.
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// Whether the DaemonSet of this name controls it, and it is Ready and not on its way out.
    pub fn is_ready_pod_of(&self, daemon_set: &str) -> bool {
        let controls = |owner: &Owner| {
            owner.controller && owner.kind == "DaemonSet" && owner.name == daemon_set
        };
        self.metadata.owner_references.iter().any(controls)
            && self.metadata.deletion_timestamp.is_none()
            && self
                .status
                .conditions
                .iter()
                .any(|found| &*found.kind == "Ready" && &*found.status == "True")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_node_selector_and_one_affinity_term_must_both_hold() {
        let placement = Placement::of(&json!({
            "nodeSelector": {"os": "linux"},
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
                {},
                {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]},
                {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["special"]}]},
            ]}}},
        }));
        let selects =
            |name, labels: Value| placement.selects(name, &Map::deserialize(labels).unwrap());
        assert!(
            selects("a", json!({"os": "linux", "gpu": ""}))
                && selects("special", json!({"os": "linux"}))
        );
        assert!(!selects("a", json!({"os": "linux"})) && !selects("special", json!({"gpu": ""})));
    }
}
