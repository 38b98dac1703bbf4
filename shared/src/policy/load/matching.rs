//! A rule's `match`.

use std::time::Duration;

use super::parts::parse;
use crate::{
    input::{duration, invalid::Invalid},
    model::{
        bounds::{Version, starts_with_sign},
        condition::ConditionTest,
        facts::InfoField,
        key,
        pattern::{Glob, sample},
        selector::{Operator, Requirement, Selector, Test},
    },
    policy::{
        matching::{Fact, InfoTest, Match, ValueTest},
        syntax::{
            self, At, Entries, Patterns, Scalar, TextOr,
            matching::{self as written, NodeMatch, SecretMatch},
        },
    },
};

const TO_MATCH_ALL: &str = "leave it out to match everything";

pub fn node_match(written: &Option<At<NodeMatch>>) -> Result<Match, Invalid> {
    filled(written, "`match`", TO_MATCH_ALL, node_parts).map(Option::unwrap_or_default)
}

pub fn secret_match(written: &Option<At<SecretMatch>>) -> Result<Match, Invalid> {
    filled(written, "`match`", TO_MATCH_ALL, secret_parts).map(Option::unwrap_or_default)
}

/// A part that is left out matches everything, and one that is written but empty is a mistake.
fn filled<T, U: Default + PartialEq>(
    written: &Option<At<T>>,
    what: &str,
    hint: &str,
    check: impl FnOnce(&T) -> Result<U, Invalid>,
) -> Result<Option<U>, Invalid> {
    let Some(written) = written else {
        return Ok(None);
    };

    written.then(|written| match check(written)? {
        empty if empty == U::default() => Err(Invalid::new(format!("{what} is empty")).hint(hint)),
        checked => Ok(Some(checked)),
    })
}

fn listed<T, U: PartialEq>(
    written: &Option<At<T>>,
    what: &str,
    check: impl FnOnce(&T) -> Result<Vec<U>, Invalid>,
) -> Result<Vec<U>, Invalid> {
    filled(written, what, TO_MATCH_ALL, check).map(Option::unwrap_or_default)
}

fn except<T>(
    written: &Option<At<Box<T>>>,
    parts: fn(&T) -> Result<Match, Invalid>,
) -> Result<Option<Box<Match>>, Invalid> {
    let hint = "leave it out to make no exception";
    Ok(filled(written, "`except`", hint, |it| parts(it))?.map(Box::new))
}

fn node_parts(written: &NodeMatch) -> Result<Match, Invalid> {
    let provider = written.provider_id.iter();
    let provider = provider.map(|id| patterns(id, str::parse).map(Fact::ProviderId));
    let mut facts = provider.collect::<Result<Vec<_>, _>>()?;
    facts.extend(listed(&written.node_info, "`nodeInfo`", node_info)?);
    facts.extend(listed(&written.capacity, "`capacity`", capacity)?);
    facts.extend(listed(&written.conditions, "`conditions`", |all| {
        all.iter().map(|one| one.then(condition)).collect()
    })?);
    Ok(Match {
        selector: selector(&written.selector)?,
        names: globs(&written.names)?,
        labels: listed(&written.labels, "`labels`", |entries| {
            value_tests(entries, key::check, label_pattern)
        })?,
        annotations: listed(&written.annotations, "`annotations`", |entries| {
            value_tests(entries, key::check_node_annotation, str::parse)
        })?,
        facts,
        except: except(&written.except, node_parts)?,
        ..Match::default()
    })
}

fn secret_parts(written: &SecretMatch) -> Result<Match, Invalid> {
    Ok(Match {
        selector: selector(&written.selector)?,
        names: globs(&written.names)?,
        namespaces: globs(&written.namespaces)?,
        types: globs(&written.types)?,
        except: except(&written.except, secret_parts)?,
        ..Match::default()
    })
}

pub fn globs(written: &Option<At<syntax::Texts>>) -> Result<Vec<Glob>, Invalid> {
    listed(written, "the list", |all| all.iter().map(parse).collect())
}

fn patterns<T>(
    written: &At<Patterns>,
    check: impl Fn(&str) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    written.then(|patterns| match patterns.0.as_slice() {
        [] => Err(Invalid::new("there is no pattern").hint("write \"*\" to match any value")),
        all => all.iter().map(|pattern| check(&pattern.0)).collect(),
    })
}

