//! One pinned write to one node.

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use nodestamp_shared::model::{node::Node, plan::Plan};

use super::WatchedNode;
use crate::{
    cluster::{MANAGER, call, lease::Term, status_of},
    telemetry::{logging::cause, metrics::Write},
};

pub struct Job {
    pub node: String,
    pub uid: String,
    /// The version that the plan was made from.
    pub resource_version: String,
    pub plan: Plan,
    pub evicts: bool,
}

pub enum Outcome {
    Stored(Node),
    /// The node had moved on to this.
    Stale(Node),
    Gone,
    /// The API server said no.
    Refused(String),
    /// It may have been applied all the same.
    Unknown(String),
}

impl Outcome {
    pub fn kind(&self) -> Write {
        match self {
            Self::Stored(_) => Write::Written,
            Self::Stale(_) | Self::Gone => Write::Conflict,
            Self::Refused(_) | Self::Unknown(_) => Write::Failed,
        }
    }
}

pub async fn send(api: &Api<WatchedNode>, job: Job, term: &Term) -> (Job, Outcome) {
    if !term.holds() {
        return (
            job,
            Outcome::Refused("this replica no longer leads".to_owned()),
        );
    }
    let params = PatchParams {
        field_manager: Some(MANAGER.to_owned()),
        ..PatchParams::default()
    };
    let patch = Patch::<()>::Json(job.plan.pinned(&job.resource_version));
    let outcome = match call(api.patch(&job.node, &params, &patch)).await {
        Ok(stored) => Outcome::Stored(stored.value),
        Err(error) => match status_of(&error) {
            Some(404) => Outcome::Gone,
            // A stale patch gives 422 instead of 409 if one of its operations no longer applies.
            Some(409 | 422) => match call(api.get_opt(&job.node)).await {
                Ok(None) => Outcome::Gone,
                Ok(Some(node)) if node.value.resource_version != job.resource_version => {
                    Outcome::Stale(node.value)
                }
                Ok(Some(_)) => Outcome::Refused(cause(&error)),
                Err(error) => Outcome::Unknown(cause(&error)),
            },
            Some(400..500) => Outcome::Refused(cause(&error)),
            _ => Outcome::Unknown(cause(&error)),
        },
    };
    (job, outcome)
}
