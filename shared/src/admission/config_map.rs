//! Validating admission for the policy's own ConfigMap.

use super::{Context, Decision};
use crate::{
    Map,
    model::object::Object,
    policy::{self, CONFIG_MAP_KEY, PAUSED_ANNOTATION, Policy},
};

/// A small part of the webhook's deadline. Reviews of policies queue, and one that the API server
/// gives up on is admitted unchecked.
const MAX_COMPARISONS: usize = 2_000_000;

pub fn validate(context: &Context, old: Option<&Object>, new: &Object, decision: &mut Decision) {
    let name = new.metadata.name();
    if context.config_map != Some((new.metadata.namespace.as_deref().unwrap_or_default(), &name)) {
        return;
    }
    let text = new.data.get(CONFIG_MAP_KEY);
    // Pausing must work while the stored policy is invalid, and after its ConfigMap was deleted.
    let leaves_policy_alone = match old {
        Some(old) => old.data.iter().eq(new.data.iter()),
        None => {
            text.is_none() && policy::is_paused(new.metadata.annotations.get(PAUSED_ANNOTATION))
        }
    };
    if leaves_policy_alone {
        return;
    }
    let entries = new.data.iter();
    let data: Map = entries
        .map(|(key, text)| (key.into(), text.into()))
        .collect();
    match Policy::from_config_map(&data) {
        None => decision
            .denials
            .push(format!("the ConfigMap has no key {CONFIG_MAP_KEY}")),
        Some(Err(error)) => decision
            .denials
            .push(format!("{CONFIG_MAP_KEY}: {}", error.one_line())),
        Some(Ok(policy)) => {
            let search = policy.lints_within(MAX_COMPARISONS);
            if search.stopped_short {
                decision.warn("the policy is valid, but too large to look for every warning here; run `nodestamp policy check`");
            }
            search
                .found
                .into_iter()
                .for_each(|lint| decision.warn(lint));
        }
    }
}
