//! From the policy as it is written to checked rules.

mod node;
mod parts;
mod rollout;
mod secret;

use self::{
    node::node_rule,
    parts::{each, parse},
    rollout::rollout,
    secret::secret_rule,
};
use super::{
    Policy, Rollout, Standing,
    index::Index,
    order::{Names, Order},
    syntax::{self, At},
};
use crate::input::{invalid::Invalid, yaml};

/// The most that a ConfigMap can hold.
pub const MAX_POLICY_BYTES: usize = 1 << 20;

#[derive(serde::Deserialize)]
struct Head {
    version: At<u64>,
}

impl Policy {
    /// Loads a bare policy. Errors give line and column.
    pub fn load(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_POLICY_BYTES {
            return Err(Invalid::new(format!(
                "the policy has {} bytes; the limit is {MAX_POLICY_BYTES}",
                text.len()
            ))
            .hint("use selectors and ${KEY} to say the same in fewer rules"));
        }
        let clean = crate::input::text::decode(text.as_bytes())?;
        let written: syntax::Policy = yaml::document(&clean, "policy").or_else(|error| {
            // A later version's new fields are better reported as that version.
            if let Ok(Head { version }) = yaml::document(&clean, "policy") {
                check_version(&version)?;
            }
            let hint = error
                .hint
                .clone()
                .unwrap_or_else(|| "`version: 1` alone is the policy with no rules".to_owned());
            Err(error.hint(hint))
        })?;
        check_version(&written.version)?;

        let mode = written.mode.unwrap_or_default();
        let rollout = rollout(
            written.rollout.as_ref(),
            Rollout::of_version(written.version.value),
        )?;
        let system_keys = each(&written.system_keys, parse)?.into();
        let (mut names, mut node_order, mut secret_order) =
            (Names::default(), Order::default(), Order::default());
        let nodes = each(&written.nodes, |rule| {
            names.claim(&rule.name)?;
            Ok(node_rule(rule, mode, &rollout, &mut node_order)?.sparing(&system_keys))
        })?;
        let secrets = each(&written.secrets, |rule| {
            names.claim(&rule.name)?;
            Ok(secret_rule(rule, mode, &mut secret_order)?.sparing(&system_keys))
        })?;
        Ok(Self {
            mode,
            paused: false,
            version: written.version.value,
            rollout,
            standing: Standing::default(),
            system_keys,
            index: Index::new(&nodes, &secrets),
            nodes,
            secrets,
            places: names.into_places(),
            node_reads: node_order.into_reads(),
            secret_reads: secret_order.into_reads(),
            text: clean,
        })
    }
}

fn check_version(version: &At<u64>) -> Result<(), Invalid> {
    version.then(|version| match version {
        1 | 2 => Ok(()),
        _ => Err(Invalid::new(format!("unknown policy version {version}"))
            .hint("use `version: 2`, or a newer nodestamp")),
    })
}
