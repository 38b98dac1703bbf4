//! A Secret rule.

use super::{
    matching::secret_match,
    parts::{absent_keys, allow},
};
use crate::{
    input::invalid::Invalid,
    model::{key, object::MAX_ANNOTATION_BYTES},
    policy::{Edits, Mode, SecretRule, order::Order, syntax},
};

pub fn secret_rule(
    written: &syntax::SecretRule,
    mode: Mode,
    order: &mut Order,
) -> Result<SecretRule, Invalid> {
    let matches = secret_match(&written.matches)?;
    order.check(
        &written.name.value,
        matches.reads(),
        written.labels.as_ref(),
    )?;
    let protect = written.protect.as_ref().map(|protect| &protect.value);
    let protects = |what: fn(&syntax::SecretProtect) -> Option<bool>| {
        protect.and_then(what).unwrap_or_default()
    };
    if let Some(protect) = written
        .protect
        .as_ref()
        .filter(|p| p.value.data.is_none() && p.value.delete.is_none())
    {
        return Err(Invalid::new("this protects nothing")
            .hint("set data or delete")
            .at(protect.place));
    }
    Ok(SecretRule {
        name: written.name.value.clone(),
        mode: written.mode.unwrap_or(mode),
        matches,
        labels: edits(written.labels.as_ref(), key::check, key::check_value)?,
        annotations: edits(
            written.annotations.as_ref(),
            key::check_annotation,
            |value| {
                if value.len() < MAX_ANNOTATION_BYTES {
                    return Ok(());
                }
                Err(Invalid::new("the annotation is too long")
                    .hint("an object's annotations hold 256 KiB in all"))
            },
        )?,
        redact_last_applied: written.redact_last_applied.unwrap_or_default(),
        trailing_newline: written.trailing_newline.unwrap_or_default(),
        invalid_tls: written.invalid_tls.unwrap_or_default(),
        protect_data: protects(|protect| protect.data),
        protect_delete: protects(|protect| protect.delete),
        allow: allow(protect.and_then(|protect| protect.allow.as_ref()))?,
        acknowledged: written.acknowledge.clone().unwrap_or_default(),
    })
}

type Check = fn(&str) -> Result<(), Invalid>;

fn edits(
    written: Option<&syntax::Labels>,
    check_key: Check,
    check_value: Check,
) -> Result<Edits, Invalid> {
    let Some(written) = written else {
        return Ok(Edits::default());
    };
    let mut edits = Edits {
        absent: absent_keys(written)?,
        ..Edits::default()
    };
    for (key, value) in written.present.iter().flat_map(|entries| &entries.0) {
        key.then(|key| check_key(key))?;
        value.then(|value| check_value(&value.0))?;
        edits
            .present
            .insert(key.value.clone(), value.value.0.clone());
    }
    Ok(edits)
}
