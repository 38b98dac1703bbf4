//! Finds rules that can match one object and want different things of one key.

use std::collections::BTreeMap;

use super::{Match, Warning, WarningId};
use crate::{
    input::invalid::Place,
    model::{
        pattern::Glob,
        selector::{Requirement, Test},
    },
};

/// A rule of either kind, as far as contradictions go.
pub struct Claimant<'a> {
    pub name: &'a str,
    pub place: Place,
    pub matches: &'a Match,
    pub acknowledged: &'a [WarningId],
    /// What it names, such as `label a`, with the value that it wants or `None` for absent.
    pub claims: Vec<(String, Option<String>)>,
}

/// A key, and the only values of it with which a rule can match.
type Pin<'a> = (&'a str, Vec<&'a str>);

fn pins(matches: &Match) -> Vec<Pin<'_>> {
    let labels = matches
        .selector
        .0
        .iter()
        .filter_map(|part| match part.test() {
            Test::In(values) => Some((part.key(), values.iter().map(String::as_str).collect())),
            _ => None,
        });
    // No label's key has a space.
    let lists = [
        (" name", &matches.names),
        (" namespace", &matches.namespaces),
    ];
    let lists = lists.into_iter().filter(|(_, globs)| !globs.is_empty());
    let lists = lists.filter_map(|(key, globs)| {
        Some((key, globs.iter().map(Glob::literal).collect::<Option<_>>()?))
    });
    labels.chain(lists).collect()
}

/// The claims on one key so far, filed under a pin of their rule. A rule for each of a thousand
/// pools is then compared with its own pool's alone.
#[derive(Default)]
struct Earlier<'a>(BTreeMap<&'a str, BTreeMap<&'a str, Vec<Claim<'a>>>>);
type Claim<'a> = (&'a Claimant<'a>, &'a Option<String>);

impl<'a> Earlier<'a> {
    fn file(&mut self, (key, values): &Pin<'a>, claim: Claim<'a>) {
        let by_value = self.0.entry(key).or_default();
        values
            .iter()
            .for_each(|value| by_value.entry(value).or_default().push(claim));
    }

    fn find(&self, pins: &[Pin<'a>], clashes: impl Fn(&&Claim) -> bool) -> Option<&Claim<'a>> {
        self.0.iter().find_map(
            |(key, by_value)| match pins.iter().find(|pin| pin.0 == *key) {
                Some((_, values)) => values
                    .iter()
                    .filter_map(|value| by_value.get(value))
                    .flatten()
                    .find(&clashes),
                None => by_value.values().flatten().find(&clashes),
            },
        )
    }
}

/// At most one warning a rule, on the later of the two.
pub fn contradictions(rules: &[Claimant]) -> Vec<Warning> {
    let id = WarningId::Contradiction;
    let rules = rules.iter().filter(|rule| !rule.acknowledged.contains(&id));
    let rules: Vec<_> = rules.map(|rule| (rule, pins(rule.matches))).collect();
    let mut shared_by = BTreeMap::<_, usize>::new();
    for pin in rules.iter().flat_map(|(_, pins)| pins) {
        *shared_by.entry(pin).or_default() += 1;
    }
    let unpinned = ("", vec![""]);
    let mut earlier = BTreeMap::<&str, Earlier>::new();
    let mut warnings = Vec::new();
    for (rule, pins) in &rules {
        let clash = rule.claims.iter().find_map(|(what, value)| {
            let clashes =
                |(other, wants): &&Claim| *wants != value && overlap(rule.matches, other.matches);
            Some((what, earlier.get(what.as_str())?.find(pins, clashes)?.0))
        });
        warnings.extend(clash.map(|(what, other)| Warning {
            id,
            rule: rule.name.to_owned(),
            place: rule.place,
            message: format!(
                "rule {:?} overrides rule {:?} on {what} where both match",
                rule.name, other.name
            ),
            hint: format!("make their matches exclude each other, or add `acknowledge: [{id}]`"),
        }));
        let rarest = pins
            .iter()
            .min_by_key(|pin| shared_by[pin])
            .unwrap_or(&unpinned);
        for (what, value) in &rule.claims {
            earlier.entry(what).or_default().file(rarest, (rule, value));
        }
    }
    warnings
}

/// Whether one object could match both. In doubt, it could.
fn overlap(a: &Match, b: &Match) -> bool {
    let lists = [
        (&a.names, &b.names),
        (&a.namespaces, &b.namespaces),
        (&a.types, &b.types),
    ];
    a.selector.0.iter().all(|a| {
        b.selector
            .0
            .iter()
            .all(|b| a.key() != b.key() || both_can_hold(a, b))
    }) && lists.into_iter().all(|(a, b)| {
        a.is_empty() || b.is_empty() || a.iter().any(|a| b.iter().any(|b| Glob::could_meet(a, b)))
    })
}

fn both_can_hold(a: &Requirement, b: &Requirement) -> bool {
    let both = |value: Option<&str>| a.holds(value) && b.holds(value);
    match (a.test(), b.test()) {
        (Test::In(values), _) | (_, Test::In(values)) => {
            values.iter().any(|value| both(Some(value)))
        }
        (Test::DoesNotExist, _) | (_, Test::DoesNotExist) => both(None),
        (Test::GreaterThan(low), Test::LessThan(high))
        | (Test::LessThan(high), Test::GreaterThan(low)) => low.saturating_add(1) < *high,
        _ => true,
    }
}
