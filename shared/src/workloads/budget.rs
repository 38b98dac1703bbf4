//! What is kept of a PodDisruptionBudget.

use serde::Deserialize;

use super::{labels::Labels, pod::Pod, template::Named, terms::LabelSelector};
use crate::model::object::or_default;

/// Deserialises from a PodDisruptionBudget.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "RawBudget")]
#[non_exhaustive]
pub struct Budget {
    pub namespace: String,
    pub name: String,
    /// How many ready pods it lets go just now.
    pub allowed: usize,
    /// It would let none go even if all of its pods were ready.
    pub never_allows: bool,
    selector: Option<LabelSelector>,
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace() && self.selects(&pod.labels)
    }

    /// A budget without a selector covers no pod, and one with an empty selector covers all.
    pub(super) fn selects(&self, labels: &Labels) -> bool {
        (self.selector.as_ref()).is_some_and(|selector| selector.matches(labels))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawBudget {
    metadata: Named,
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Spec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i64,
    desired_healthy: i64,
    expected_pods: i64,
}

impl From<RawBudget> for Budget {
    fn from(raw: RawBudget) -> Self {
        let status = raw.status;
        Self {
            namespace: raw.metadata.namespace,
            name: raw.metadata.name,
            allowed: status.disruptions_allowed.try_into().unwrap_or(0),
            never_allows: status.expected_pods > 0
                && status.desired_healthy >= status.expected_pods,
            selector: raw.spec.selector,
        }
    }
}
