//! One pod's deletion, as a preview lists it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    budget::{self, Budget},
    displacement::{Displaced, Fate},
    labels::Labels,
    placement::Placement,
    pod::Pod,
};
use crate::model::taint::Taint;

/// Whether the `tolerations` of this pod spec let it be scheduled beside `taint`.
pub fn tolerates(pod_spec: &Value, taint: &Taint) -> bool {
    Placement::of(pod_spec).tolerates(taint)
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
    /// An earlier taint has started its timer, so `after_seconds` is the most that is left.
    #[serde(rename = "timerRuns", skip_serializing_if = "std::ops::Not::not")]
    timer_runs: bool,
    /// A drain asks for it, within its budgets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    drained: bool,
    #[serde(skip)]
    labels: Labels,
    /// Only a ready pod counts against a budget.
    #[serde(skip)]
    ready: bool,
}

impl Eviction {
    /// The eviction of `pod`, if adding these `NoExecute` taints to its node causes one.
    pub fn by_taints(pod: &Value, taints: &[Taint]) -> Option<Self> {
        let pod = Pod::deserialize(pod).ok().filter(Pod::can_be_displaced)?;
        let (_, seconds) = pod.placement.shortest_stay(taints)?;
        Some(Self::new(&pod, seconds))
    }

    /// The eviction of a DaemonSet's pod from a node that the DaemonSet stops selecting.
    pub fn by_deselection(pod: &Value) -> Option<Self> {
        let pod = Pod::deserialize(pod).ok().filter(Pod::can_be_displaced)?;
        Some(Self::deselection(&pod))
    }

    /// The eviction of `pod`, for whatever cause.
    pub fn of(pod: &Value, after_seconds: u64) -> Self {
        Self::new(&Pod::deserialize(pod).unwrap_or_default(), after_seconds)
    }

    /// The deletion of a displaced pod, if the change itself deletes it.
    pub fn of_displaced(displaced: &Displaced) -> Option<Self> {
        match displaced.fate {
            Fate::Evicted {
                after_seconds,
                timer_runs,
            } => Some(Self {
                timer_runs,
                ..Self::new(displaced.pod, after_seconds)
            }),
            Fate::Deselected => Some(Self::deselection(displaced.pod)),
            Fate::FailsOnRestart | Fate::RunsOn => None,
        }
    }

    pub(super) fn by_drain(pod: &Pod) -> Self {
        Self {
            drained: true,
            ..Self::new(pod, 0)
        }
    }

    fn deselection(pod: &Pod) -> Self {
        Self {
            recreated: false,
            deselected: true,
            ..Self::new(pod, 0)
        }
    }

    pub(super) fn new(pod: &Pod, after_seconds: u64) -> Self {
        Self {
            namespace: pod.namespace().to_owned(),
            name: pod.name.to_string(),
            after_seconds,
            recreated: pod.is_recreated(),
            deselected: false,
            budgets: Vec::new(),
            timer_runs: false,
            drained: false,
            labels: pod.labels.clone(),
            ready: pod.ready,
        }
    }
}

/// `pod shop/web-1 after 300s; breaks the budget web`.
impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}/{} ", self.namespace, self.name)?;
        match self.after_seconds {
            _ if self.drained => f.write_str("by the drain")?,
            0 => f.write_str("at once")?,
            seconds if self.timer_runs => write!(f, "within {seconds}s; its timer already runs")?,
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
    let budgets = budgets.iter().flat_map(Budget::deserialize);
    let evictions = evictions.iter_mut().map(|eviction| &mut **eviction);
    mark(evictions, &budgets.collect::<Vec<_>>());
}

pub(super) fn mark<'a>(evictions: impl Iterator<Item = &'a mut Eviction>, budgets: &[Budget]) {
    budget::for_each_broken(
        budgets,
        evictions,
        |pod| pod.ready.then_some((&pod.namespace, &pod.labels)),
        |pod, budget| pod.budgets.push(budget.name.clone()),
    );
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
