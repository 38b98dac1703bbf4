//! Finds the rules that could match a node without trying them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Mode, NodeRule, rule::SecretRule};
use crate::{
    Map,
    model::{selector::Test, slot::Slot, taint::Effect},
};

/// Lists of positions among the node rules.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    /// Rules that need a label, which no rule writes, to have a certain value: by key, then value.
    by_label: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    others: Vec<usize>,
    pub audited: Vec<usize>,
    pub protecting: Vec<usize>,
    pub gate_taints: BTreeSet<(String, Effect)>,
    pub by_name: BTreeMap<String, usize>,
    /// The names of the rules of both kinds.
    pub names: BTreeSet<String>,
}

impl Index {
    pub fn new(rules: &[NodeRule], secrets: &[SecretRule]) -> Self {
        let written: BTreeSet<_> = rules
            .iter()
            .flat_map(NodeRule::literals)
            .map(|(slot, _)| slot)
            .collect();
        let fixed = || {
            rules.iter().map(|rule| {
                let parts = rule
                    .matches
                    .selector
                    .0
                    .iter()
                    .filter(|part| !written.contains(&Slot::label(part.key())));
                parts.filter_map(|part| {
                    if let Test::In(values) = part.test() {
                        Some((part.key(), values))
                    } else {
                        None
                    }
                })
            })
        };
        let mut shared_by = HashMap::<_, usize>::new();
        fixed()
            .flatten()
            .for_each(|part| *shared_by.entry(part).or_default() += 1);

        let mut index = Self::default();
        for (at, (rule, parts)) in rules.iter().zip(fixed()).enumerate() {
            // The requirement that the fewest rules share tells them apart best.
            match parts.min_by_key(|part| shared_by[part]) {
                Some((key, values)) => {
                    let by_value = index.by_label.entry(key.to_owned()).or_default();
                    values
                        .iter()
                        .for_each(|value| by_value.entry(value.clone()).or_default().push(at));
                }
                None => index.others.push(at),
            }
            index.by_name.insert(rule.name.clone(), at);
            index
                .audited
                .extend((rule.mode == Mode::Audit).then_some(at));
            index
                .protecting
                .extend(rule.protect.is_some().then_some(at));
            index.gate_taints.extend(
                rule.gate
                    .as_ref()
                    .map(|gate| (gate.taint.key.clone(), gate.taint.effect)),
            );
        }
        let names = rules
            .iter()
            .map(|rule| &rule.name)
            .chain(secrets.iter().map(|rule| &rule.name));
        index.names = names.cloned().collect();
        index
    }

    /// Every rule that could match a node with these labels, in order.
    pub fn candidates(&self, labels: &Map) -> Vec<usize> {
        let mut found = self.others.clone();
        for (key, value) in labels {
            found.extend(
                self.by_label
                    .get(key)
                    .and_then(|by_value| by_value.get(value))
                    .into_iter()
                    .flatten(),
            );
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
