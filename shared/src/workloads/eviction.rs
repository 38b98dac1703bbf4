//! Which pods a `NoExecute` taint evicts, and which disruption budgets that breaks.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Map,
    model::{taint::Taint, untyped},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
    toleration_seconds: Option<i64>,
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect.as_str())
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "Exists" => true,
                "" | "Equal" => self.value == taint.value,
                // An operator of a later Kubernetes: name the pod rather than miss it.
                _ => false,
            }
    }
}

/// Whether the `tolerations` of this pod spec let it be scheduled beside `taint`.
pub fn tolerates(pod_spec: &Value, taint: &Taint) -> bool {
    let tolerations = tolerations_of(pod_spec);
    tolerations.iter().any(|t| t.tolerates(taint))
}

fn tolerations_of(pod_spec: &Value) -> Vec<Toleration> {
    Vec::deserialize(&pod_spec["tolerations"]).unwrap_or_default()
}

/// A pod that would be deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: String,
    pub name: String,
    /// 0 is at once.
    pub after_seconds: u64,
    /// Whether a controller will make a new pod.
    pub recreated: bool,
    /// Its DaemonSet deletes it, because the node's labels no longer fit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deselected: bool,
    /// The budgets in its namespace that cover it and would be broken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<String>,
    #[serde(skip)]
    labels: Map,
    /// Only a ready pod counts against a budget.
    #[serde(skip)]
    ready: bool,
}

impl Eviction {
    /// The eviction of `pod`, if adding these `NoExecute` taints to its node causes one.
    pub fn by_taints(pod: &Value, taints: &[Taint]) -> Option<Self> {
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            return None;
        }
        let tolerations = tolerations_of(&pod["spec"]);
        // Kubernetes takes the first toleration that matches, not the most generous.
        let stay = |taint: &Taint| match tolerations.iter().find(|t| t.tolerates(taint)) {
            Some(toleration) => toleration.toleration_seconds,
            None => Some(0),
        };
        let seconds = taints.iter().filter_map(stay).min()?;
        Some(Self::of(pod, seconds.try_into().unwrap_or(0)))
    }

    /// The eviction of a DaemonSet's pod from a node that the DaemonSet stops selecting.
    pub fn by_deselection(pod: &Value) -> Option<Self> {
        pod["metadata"]["deletionTimestamp"]
            .is_null()
            .then(|| Self {
                recreated: false,
                deselected: true,
                ..Self::of(pod, 0)
            })
    }

    /// The eviction of `pod`, for whatever cause.
    pub fn of(pod: &Value, after_seconds: u64) -> Self {
        let metadata = &pod["metadata"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            after_seconds,
            recreated: items(&metadata["ownerReferences"]).any(|owner| owner["controller"] == true),
            deselected: false,
            budgets: Vec::new(),
            labels: untyped::labels_of(pod),
            ready: items(&pod["status"]["conditions"])
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
        }
    }
}

/// `pod shop/web-1 after 300s; breaks the budget web`.
impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}/{} ", self.namespace, self.name)?;
        match self.after_seconds {
            0 => f.write_str("at once")?,
            seconds => write!(f, "after {seconds}s")?,
        }
        if self.deselected {
            f.write_str("; its DaemonSet no longer selects the node")?;
        } else if !self.recreated {
            f.write_str("; no controller will re-create it")?;
        }
        if !self.budgets.is_empty() {
            write!(f, "; breaks the budget {}", self.budgets.join(", "))?;
        }
        Ok(())
    }
}

/// Notes on each eviction the PodDisruptionBudgets that all of them together would break.
pub fn mark_broken_budgets(evictions: &mut [&mut Eviction], budgets: &[Value]) {
    for budget in budgets {
        let metadata = &budget["metadata"];
        let covered: Vec<_> = evictions
            .iter_mut()
            .filter(|pod| pod.ready && metadata["namespace"] == pod.namespace)
            .filter(|pod| selects(&budget["spec"]["selector"], &pod.labels))
            .collect();
        let allowed = budget["status"]["disruptionsAllowed"].as_u64();
        if covered.len() as u64 > allowed.unwrap_or(0) {
            for pod in covered {
                pod.budgets
                    .extend(metadata["name"].as_str().map(str::to_owned));
            }
        }
    }
}

/// A budget without a selector covers no pod, and one with an empty selector covers all.
fn selects(selector: &Value, labels: &Map) -> bool {
    let holds = |expression: &Value| {
        let value = labels.get(expression["key"].as_str().unwrap_or_default());
        let listed = value.is_some_and(|value| items(&expression["values"]).any(|v| v == value));
        match expression["operator"].as_str() {
            Some("In") => listed,
            Some("NotIn") => !listed,
            Some("Exists") => value.is_some(),
            _ => value.is_none(),
        }
    };
    selector.is_object()
        && items(&selector["matchExpressions"]).all(holds)
        && untyped::map_of(&selector["matchLabels"])
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_shortest_stay_among_the_first_matching_tolerations_counts() {
        let taints = [
            "a=1:NoExecute".parse().unwrap(),
            "b:NoExecute".parse().unwrap(),
        ];
        let all = json!({"operator": "Exists"});
        let a_for = |seconds: i64| json!({"key": "a", "value": "1", "tolerationSeconds": seconds});
        for (tolerations, expected) in [
            (json!(null), Some(0)),
            (json!([all]), None),
            (json!([a_for(60)]), Some(0)),
            (json!([a_for(60), all]), Some(60)),
            (json!([all, a_for(60)]), None),
            (json!([a_for(-5), all]), Some(0)),
            (
                json!([{"operator": "Exists", "effect": "NoSchedule"}]),
                Some(0),
            ),
        ] {
            let pod = json!({"spec": {"tolerations": tolerations}});
            let eviction = Eviction::by_taints(&pod, &taints);
            assert_eq!(eviction.map(|e| e.after_seconds), expected, "{tolerations}");
        }
    }

    #[test]
    fn a_budget_breaks_when_it_loses_more_ready_pods_than_it_allows() {
        let pod = |ready: &str| {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            let metadata = json!({"namespace": "shop", "labels": {"app": "web"}});
            Eviction::of(&json!({"metadata": metadata, "status": status}), 0)
        };
        let budget = |name: &str, namespace: &str, selector: Value, allowed: u32| {
            json!({
                "metadata": {"name": name, "namespace": namespace},
                "spec": {"selector": selector},
                "status": {"disruptionsAllowed": allowed},
            })
        };
        let not_web = json!([{"key": "app", "operator": "NotIn", "values": ["web"]}]);
        let budgets = [
            budget("tight", "shop", json!({"matchLabels": {"app": "web"}}), 1),
            budget("roomy", "shop", json!({}), 2),
            budget("everything", "shop", json!({}), 0),
            budget("nothing", "shop", json!(null), 0),
            budget("others", "shop", json!({"matchExpressions": not_web}), 0),
            budget("elsewhere", "bank", json!({}), 0),
        ];
        let mut pods = [pod("True"), pod("True"), pod("False")];
        mark_broken_budgets(&mut pods.each_mut(), &budgets);
        assert_eq!(pods[0].budgets, ["tight", "everything"]);
        assert!(pods[2].budgets.is_empty());
    }
}
