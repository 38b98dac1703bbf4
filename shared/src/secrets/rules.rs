//! Runs the Secret rules: the metadata that a Secret must have.

use std::collections::BTreeMap;

pub use super::violation::Violation;
use crate::{
    model::{
        object::{MAX_ANNOTATION_BYTES, Object, TextMap},
        plan::{Change, Field, Plan},
    },
    policy::{Audit, Edits, Match, Policy, SecretRule},
    secrets::last_applied,
};

/// Whether the chart keeps this Secret from the webhook, so that `policy sync` should skip it too.
pub fn is_exempt(secret: &Object, excluded_namespaces: &[String]) -> bool {
    let mut excluded = excluded_namespaces.iter();
    excluded.any(|name| name == secret.namespace()) || secret.secret_type() == "helm.sh/release.v1"
}

pub struct SecretPlan {
    /// Changes to metadata only. The patch holds none of the Secret's values.
    pub plan: Plan,
    /// What rules in audit would change besides.
    pub audit: Vec<Change>,
}

/// Keys with the value that a rule wants, or `None` for absent, and that rule.
type Wants<'a> = BTreeMap<&'a str, (Option<&'a str>, &'a str)>;

impl Object<'_> {
    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub(super) fn secret_type(&self) -> &str {
        self.secret_type
            .as_deref()
            .filter(|name| !name.is_empty())
            .unwrap_or("Opaque")
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }
}

impl SecretRule {
    fn holds<'k>(&'k self, secret: &Object, label: impl Fn(&'k str) -> Option<&'k str>) -> bool {
        self.matches.holds_where(|layer| {
            Match::admits(&layer.namespaces, secret.namespace())
                && Match::admits(&layer.types, secret.secret_type())
                && layer.selects(&secret.metadata.name(), &label)
        })
    }

    /// Whether it matches the Secret as it is.
    pub(crate) fn holds_for(&self, secret: &Object) -> bool {
        self.holds(secret, |key| secret.label(key))
    }
}

impl Policy {
    pub fn plan_secret(&self, secret: &Object) -> SecretPlan {
        let [labels, annotations] = self.secret_changes(secret, Audit::Honoured);
        let mut plan = Plan::default();
        plan.entries(
            &["metadata", "labels"],
            !secret.metadata.labels.is_empty(),
            labels,
        );
        plan.entries(
            &["metadata", "annotations"],
            secret.metadata.annotations.iter().next().is_some(),
            annotations,
        );
        let mut audit = Vec::new();
        if self
            .secrets
            .iter()
            .any(|rule| !self.enforces(rule.mode, Audit::Honoured))
        {
            audit = self.secret_changes(secret, Audit::Ignored).concat();
            audit.retain(|change| !plan.changes.contains(change));
        }
        // An annotation can hold the Secret's values.
        for change in plan
            .changes
            .iter_mut()
            .chain(&mut audit)
            .filter(|change| change.field == Field::Annotation)
        {
            (change.old, change.new) = (None, None);
        }
        SecretPlan { plan, audit }
    }

    /// Whether the rule still matches the Secret once its labels are as the policy wants them.
    pub(crate) fn keeps_under(&self, rule: &SecretRule, secret: &Object) -> bool {
        let [labels, _] = self.secret_changes(secret, Audit::Honoured);
        rule.holds(secret, |key| {
            let change = labels.iter().find(|change| change.key == key);
            change.map_or_else(|| secret.label(key), |change| change.new.as_deref())
        })
    }

    /// The changes to the labels, and those to the annotations.
    fn secret_changes(&self, secret: &Object, audit: Audit) -> [Vec<Change>; 2] {
        let (mut labels, mut annotations) = (Wants::new(), Wants::new());
        let mut matched = Vec::new();
        for rule in &self.secrets {
            if rule.holds(secret, |key| {
                labels
                    .get(key)
                    .map_or_else(|| secret.label(key), |(value, _)| *value)
            }) {
                let enforced = self.enforces(rule.mode, audit);
                for (wants, edits) in [
                    (&mut labels, &rule.labels),
                    (&mut annotations, &rule.annotations),
                ] {
                    wants.extend(
                        edits
                            .literals()
                            .filter(|_| enforced)
                            .map(|(key, value)| (key, (value, rule.name.as_str()))),
                    );
                }
                matched.push((rule, enforced));
            }
        }
        let stored = &secret.metadata.annotations;
        let unread = secret
            .metadata
            .labels
            .keys()
            .map(String::as_str)
            .filter(|key| !self.secret_reads.contains(*key));
        match_absent_patterns(&mut labels, unread, &matched, |rule| &rule.labels);
        match_absent_patterns(
            &mut annotations,
            stored.iter().map(|(key, _)| key),
            &matched,
            |rule| &rule.annotations,
        );

        let redactor = matched
            .iter()
            .rev()
            .find(|(rule, enforced)| *enforced && rule.redact_last_applied);
        let blanked =
            redactor.and_then(|_| last_applied::blank(stored.get(last_applied::ANNOTATION)?));
        if let (Some((rule, _)), Some(blanked)) = (redactor, &blanked) {
            annotations
                .entry(last_applied::ANNOTATION)
                .or_insert((Some(blanked), &rule.name));
        }
        let mut annotations = changes(Field::Annotation, &annotations, |key| stored.get(key));
        drop_oversized(&mut annotations, stored);
        [
            changes(Field::Label, &labels, |key| secret.label(key)),
            annotations,
        ]
    }
}

/// Wants each key gone that an enforced rule's pattern matches, unless a matching rule wants it present.
fn match_absent_patterns<'a>(
    wants: &mut Wants<'a>,
    keys: impl Iterator<Item = &'a str>,
    matched: &[(&'a SecretRule, bool)],
    edits: fn(&SecretRule) -> &Edits,
) {
    for key in keys.filter(|key| {
        !matched
            .iter()
            .any(|(rule, _)| edits(rule).present.contains_key(*key))
    }) {
        let removes = |(rule, enforced): &&(&SecretRule, bool)| {
            *enforced && edits(rule).absent.iter().any(|p| p.matches(key))
        };
        if let Some((rule, _)) = matched.iter().rev().find(removes) {
            wants.insert(key, (None, &rule.name));
        }
    }
}

fn changes<'s>(
    field: Field,
    wants: &Wants,
    stored: impl Fn(&str) -> Option<&'s str>,
) -> Vec<Change> {
    let change = |(key, (value, rule)): (&&str, &(Option<&str>, &str))| {
        Some(Change {
            rule: Some((*rule).to_owned()),
            ..Change::between(field, key, stored(key), *value)?
        })
    };
    wants.iter().filter_map(change).collect()
}

/// Keeps only the changes that take no more room, if all would not fit: the API server would refuse
/// the whole write.
fn drop_oversized(annotations: &mut Vec<Change>, stored: &TextMap) {
    let size = |key: &str, value: &Option<String>| {
        value.as_ref().map_or(0, |value| key.len() + value.len())
    };
    let before: usize = stored
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    let after = annotations.iter().fold(before, |sum, change| {
        sum + size(&change.key, &change.new) - size(&change.key, &change.old)
    });
    if after > MAX_ANNOTATION_BYTES {
        annotations
            .retain(|change| size(&change.key, &change.new) <= size(&change.key, &change.old));
    }
}
