//! From the policy as it is written to checked rules.

use std::{collections::BTreeSet, str::FromStr};

use super::{
    Allow, Edits, Match, Mode, NodeRule, Policy, Protect, Rollout, SecretRule,
    index::Index,
    order::{Names, Order},
    rule::{Keys, Present},
    syntax::{self, At, TextOr},
};
use crate::{
    duration,
    gate::{DaemonSetName, Gate, Until},
    invalid::{Invalid, suggest},
    key,
    object::MAX_ANNOTATION_BYTES,
    pattern::{Glob, KeyPattern, TaintPattern},
    selector::{Operator, Requirement, Selector, Test},
    taint::{self, Effect, Taint},
    template::Template,
    yaml,
};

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
        let clean = crate::text::decode(text.as_bytes())?;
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
        let (mut names, mut node_order, mut secret_order) =
            (Names::default(), Order::default(), Order::default());
        let nodes = each(&written.nodes, |rule| {
            names.claim(&rule.name)?;
            node_rule(rule, mode, &mut node_order)
        })?;
        let secrets = each(&written.secrets, |rule| {
            names.claim(&rule.name)?;
            secret_rule(rule, mode, &mut secret_order)
        })?;
        Ok(Self {
            mode,
            paused: false,
            rollout: rollout(written.rollout.as_ref())?,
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
        1 => Ok(()),
        _ => Err(Invalid::new(format!("unknown policy version {version}"))
            .hint("use `version: 1`, or a newer nodestamp")),
    })
}

fn each<'a, T, U>(
    items: &'a Option<Vec<T>>,
    check: impl FnMut(&'a T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    items.iter().flatten().map(check).collect()
}

fn parse<T: FromStr<Err = Invalid>>(text: &At<String>) -> Result<T, Invalid> {
    text.then(|text| text.parse())
}

fn rollout(written: Option<&syntax::Rollout>) -> Result<Rollout, Invalid> {
    let mut rollout = Rollout::default();
    if let Some(max_nodes) = written.and_then(|written| written.max_nodes.as_ref()) {
        rollout.max_nodes = max_nodes.then(|text| text.0.parse())?;
    }
    if let Some(interval) = written.and_then(|written| written.eviction_interval.as_ref()) {
        rollout.eviction_interval = interval.then(|text| duration::parse(&text.0))?;
    }
    Ok(rollout)
}

fn node_rule(
    written: &syntax::NodeRule,
    mode: Mode,
    order: &mut Order,
) -> Result<NodeRule, Invalid> {
    let mut rule = NodeRule {
        name: written.name.value.clone(),
        mode: written.mode.unwrap_or(mode),
        gate: written.gate.as_ref().map(gate).transpose()?,
        matches: matching(&written.matches, |part| {
            Ok(Match {
                selector: selector(&part.selector)?,
                names: globs(&part.names)?,
                ..Match::default()
            })
        })?,
        present: Vec::new(),
        absent: Keys::default(),
        adopt: written.adopt.unwrap_or_default(),
        protect: written
            .protect
            .as_ref()
            .map(|protect| protect.then(node_protect))
            .transpose()?,
        acknowledged: written.acknowledge.clone().unwrap_or_default(),
    };
    if let Some(taints) = &written.taints {
        node_taints(taints, &mut rule)?;
    }
    if let Some(labels) = &written.labels {
        for (key, value) in labels.present.iter().flat_map(|entries| &entries.0) {
            let (key, value) = (
                key.then(|key| Template::key(key))?,
                value.then(|value| Template::value(&value.0))?,
            );
            rule.present.push(Present {
                key,
                value,
                effect: None,
            });
        }
        rule.absent.labels = absent_keys(labels)?;
    }
    order.check(&rule.name, rule.reads(), written.labels.as_ref())?;
    Ok(rule)
}

