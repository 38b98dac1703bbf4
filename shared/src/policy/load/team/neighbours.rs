//! Keeps a team file from changing what the rules of other files do.

use std::collections::BTreeMap;

use super::Team;
use crate::{
    input::invalid::Invalid,
    model::{pattern::KeyPattern, slot::SlotKind},
    policy::{NodeRule, included::in_file, load::Rules, syntax::Power},
};

pub fn check_neighbours(team: &Team, rules: &Rules) -> Result<(), Invalid> {
    let is_own = |name: &String| team.file.rules.contains(name);
    let fault = |rule: &str, mut error: Invalid| {
        error.place = rules.names.place_of(rule);
        in_file(&team.file.name, error)
    };
    let [node_reads, secret_reads] = &rules.main_reads;

    let (own, others): (Vec<_>, Vec<_>) = rules.nodes.iter().partition(|it| is_own(&it.name));
    let mut open = OpenKeys::default();
    others.iter().for_each(|rule| open.add_node_rule(rule));
    let mut open_annotations = OpenKeys::default();
    for rule in &others {
        open_annotations.add_patterns(&rule.name, &rule.absent.annotations);
    }
    let protecting: Vec<_> = others.iter().filter(|it| it.protect.is_some()).collect();
    for rule in own {
        let reads = rule.reads().filter(|label| !node_reads.contains(*label));
        open.check("label", reads)
            .map_err(|it| fault(&rule.name, it))?;
        (open_annotations.check("annotation", rule.matches.annotation_reads()))
            .map_err(|it| fault(&rule.name, it))?;
        if !team.bounds.allows(Power::Protect)
            && let Some(other) = protecting.iter().find(|it| rule.may_change_keys_of(it))
        {
            let error = Invalid::new(format!(
                "rule {:?} changes a key that rule {:?} protects",
                rule.name, other.name
            ));
            let hint = "use another key, or add protect to this file's `within.allow`";
            return Err(fault(&rule.name, error.hint(hint)));
        }
    }

    let (own, others): (Vec<_>, Vec<_>) = rules.secrets.iter().partition(|it| is_own(&it.name));
    let mut open = OpenKeys::default();
    for rule in others {
        open.add_patterns(&rule.name, &rule.labels.absent);
    }
    for rule in own {
        let reads = rule.matches.reads();
        let reads = reads.filter(|label| !secret_reads.contains(*label));
        open.check("label", reads)
            .map_err(|it| fault(&rule.name, it))?;
    }
    Ok(())
}

/// The keys that rules reach by a wildcard or by `${KEY}`. Both skip a key that any rule reads,
/// so merely reading one would keep it on, or take it off, every node.
#[derive(Default)]
struct OpenKeys<'a>(BTreeMap<String, (&'a str, Reaches<'a>)>);

type Reaches<'a> = Box<dyn Fn(&str) -> bool + 'a>;

impl<'a> OpenKeys<'a> {
    fn add_node_rule(&mut self, rule: &'a NodeRule) {
        self.add_patterns(&rule.name, &rule.absent.labels);
        let labels = rule.present.iter().filter(|it| it.kind == SlotKind::Label);
        for present in labels.filter(|it| it.key.literal().is_none()) {
            let reaches = Box::new(|label: &str| present.key.could_give(label));
            self.0
                .insert(present.key.to_string(), (&rule.name, reaches));
        }
    }

    fn add_patterns(&mut self, rule: &'a str, patterns: &'a [KeyPattern]) {
        for pattern in patterns.iter().filter(|it| it.literal().is_none()) {
            let reaches = Box::new(|label: &str| pattern.matches(label));
            self.0.insert(pattern.to_string(), (rule, reaches));
        }
    }

    fn check<'r>(&self, field: &str, reads: impl Iterator<Item = &'r str>) -> Result<(), Invalid> {
        for label in reads {
            if let Some((key, (rule, _))) = self.0.iter().find(|(_, (_, reaches))| reaches(label)) {
                return Err(Invalid::new(format!(
                    "reading the {field} {label:?} would keep {key:?} in rule {rule:?} from reaching it"
                ))
                .hint(format!("match on another {field}")));
            }
        }
        Ok(())
    }
}
