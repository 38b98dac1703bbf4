//! A `rollout`, of the policy or of one rule.

use super::parts::each;
use crate::{
    input::{duration, invalid::Invalid},
    policy::{HOLD_ID_DIGITS, Rollout, syntax},
};

/// What is written, over the settings that would apply without it. Approvals add up.
pub fn rollout(
    written: Option<&syntax::Rollout>,
    mut rollout: Rollout,
) -> Result<Rollout, Invalid> {
    let Some(written) = written else {
        return Ok(rollout);
    };
    if let Some(max_nodes) = &written.max_nodes {
        rollout.max_nodes = max_nodes.then(|text| text.0.parse())?;
    }
    if let Some(interval) = &written.eviction_interval {
        rollout.eviction_interval = interval.then(|text| duration::parse(&text.0))?;
        rollout.paces_drains = true;
    }
    if let Some(evict) = written.evict {
        rollout.evict = evict;
    }
    if let Some(timeout) = &written.drain_timeout {
        rollout.drain_timeout = timeout.then(|text| duration::parse(&text.0))?;
    }
    if let Some(guard) = written.guard {
        rollout.guard = guard;
    }
    if let Some(allow) = &written.allow {
        rollout.allow.clone_from(allow);
    }
    let approved = each(&written.approved, |id| id.then(|id| hold_id(&id.0)))?;
    rollout.approved.extend(approved);
    Ok(rollout)
}

fn hold_id(text: &str) -> Result<String, Invalid> {
    if text.len() == HOLD_ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(text.to_ascii_lowercase());
    }
    Err(
        Invalid::new(format!("{text:?} is not the id of a hold")).hint(format!(
            "use the {HOLD_ID_DIGITS} hexadecimal digits that `nodestamp policy plan` prints"
        )),
    )
}