fn node_taints(written: &syntax::Taints, rule: &mut NodeRule) -> Result<(), Invalid> {
    let mut named: BTreeSet<_> = rule
        .gate
        .iter()
        .map(|gate| (gate.taint.key.clone(), gate.taint.effect))
        .collect();
    for taint in written.present.iter().flatten() {
        rule.present.push(taint.then(|taint| {
            let (key, value, effect) = whole_taint(taint)?;
            if !named.insert((key.to_owned(), effect)) {
                return Err(named_twice(key));
            }
            Ok(Present {
                key: key.parse()?,
                value: Template::value(value)?,
                effect: Some(effect),
            })
        })?);
    }
    rule.absent.taints = each(&written.absent, |taint| {
        let pattern = taint.then(taint_pattern)?;
        let clashes = |key: &&str| {
            Effect::ALL.iter().any(|effect| {
                pattern.covers(key, *effect) && named.contains(&((*key).to_owned(), *effect))
            })
        };
        match pattern.key.literal().filter(clashes) {
            Some(key) => Err(named_twice(key).at(taint.place)),
            None => Ok(pattern),
        }
    })?;
    Ok(())
}

fn named_twice(key: &str) -> Invalid {
    Invalid::new(format!("this rule names {key:?} twice")).hint("keep one")
}

fn absent_keys(written: &syntax::Labels) -> Result<Vec<KeyPattern>, Invalid> {
    let present: BTreeSet<_> = written
        .present
        .iter()
        .flat_map(|entries| &entries.0)
        .map(|(key, _)| &key.value)
        .collect();
    each(&written.absent, |key| {
        if present.contains(&key.value) {
            Err(named_twice(&key.value).at(key.place))
        } else {
            parse(key)
        }
    })
}

fn taint_parts(written: &TextOr<syntax::Taint>) -> Result<(&str, &str, Option<Effect>), Invalid> {
    let (key, value, effect) = match written {
        TextOr::Text(text) => taint::split(text)?,
        TextOr::Map(taint) => (
            taint.key.as_str(),
            taint.value.as_ref().map_or("", |value| &value.0),
            taint.effect.as_deref().map(str::parse).transpose()?,
        ),
    };
    if key::is_lifecycle_taint(key) {
        return Err(
            Invalid::new(format!("the taint {key:?} belongs to another controller"))
                .hint("use a key in a domain of your own"),
        );
    }
    Ok((key, value, effect))
}

fn whole_taint(written: &TextOr<syntax::Taint>) -> Result<(&str, &str, Effect), Invalid> {
    let (key, value, effect) = taint_parts(written)?;
    key::check(key)?;
    Ok((
        key,
        value,
        effect.ok_or_else(|| taint::missing_effect(key))?,
    ))
}

fn taint_pattern(written: &TextOr<syntax::Taint>) -> Result<TaintPattern, Invalid> {
    let (key, value, effect) = taint_parts(written)?;
    key::check_value(value)?;
    Ok(TaintPattern {
        key: key.parse()?,
        effect,
    })
}

fn gate(written: &syntax::Gate) -> Result<Gate, Invalid> {
    let taint = written.taint.then(|taint| match whole_taint(taint)? {
        (_, _, Effect::NoExecute) => {
            Err(Invalid::new("a gate may not be NoExecute").hint("use NoSchedule"))
        }
        (key, value, effect) => Taint::new(key, value, effect),
    })?;
    let until = written.until.then(|all| match all.as_slice() {
        [] => {
            Err(Invalid::new("the gate waits for nothing").hint("add a daemonSet or a condition"))
        }
        all => all.iter().map(|one| one.then(until)).collect(),
    })?;
    Ok(Gate {
        taint,
        until,
        repeat: written.repeat.unwrap_or_default(),
    })
}

