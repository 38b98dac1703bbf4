//! Validating admission for the policy's own ConfigMap.

use super::{Context, Decision};
use crate::{
    model::object::Object,
    policy::{self, CONFIG_MAP_KEY, PAUSED_ANNOTATION, Policy},
};

pub fn validate(context: &Context, old: Option<&Object>, new: &Object, decision: &mut Decision) {
    let name = new.metadata.name();
    if context.config_map != Some((new.metadata.namespace.as_deref().unwrap_or_default(), &name)) {
        return;
    }
    let text = new.data.get(CONFIG_MAP_KEY);
    // Pausing must work while the stored policy is invalid, and after its ConfigMap was deleted.
    let leaves_policy_alone = match old {
        Some(old) => old.data.get(CONFIG_MAP_KEY) == text,
        None => {
            text.is_none() && policy::is_paused(new.metadata.annotations.get(PAUSED_ANNOTATION))
        }
    };
    if leaves_policy_alone {
        return;
    }
    match text.map(Policy::load) {
        None => decision
            .denials
            .push(format!("the ConfigMap has no key {CONFIG_MAP_KEY}")),
        Some(Err(error)) => decision
            .denials
            .push(format!("{CONFIG_MAP_KEY}: {}", error.one_line())),
        Some(Ok(policy)) => policy
            .warnings()
            .into_iter()
            .for_each(|warning| decision.warn(warning)),
    }
}
