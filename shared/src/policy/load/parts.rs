//! What rules of both kinds have: a `match`, lists of keys, and those who are allowed.

use std::{collections::BTreeSet, str::FromStr};

use crate::{
    input::invalid::Invalid,
    model::{
        pattern::{Glob, KeyPattern},
        selector::{Operator, Requirement, Selector, Test},
    },
    policy::{
        Allow, Match,
        syntax::{self, At, TextOr},
    },
};

pub fn each<'a, T, U>(
    items: &'a Option<Vec<T>>,
    check: impl FnMut(&'a T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    items.iter().flatten().map(check).collect()
}

pub fn parse<T: FromStr<Err = Invalid>>(text: &At<String>) -> Result<T, Invalid> {
    text.then(|text| text.parse())
}

pub fn named_twice(key: &str) -> Invalid {
    Invalid::new(format!("this rule names {key:?} twice")).hint("keep one")
}

pub fn absent_keys(written: &syntax::Labels) -> Result<Vec<KeyPattern>, Invalid> {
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

pub fn allow(written: Option<&syntax::Allow>) -> Result<Allow, Invalid> {
    let Some(written) = written else {
        return Ok(Allow::default());
    };
    Ok(Allow {
        users: each(&written.users, parse)?,
        groups: each(&written.groups, parse)?,
    })
}

pub fn matching<T>(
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

pub fn globs(written: &Option<At<syntax::Texts>>) -> Result<Vec<Glob>, Invalid> {
    let Some(written) = written else {
        return Ok(Vec::new());
    };
    written.then(|texts| match texts.as_slice() {
        [] => Err(Invalid::new("the list is empty").hint("leave it out to match everything")),
        texts => texts.iter().map(parse).collect(),
    })
}

pub fn selector(written: &Option<At<TextOr<syntax::Selector>>>) -> Result<Selector, Invalid> {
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