fn value_tests(
    written: &Entries<Patterns>,
    check_key: fn(&str) -> Result<(), Invalid>,
    pattern: fn(&str) -> Result<Glob, Invalid>,
) -> Result<Vec<ValueTest>, Invalid> {
    let test = |(key, values): &(At<String>, At<Patterns>)| {
        key.then(|key| check_key(key))?;
        Ok(ValueTest {
            key: key.value.clone(),
            patterns: patterns(values, pattern)?,
        })
    };
    written.0.iter().map(test).collect()
}

fn label_pattern(text: &str) -> Result<Glob, Invalid> {
    if key::check_value(&sample(text)).is_err() || text.is_empty() {
        return Err(
            Invalid::new(format!("{text:?} is no pattern for a label's value"))
                .hint("a pattern has only `*` and `?`; use `except` or `selector` for the rest"),
        );
    }
    text.parse()
}

fn node_info(written: &written::NodeInfo) -> Result<Vec<Fact>, Invalid> {
    let fields = [
        (InfoField::Architecture, &written.architecture),
        (
            InfoField::ContainerRuntimeVersion,
            &written.container_runtime_version,
        ),
        (InfoField::KernelVersion, &written.kernel_version),
        (InfoField::KubeletVersion, &written.kubelet_version),
        (InfoField::OperatingSystem, &written.operating_system),
        (InfoField::OsImage, &written.os_image),
    ];
    let fact = |(field, written): (InfoField, &Option<At<Patterns>>)| {
        let tests = patterns(written.as_ref()?, |text| info_test(field, text));
        Some(tests.map(|tests| Fact::Info(field, tests)))
    };
    fields.into_iter().filter_map(fact).collect()
}

fn info_test(field: InfoField, text: &str) -> Result<InfoTest, Invalid> {
    let compares = starts_with_sign(text);
    if field.is_version() && (compares || text.parse::<Version>().is_ok()) {
        return text.parse().map(InfoTest::Version);
    }
    if compares || text.starts_with('!') {
        return Err(
            Invalid::new(format!("{text:?} is no pattern for {}", field.name()))
                .hint("only versions are compared; to leave nodes out, use `except`"),
        );
    }
    text.parse().map(InfoTest::Pattern)
}

fn capacity(written: &Entries) -> Result<Vec<Fact>, Invalid> {
    let fact = |(name, bounds): &(At<String>, At<Scalar>)| {
        name.then(|name| key::check(name))?;
        let bounds = bounds.then(|bounds| bounds.0.parse())?;
        Ok(Fact::Capacity(name.value.clone(), bounds))
    };
    written.0.iter().map(fact).collect()
}

fn condition(written: &written::Condition) -> Result<Fact, Invalid> {
    key::check_annotation(&written.kind).map_err(|_| {
        Invalid::new(format!("invalid condition type {:?}", written.kind))
            .hint("write the status apart, as in {type: Ready, status: \"False\"}")
    })?;
    let status = written.status.as_ref().map_or("True", |status| &status.0);
    Ok(Fact::Condition(ConditionTest {
        lasting: lasting(&written.lasting)?.unwrap_or_default(),
        ..ConditionTest::new(&written.kind, status)?
    }))
}

/// The `for` of a condition.
pub fn lasting(written: &Option<At<Scalar>>) -> Result<Option<Duration>, Invalid> {
    let parse = |written: &At<Scalar>| written.then(|text| duration::parse(&text.0));
    written.as_ref().map(parse).transpose()
}

/// Version 1 only warns of these.
pub fn refuse_impossible_names(
    nodes: &Option<Vec<syntax::NodeRule>>,
    secrets: &Option<Vec<syntax::SecretRule>>,
) -> Result<(), Invalid> {
    let mut lists = Vec::new();
    for rule in nodes.iter().flatten() {
        let first = rule.matches.as_ref().map(|it| &it.value);
        let layers = std::iter::successors(first, |it| it.except.as_ref().map(|it| &*it.value));
        lists.extend(layers.map(|layer| &layer.names));
    }
    for rule in secrets.iter().flatten() {
        let first = rule.matches.as_ref().map(|it| &it.value);
        let layers = std::iter::successors(first, |it| it.except.as_ref().map(|it| &*it.value));
        lists.extend(layers.flat_map(|layer| [&layer.names, &layer.namespaces]));
    }
    let mut names = lists.into_iter().flatten().flat_map(|list| &list.value);
    names.try_for_each(|name| name.then(|text| text.parse::<Glob>()?.check_for_names()))
}

pub fn selector(written: &Option<At<TextOr<written::Selector>>>) -> Result<Selector, Invalid> {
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
