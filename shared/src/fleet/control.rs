//! What people set by hand, in a ConfigMap that no chart renders and the server only reads.
//!
//! ```yaml
//! data:
//!   paused: "true"
//!   approve.3f9a1c22b7: '{"heldSince":"2027-01-05T02:00:00Z"}'
//!   force.gpu-pool: 2027-01-05T02:10:00Z
//! ```

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ledger::Hold;
use crate::{Map, policy};

/// The ConfigMap, in the server's namespace.
pub const CONFIG_MAP: &str = "nodestamp-control";
pub const PAUSED_KEY: &str = "paused";
const APPROVAL_PREFIX: &str = "approve.";
const FORCE_PREFIX: &str = "force.";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Control {
    pub paused: bool,
    /// By the hold's id.
    approvals: BTreeMap<String, Approval>,
    /// By rule: when someone let its drain evict bare and marked pods.
    pub(super) forces: BTreeMap<String, Timestamp>,
}

/// The same rule can be held again under the same id, so an approval also says which time it means.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Approval {
    held_since: Timestamp,
}

impl Control {
    /// From the ConfigMap's data. An approval that cannot be read approves nothing.
    pub fn read(data: &Map) -> Self {
        let force = |(key, text): (&String, &String)| {
            Some((
                key.strip_prefix(FORCE_PREFIX)?.to_owned(),
                text.parse().ok()?,
            ))
        };
        let approval = |(key, text): (&String, &String)| {
            let id = key.strip_prefix(APPROVAL_PREFIX)?;
            Some((id.to_owned(), serde_json::from_str(text).ok()?))
        };
        Self {
            paused: policy::is_paused(data.get(PAUSED_KEY).map(String::as_str)),
            approvals: data.iter().filter_map(approval).collect(),
            forces: data.iter().filter_map(force).collect(),
        }
    }

    pub fn approves(&self, hold: &Hold) -> bool {
        let approval = self.approvals.get(&hold.id);
        approval.is_some_and(|approval| approval.held_since == hold.since)
    }
}

/// Lets the present drain of this rule evict bare pods, and those marked do-not-disrupt.
pub fn force(data: &mut Map, rule: &str, now: Timestamp) {
    data.insert(format!("{FORCE_PREFIX}{rule}"), now.to_string());
}

/// Enters approvals of the `chosen` holds in the ConfigMap's data, and drops those that are spent
/// because their hold is not among the `standing` ones.
pub fn approve(data: &mut Map, chosen: &[&Hold], standing: &[Hold]) {
    data.retain(|key, _| {
        let id = key.strip_prefix(APPROVAL_PREFIX);
        id.is_none_or(|id| standing.iter().any(|hold| hold.id == id))
    });
    for hold in chosen {
        let approval = Approval {
            held_since: hold.since,
        };
        let text = serde_json::to_string(&approval).expect("an approval has only string keys");
        data.insert(format!("{APPROVAL_PREFIX}{}", hold.id), text);
    }
}
