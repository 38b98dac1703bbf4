//! Finds rules that can match one object and want different things of one key.

use std::collections::BTreeMap;

use super::{
    Budget, Lint, LintId,
    overlap::{overlap, size},
};
use crate::{
    input::invalid::Place,
    model::{pattern::Glob, selector::Test},
    policy::Match,
};

/// A rule of either kind, as far as contradictions go.
pub struct Claimant<'a> {
    pub name: &'a str,
    pub place: Place,
    pub active: crate::policy::Window,
    pub matches: &'a Match,
    pub acknowledged: &'a [LintId],
    /// What it names, such as `label a`, with the value that it wants or `None` for absent.
    pub claims: Vec<(String, Option<String>)>,
}

/// Something that an object has, such as a label or a name, and the texts with one of which it must
/// start for a rule to match. A text that ends in [`END`] must be all of it.
type Pin<'a> = (&'a str, Vec<String>);
const END: char = '\n';

fn pins(matches: &Match) -> Vec<Pin<'_>> {
    let mut pins = Vec::new();
    for part in &matches.selector.0 {
        if let Test::In(values) = part.test() {
            let values = values.iter().map(|value| format!("{value}{END}"));
            pins.push((part.key(), values.collect()));
        }
    }
    // No label's key has a space.
    for (forwards, backwards, globs) in [
        (" name", " name, backwards", &matches.names),
        (" namespace", " namespace, backwards", &matches.namespaces),
        (" type", " type, backwards", &matches.types),
    ] {
        let texts = |glob: &Glob| -> (String, String) {
            let ((start, end), whole) = (glob.ends(), glob.literal().map(|_| END));
            (
                start.chars().chain(whole).collect(),
                end.chars().rev().chain(whole).collect(),
            )
        };
        if !globs.is_empty() {
            let (starts, ends) = globs.iter().map(texts).unzip();
            pins.extend([(forwards, starts), (backwards, ends)]);
        }
    }
    pins
}

/// Claims by the value that they want, so that those that agree with a rule cost it nothing.
type Claims<'a> = BTreeMap<&'a Option<String>, Vec<&'a Claimant<'a>>>;

/// The claims on one key so far, filed under a pin of their rule. A rule for each of a thousand
/// pools or racks is then compared with its own pool's or rack's alone.
#[derive(Default)]
struct Earlier<'a>(BTreeMap<&'a str, BTreeMap<&'a str, Claims<'a>>>);

impl<'a> Earlier<'a> {
    fn file(&mut self, (key, texts): &'a Pin, rule: &'a Claimant, value: &'a Option<String>) {
        let by_text = self.0.entry(key).or_default();
        for text in texts {
            by_text
                .entry(text)
                .or_default()
                .entry(value)
                .or_default()
                .push(rule);
        }
    }

    /// The claims of every rule that could match an object together with a rule that has these pins.
    fn near(&self, pins: &'a [Pin]) -> impl Iterator<Item = &Claims<'a>> {
        static ANY: [String; 1] = [String::new()];
        self.0.iter().flat_map(move |(key, by_text)| {
            let pin = pins.iter().find(|pin| pin.0 == *key);
            let texts = pin.map_or(&ANY[..], |pin| &pin.1).iter();
            texts.flat_map(move |text| {
                let shorter = text
                    .char_indices()
                    .filter_map(|(end, _)| by_text.get(&text[..end]));
                let longer = by_text.range(text.as_str()..);
                let longer = longer.take_while(move |(other, _)| other.starts_with(text.as_str()));
                shorter.chain(longer.map(|(_, claims)| claims))
            })
        })
    }
}

/// At most one warning a rule, on the later of the two.
pub fn contradictions(rules: &[Claimant], budget: &mut Budget) -> Vec<Lint> {
    let id = LintId::Contradiction;
    let rules = rules.iter().filter(|rule| !rule.acknowledged.contains(&id));
    let rules: Vec<_> = rules.map(|rule| (rule, pins(rule.matches))).collect();
    let mut shared_by = BTreeMap::<_, usize>::new();
    for pin in rules.iter().flat_map(|(_, pins)| pins) {
        *shared_by.entry(pin).or_default() += 1;
    }
    let unpinned = ("", vec![String::new()]);
    let mut earlier = BTreeMap::<&str, Earlier>::new();
    let mut warnings = Vec::new();
    for (rule, pins) in &rules {
        let clash = rule.claims.iter().find_map(|(what, value)| {
            let near = earlier.get(what.as_str())?.near(pins);
            Some((what, first_clash(rule, value, near, budget)?))
        });
        warnings.extend(clash.map(|(what, other)| Lint {
            id,
            rule: rule.name.to_owned(),
            file: None,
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
            earlier.entry(what).or_default().file(rarest, rule, value);
        }
    }
    warnings
}

fn first_clash<'a: 'n, 'n>(
    rule: &Claimant,
    value: &Option<String>,
    near: impl Iterator<Item = &'n Claims<'a>>,
    budget: &mut Budget,
) -> Option<&'a Claimant<'a>> {
    for claims in near {
        budget.spend(1)?;
        let disagreeing = claims.iter().filter(|(wants, _)| **wants != value);
        for other in disagreeing.flat_map(|(_, rules)| rules) {
            budget.spend(size(rule.matches) * size(other.matches))?;
            if rule.active.overlaps(other.active) && overlap(rule.matches, other.matches) {
                return Some(other);
            }
        }
    }
    None
}
