//! What a pod says about being moved.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// The label by which a ReplicaSet knows its pods.
pub const HASH_LABEL: &str = "pod-template-hash";
/// That label's value on a pod that has been taken out of its ReplicaSet for a surge.
pub const SURGE_HASH: &str = "nodestamp-surge";
pub const SURGE_ANNOTATION: &str = "nodestamp.io/surge";

/// The pods of one ReplicaSet share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mobility {
    /// Set if that is its only owner.
    pub replica_set: Option<ReplicaSet>,
    /// Set while its replacement starts beside it.
    pub surge: Option<Box<Surge>>,
    /// It ends by itself, and what it has done is lost if it is evicted first.
    pub runs_to_completion: bool,
    /// For how long after its start an autoscaler's mark keeps it from being disrupted.
    pub protected_for: Option<SignedDuration>,
    /// Its `emptyDir` volumes on disk, but for those that it says may go.
    pub local_data: Vec<String>,
    /// It has a system-critical priority class.
    pub is_critical: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReplicaSet {
    pub name: String,
    pub uid: String,
}

/// What [`SURGE_ANNOTATION`] holds: all that it takes for anyone to finish the surge, or to undo it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Surge {
    pub hash: String,
    pub replica_set: ReplicaSet,
    /// How many available pods the Deployment had when it began.
    pub available: usize,
    /// The server, or the command that began it.
    pub by: String,
}

/// The annotations that bear on a move.
#[derive(Default, Deserialize)]
pub(super) struct Marks {
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<serde::de::IgnoredAny>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    disposable_volumes: Option<String>,
    #[serde(rename = "nodestamp.io/surge")]
    surge: Option<String>,
}

impl Marks {
    /// `spec` is what the pod's spec and owner say without these marks.
    pub fn applied_to(&self, spec: Mobility) -> Mobility {
        let safe_to_evict = self.safe_to_evict.as_deref();
        let is_disposable = |volume: &String| {
            let listed = self.disposable_volumes.as_deref().unwrap_or_default();
            safe_to_evict == Some("true") || listed.split(',').any(|name| name.trim() == volume)
        };
        let mut local_data = spec.local_data;
        local_data.retain(|volume| !is_disposable(volume));
        Mobility {
            surge: (self.surge.as_deref()).and_then(|text| serde_json::from_str(text).ok()),
            runs_to_completion: spec.runs_to_completion || safe_to_evict == Some("on-completion"),
            protected_for: match (safe_to_evict, self.do_not_disrupt.as_deref()) {
                (Some("false"), _) => Some(SignedDuration::MAX),
                (_, None | Some("false")) => None,
                // What is no duration is taken at its word, as `true` is.
                (_, Some(text)) => Some(text.parse().unwrap_or(SignedDuration::MAX)),
            },
            local_data,
            ..spec
        }
    }
}

impl Mobility {
    /// Until when a pod that started then is not to be disrupted. `Timestamp::MAX` is for ever.
    pub(super) fn protected_until(&self, started: Option<Timestamp>) -> Option<Timestamp> {
        let duration = self.protected_for?;
        let end = started.and_then(|at| at.checked_add(duration).ok());
        Some(end.unwrap_or(Timestamp::MAX))
    }
}
