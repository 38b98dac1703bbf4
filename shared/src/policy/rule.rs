//! The rules of a loaded policy.

use std::sync::Arc;

use serde::Deserialize;

use super::{LintId, Rollout};
use crate::{
    Map,
    model::{
        gate::Gate,
        pattern::{Glob, KeyPattern, TaintPattern},
        selector::Selector,
        slot::{Slot, SlotKind},
        taint::Effect,
        template::Template,
    },
};

/// Whether a rule acts, or only reports what it would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

/// What to do with a value that fails a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    #[default]
    Allow,
    Warn,
    Deny,
}

/// The objects that a rule is about. An empty list of patterns matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Match {
    pub selector: Selector,
    pub names: Vec<Glob>,
    pub namespaces: Vec<Glob>,
    pub types: Vec<Glob>,
}

impl Match {
    pub fn admits(patterns: &[Glob], name: &str) -> bool {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether the name and the labels match.
    pub fn holds<'k>(&'k self, name: &str, label: impl Fn(&'k str) -> Option<&'k str>) -> bool {
        Self::admits(&self.names, name)
            && self
                .selector
                .0
                .iter()
                .all(|part| part.holds(label(part.key())))
    }

    pub fn holds_for(&self, name: &str, labels: &Map) -> bool {
        Self::admits(&self.names, name) && self.selector.matches(labels)
    }

    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.selector.0.iter().map(|part| part.key())
    }
}

/// A label or taint that a rule wants present.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Present {
    pub key: Template,
    pub value: Template,
    pub kind: SlotKind,
}

/// Patterns for a node's labels and taints.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Keys {
    pub labels: Vec<KeyPattern>,
    pub taints: Vec<TaintPattern>,
}

impl Keys {
    pub fn covers(&self, slot: &Slot) -> bool {
        match slot.kind {
            SlotKind::Label => self.labels.iter().any(|pattern| pattern.matches(&slot.key)),
            SlotKind::Taint(effect) => self
                .taints
                .iter()
                .any(|pattern| pattern.covers(&slot.key, effect)),
        }
    }

    /// The slots that are named outright.
    pub fn literals(&self) -> impl Iterator<Item = Slot<'_>> {
        let taints = self.taints.iter().flat_map(|pattern| {
            let effects = Effect::ALL
                .into_iter()
                .filter(|effect| pattern.effect.is_none_or(|one| one == *effect));
            effects.filter_map(|effect| Some(Slot::taint(pattern.key.literal()?, effect)))
        });
        self.labels
            .iter()
            .filter_map(KeyPattern::literal)
            .map(Slot::label)
            .chain(taints)
    }

    pub fn has_wildcard(&self) -> bool {
        let mut keys = self
            .labels
            .iter()
            .chain(self.taints.iter().map(|pattern| &pattern.key));
        keys.any(|key| key.literal().is_none())
    }
}

/// Who may change what a rule protects.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allow {
    pub users: Vec<Glob>,
    pub groups: Vec<Glob>,
}

impl Allow {
    pub fn includes(&self, user: &str, groups: &[impl AsRef<str>]) -> bool {
        self.users.iter().any(|pattern| pattern.matches(user))
            || self
                .groups
                .iter()
                .any(|pattern| groups.iter().any(|group| pattern.matches(group.as_ref())))
    }

    /// `only group a or user b may change it`, given `change it`.
    pub fn who_may(&self, act: &str) -> String {
        let groups = self.groups.iter().map(|group| format!("group {group}"));
        let all: Vec<_> = groups
            .chain(self.users.iter().map(|user| format!("user {user}")))
            .collect();
        if all.is_empty() {
            format!("no one may {act}")
        } else {
            format!("only {} may {act}", all.join(" or "))
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Protect {
    pub keys: Keys,
    pub allow: Allow,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeRule {
    pub name: String,
    pub mode: Mode,
    pub gate: Option<Gate>,
    /// Its own settings, over the policy's.
    pub(crate) rollout: Rollout,
    pub(crate) matches: Match,
    pub(crate) active: super::Window,
    pub(crate) present: Vec<Present>,
    pub(crate) absent: Keys,
    pub(crate) adopt: bool,
    pub(crate) drain: bool,
    pub(crate) protect: Option<Protect>,
    pub(crate) acknowledged: Vec<LintId>,
}

impl NodeRule {
    /// The rule in a policy that has these `systemKeys`.
    pub(super) fn sparing(mut self, system_keys: &Arc<[KeyPattern]>) -> Self {
        let protected = self.protect.iter_mut().map(|protect| &mut protect.keys);
        for keys in protected.chain([&mut self.absent]) {
            let taints = keys.taints.iter_mut().map(|pattern| &mut pattern.key);
            for pattern in keys.labels.iter_mut().chain(taints) {
                pattern.spare(system_keys);
            }
        }
        self
    }

    /// The labels that it matches on or fills in.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &str> {
        let filled = self
            .present
            .iter()
            .flat_map(|present| present.key.reads().chain(present.value.reads()));
        self.matches.reads().chain(filled)
    }

    /// The slots that it names outright, each with its value, or `None` for absent.
    pub(crate) fn literals(&self) -> impl Iterator<Item = (Slot<'_>, Option<&Template>)> {
        let present = self.present.iter().filter_map(|present| {
            Some((
                Slot {
                    kind: present.kind,
                    key: present.key.literal()?.into(),
                },
                Some(&present.value),
            ))
        });
        present.chain(self.absent.literals().map(|slot| (slot, None)))
    }

    /// Whether it could set or remove this, on any node.
    pub(crate) fn names(&self, slot: &Slot) -> bool {
        self.present
            .iter()
            .any(|present| present.kind == slot.kind && present.key.could_give(&slot.key))
            || self.absent.covers(slot)
            || self.gate.as_ref().is_some_and(|gate| gate.slot() == *slot)
    }
}

/// What a rule wants of a Secret's labels, or of its annotations.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Edits {
    pub present: Map,
    pub absent: Vec<KeyPattern>,
}

impl Edits {
    /// The keys that it names outright, each with its value, or `None` for absent.
    pub fn literals(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let present = self
            .present
            .iter()
            .map(|(key, value)| (key.as_str(), Some(value.as_str())));
        present.chain(
            self.absent
                .iter()
                .filter_map(|pattern| Some((pattern.literal()?, None))),
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SecretRule {
    pub name: String,
    pub mode: Mode,
    pub matches: Match,
    pub labels: Edits,
    pub annotations: Edits,
    pub redact_last_applied: bool,
    pub trailing_newline: Severity,
    pub invalid_tls: Severity,
    pub protect_data: bool,
    pub protect_delete: bool,
    pub allow: Allow,
    pub acknowledged: Vec<LintId>,
}

impl SecretRule {
    /// The rule in a policy that has these `systemKeys`.
    pub(super) fn sparing(mut self, system_keys: &Arc<[KeyPattern]>) -> Self {
        for pattern in self
            .labels
            .absent
            .iter_mut()
            .chain(&mut self.annotations.absent)
        {
            pattern.spare(system_keys);
        }
        self
    }
}
