//! One pinned write to one node.

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use nodestamp_shared::fleet::{Outcome, Write};

use super::WatchedNode;
use crate::{
    cluster::{MANAGER, call, lease::Term, status_of},
    telemetry::logging::cause,
};

pub async fn send(api: &Api<WatchedNode>, write: Write, term: &Term) -> (Write, Outcome) {
    if !term.holds() {
        return (
            write,
            Outcome::Refused("this replica no longer leads".to_owned()),
        );
    }
    let params = PatchParams {
        field_manager: Some(MANAGER.to_owned()),
        ..PatchParams::default()
    };
    let patch = Patch::<()>::Json(write.plan.pinned(&write.resource_version));
    let outcome = match call(api.patch(&write.node, &params, &patch)).await {
        Ok(stored) => Outcome::Stored(stored.value),
        Err(error) => match status_of(&error) {
            Some(404) => Outcome::Gone,
            // A stale patch gives 422 instead of 409 if one of its operations no longer applies.
            Some(409 | 422) => match call(api.get_opt(&write.node)).await {
                Ok(None) => Outcome::Gone,
                Ok(Some(node)) if node.value.resource_version != write.resource_version => {
                    Outcome::Stale(node.value)
                }
                Ok(Some(_)) => Outcome::Refused(cause(&error)),
                Err(error) => Outcome::Unknown(cause(&error)),
            },
            Some(400..500) => Outcome::Refused(cause(&error)),
            _ => Outcome::Unknown(cause(&error)),
        },
    };
    (write, outcome)
}
