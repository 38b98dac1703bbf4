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

/// Keeps every rule that writes a label or an annotation ahead of every rule that reads it.
#[derive(Default)]
pub struct Order {
    labels: FirstReaders,
    annotations: FirstReaders,
}

/// By key, the first rule that reads it.
#[derive(Default)]
struct FirstReaders(HashMap<String, String>);

impl Order {
    pub fn check<'a>(
        &mut self,
        rule: &str,
        reads: impl Iterator<Item = &'a str>,
        labels: Option<&Labels>,
    ) -> Result<(), Invalid> {
        self.labels.check("label", rule, reads, labels)
    }

    pub fn check_annotations<'a>(
        &mut self,
        rule: &str,
        reads: impl Iterator<Item = &'a str>,
        annotations: Option<&Labels>,
    ) -> Result<(), Invalid> {
        (self.annotations).check("annotation", rule, reads, annotations)
    }

    /// The labels that have been read so far.
    pub fn reads(&self) -> HashSet<String> {
        self.labels.0.keys().cloned().collect()
    }
}

impl FirstReaders {
    fn check<'a>(
        &mut self,
        field: &str,
        rule: &str,
        reads: impl Iterator<Item = &'a str>,
        edits: Option<&Labels>,
    ) -> Result<(), Invalid> {
        for key in reads {
            self.0
                .entry(key.to_owned())
                .or_insert_with(|| rule.to_owned());
        }
        let Some(edits) = edits else { return Ok(()) };
        let present = edits
            .present
            .iter()
            .flat_map(|entries| &entries.0)
            .map(|(key, _)| key);
        present.chain(edits.absent.iter().flatten()).try_for_each(|key| {
            key.then(|key| match self.0.get(key) {
                None => Ok(()),
                Some(reader) if reader == rule => {
                    Err(Invalid::new(format!("rule {rule:?} changes the {field} {key:?}, which it also reads"))
                        .hint(format!("match on another {field}, or by name")))
                }
                Some(reader) => Err(Invalid::new(format!(
                    "rule {rule:?} changes the {field} {key:?}, which the earlier rule {reader:?} reads"
                ))
                .hint(format!("move {rule:?} above {reader:?}"))),
            })
        })
    }
}
