//! What the rules do with one label or taint.

use super::{NodeRule, Policy};
use crate::model::{slot::Slot, taint::Effect};

impl Policy {
    /// Each node rule that reads or changes the label, by name, with what it does. With a `value`,
    /// a rule that names only other values is left out.
    pub fn uses_of_label(&self, key: &str, value: Option<&str>) -> Vec<(&str, String)> {
        self.uses(|rule| {
            let mut uses = Vec::new();
            for (layer, verb) in (rule.matches.layers()).zip(["matches", "excepts"].iter().cycle())
            {
                let selected = layer.selector.0.iter().filter(|part| part.key() == key);
                let selected = selected.filter(|part| value.is_none_or(|v| part.concerns(v)));
                uses.extend(selected.map(|part| format!("{verb} {part}")));
                let tested = layer.labels.iter().filter(|test| test.key == key);
                let tested = tested.filter(|test| value.is_none() || test.holds(value));
                uses.extend(tested.map(|test| format!("{verb} {test}")));
            }
            let mut templates = rule.present.iter().flat_map(|it| [&it.key, &it.value]);
            if templates.any(|template| template.reads().any(|read| read == key)) {
                uses.push(format!("fills in ${{{key}}}"));
            }
            uses.extend(changes(rule, &Slot::label(key), value));
            uses
        })
    }

    /// The same for a taint, under any effect.
    pub fn uses_of_taint(&self, key: &str) -> Vec<(&str, String)> {
        self.uses(|rule| {
            let under = |effect| changes(rule, &Slot::taint(key, effect), None);
            let mut uses: Vec<_> = Effect::ALL.into_iter().flat_map(under).collect();
            uses.sort();
            uses.dedup();
            uses
        })
    }

    fn uses(&self, of_rule: impl Fn(&NodeRule) -> Vec<String>) -> Vec<(&str, String)> {
        let uses = self.nodes.iter().map(|rule| (rule, of_rule(rule)));
        let uses = uses.filter(|(_, uses)| !uses.is_empty());
        (uses.map(|(rule, uses)| (rule.name.as_str(), uses.join(", ")))).collect()
    }
}

fn changes(rule: &NodeRule, slot: &Slot, value: Option<&str>) -> Vec<String> {
    let set = rule.present.iter().filter(|present| {
        present.kind == slot.kind
            && present.key.could_give(&slot.key)
            && value.is_none_or(|value| present.value.could_give(value))
    });
    let mut uses: Vec<_> = set
        .map(|present| format!("sets {}", slot.holding(&present.value.to_string())))
        .collect();
    if rule.absent.covers(slot) {
        uses.push("removes it".to_owned());
    }
    if let Some(gate) = rule.gate.as_ref().filter(|gate| gate.slot() == *slot) {
        uses.push(format!("gates with {}", gate.taint));
    }
    if (rule.protect.as_ref()).is_some_and(|protect| protect.keys.covers(slot)) {
        uses.push("protects it".to_owned());
    }
    uses
}
