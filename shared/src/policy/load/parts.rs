//! What rules of both kinds have: lists of keys, and those who are allowed.

use std::{collections::BTreeSet, str::FromStr};

use crate::{
    input::invalid::Invalid,
    model::pattern::KeyPattern,
    policy::{
        Allow,
        syntax::{self, At},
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
