//! Checks between rules: their names, and the order that lets a policy settle in one pass.

use std::collections::{HashMap, HashSet};

use super::syntax::{At, Labels};
use crate::{
    input::invalid::{Invalid, Place},
    model::key,
};

#[derive(Default)]
pub struct Names {
    taken: HashMap<String, Place>,
}

impl Names {
    pub fn claim(&mut self, name: &At<String>) -> Result<(), Invalid> {
        name.then(|text| {
            if text.is_empty() || key::check_value(text).is_err() {
                return Err(Invalid::new(format!("invalid rule name {text:?}"))
                    .hint("use at most 63 letters, digits, '-', '_' or '.', as in gpu-pool"));
            }
            self.taken
                .insert(text.clone(), name.place)
                .map_or(Ok(()), |first| {
                    Err(
                        Invalid::new(format!("duplicate rule name {text:?}")).hint(format!(
                            "rename this rule or the one at line {}",
                            first.line
                        )),
                    )
                })
        })
    }

    pub fn place_of(&self, name: &str) -> Option<Place> {
        self.taken.get(name).copied()
    }
}

/// Keeps every rule that writes a label ahead of every rule that reads it.
#[derive(Default)]
pub struct Order {
    first_reader: HashMap<String, String>,
}

impl Order {
    pub fn check<'a>(
        &mut self,
        rule: &str,
        reads: impl Iterator<Item = &'a str>,
        labels: Option<&Labels>,
    ) -> Result<(), Invalid> {
        for key in reads {
            self.first_reader
                .entry(key.to_owned())
                .or_insert_with(|| rule.to_owned());
        }
        let Some(labels) = labels else { return Ok(()) };
        let present = labels
            .present
            .iter()
            .flat_map(|entries| &entries.0)
            .map(|(key, _)| key);
        present.chain(labels.absent.iter().flatten()).try_for_each(|key| {
            key.then(|key| match self.first_reader.get(key) {
                None => Ok(()),
                Some(reader) if reader == rule => {
                    Err(Invalid::new(format!("rule {rule:?} changes the label {key:?}, which it also reads"))
                        .hint("match on another label, or by name"))
                }
                Some(reader) => Err(Invalid::new(format!(
                    "rule {rule:?} changes the label {key:?}, which the earlier rule {reader:?} reads"
                ))
                .hint(format!("move {rule:?} above {reader:?}"))),
            })
        })
    }

    pub fn reads(&self) -> HashSet<String> {
        self.first_reader.keys().cloned().collect()
    }
}