fn until(written: &syntax::Until) -> Result<Until, Invalid> {
    match (&written.daemon_set, &written.condition) {
        (Some(name), None) => name.then(|text| match text.split_once('/') {
            Some((namespace, name)) if key::is_subdomain(namespace) && key::is_subdomain(name) => {
                Ok(Until::DaemonSet(DaemonSetName {
                    namespace: namespace.to_owned(),
                    name: name.to_owned(),
                }))
            }
            _ => {
                Err(Invalid::new(format!("invalid daemonSet {text:?}"))
                    .hint("write NAMESPACE/NAME"))
            }
        }),
        (None, Some(condition)) => condition.then(|text| {
            const STATUSES: [&str; 3] = ["True", "False", "Unknown"];
            let (kind, status) = text.split_once('=').unwrap_or((text, "True"));
            if key::check_annotation(kind).is_err() {
                return Err(Invalid::new(format!("invalid condition type {kind:?}"))
                    .hint("write TYPE=STATUS, as in Ready=True"));
            }
            if !STATUSES.contains(&status) {
                return Err(Invalid::new(format!("unknown status {status:?}"))
                    .hint(suggest(status, &STATUSES)));
            }
            Ok(Until::Condition {
                kind: kind.to_owned(),
                status: status.to_owned(),
            })
        }),
        _ => Err(
            Invalid::new("an entry of `until` has one daemonSet or one condition")
                .hint("give each its own entry"),
        ),
    }
}

fn node_protect(written: &syntax::NodeProtect) -> Result<Protect, Invalid> {
    let keys = Keys {
        labels: each(&written.labels, parse)?,
        taints: each(&written.taints, |taint| taint.then(taint_pattern))?,
    };
    if keys == Keys::default() {
        return Err(Invalid::new("this protects nothing").hint("list labels or taints"));
    }
    Ok(Protect {
        keys,
        allow: allow(written.allow.as_ref())?,
    })
}

fn allow(written: Option<&syntax::Allow>) -> Result<Allow, Invalid> {
    let Some(written) = written else {
        return Ok(Allow::default());
    };
    Ok(Allow {
        users: each(&written.users, parse)?,
        groups: each(&written.groups, parse)?,
    })
}

fn secret_rule(
    written: &syntax::SecretRule,
    mode: Mode,
    order: &mut Order,
) -> Result<SecretRule, Invalid> {
    let matches = matching(&written.matches, |part| {
        Ok(Match {
            selector: selector(&part.selector)?,
            names: globs(&part.names)?,
            namespaces: globs(&part.namespaces)?,
            types: globs(&part.types)?,
        })
    })?;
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

fn matching<T>(
    written: &Option<At<T>>,
    check: impl FnOnce(&T) -> Result<Match, Invalid>,
) -> Result<Match, Invalid> {
    let Some(written) = written else {
        return Ok(Match::default());
    };
    match written.then(check)? {
        empty if empty == Match::default() => Err(Invalid::new("`match` is empty")
            .hint("leave it out to match everything")
            .at(written.place)),
        matches => Ok(matches),
    }
}

fn globs(written: &Option<At<syntax::Texts>>) -> Result<Vec<Glob>, Invalid> {
    let Some(written) = written else {
        return Ok(Vec::new());
    };
    written.then(|texts| match texts.as_slice() {
        [] => Err(Invalid::new("the list is empty").hint("leave it out to match everything")),
        texts => texts.iter().map(parse).collect(),
    })
}

fn selector(written: &Option<At<TextOr<syntax::Selector>>>) -> Result<Selector, Invalid> {
    let Some(written) = written else {
        return Ok(Selector::default());
    };
    written.then(|written| match written {
        TextOr::Text(text) => text.parse(),
        TextOr::Map(map) => {
            let labels = map.match_labels.iter().flat_map(|entries| &entries.0);
            let labels = labels.map(|(key, value)| {
                key.then(|key| Requirement::new(key, Test::In(vec![value.value.0.clone()])))
            });
            let expressions = map.match_expressions.iter().flatten().map(|expression| {
                let values = expression
                    .values
                    .iter()
                    .flatten()
                    .map(|value| value.0.clone())
                    .collect();
                expression
                    .key
                    .then(|key| Requirement::new(key, test(expression.operator, values)?))
            });
            let parts: Vec<_> = labels.chain(expressions).collect::<Result<_, _>>()?;
            if parts.is_empty() {
                "".parse()
            } else {
                Ok(Selector(parts))
            }
        }
    })
}

fn test(operator: Operator, values: Vec<String>) -> Result<Test, Invalid> {
    Test::from_expression(operator, values).ok_or_else(|| {
        Invalid::new("these values do not fit the operator")
            .hint("In and NotIn take one or more, Gt and Lt one whole number, Exists and DoesNotExist none")
    })
}
