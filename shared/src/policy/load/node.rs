//! A node rule, with its taints, gate and protection.

use std::collections::BTreeSet;

use super::parts::{absent_keys, allow, each, globs, matching, named_twice, parse, selector};
use super::{rollout::rollout, window::window};
use crate::{
    input::invalid::{Invalid, suggest},
    model::{
        gate::{DaemonSetName, Gate, Until},
        key,
        pattern::TaintPattern,
        slot::SlotKind,
        taint::{self, Effect, Taint},
        template::Template,
    },
    policy::{
        Match, Mode, NodeRule, Protect, Rollout,
        order::Order,
        rule::{Keys, Present},
        syntax::{self, TextOr},
    },
};

pub fn node_rule(
    written: &syntax::NodeRule,
    mode: Mode,
    defaults: &Rollout,
    order: &mut Order,
) -> Result<NodeRule, Invalid> {
    let mut rule = NodeRule {
        name: written.name.value.clone(),
        mode: written.mode.unwrap_or(mode),
        gate: written.gate.as_ref().map(gate).transpose()?,
        rollout: rollout(written.rollout.as_ref(), defaults.clone())?,
        matches: matching(&written.matches, |part| {
            Ok(Match {
                selector: selector(&part.selector)?,
                names: globs(&part.names)?,
                ..Match::default()
            })
        })?,
        active: window(&written.active)?,
        present: Vec::new(),
        absent: Keys::default(),
        adopt: written.adopt.unwrap_or_default(),
        drain: written.drain.unwrap_or_default(),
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
                kind: SlotKind::Label,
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
                kind: SlotKind::Taint(effect),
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

pub fn taint_parts(
    written: &TextOr<syntax::Taint>,
) -> Result<(&str, &str, Option<Effect>), Invalid> {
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
