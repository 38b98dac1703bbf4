//! Where on a node one label or taint stands.

use std::{borrow::Cow, fmt};

use crate::model::{
    plan::{Change, Field},
    taint::Effect,
};

/// The place of one label or taint on a node: a key, and for a taint its effect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot<'a> {
    pub effect: Option<Effect>,
    pub key: Cow<'a, str>,
}

impl<'a> Slot<'a> {
    pub fn label(key: impl Into<Cow<'a, str>>) -> Self {
        Self {
            effect: None,
            key: key.into(),
        }
    }

    pub fn taint(key: &'a str, effect: Effect) -> Self {
        Self {
            effect: Some(effect),
            key: key.into(),
        }
    }

    pub fn borrowed(&self) -> Slot<'_> {
        Slot {
            effect: self.effect,
            key: Cow::Borrowed(&self.key),
        }
    }

    pub fn field(&self) -> Field {
        if self.effect.is_some() {
            Field::Taint
        } else {
            Field::Label
        }
    }

    /// The change from one value to another, if they differ.
    pub fn change(
        &self,
        old: Option<&str>,
        new: Option<&str>,
        rule: Option<&str>,
    ) -> Option<Change> {
        let change = Change::between(self.field(), &self.key, old, new)?;
        Some(Change {
            effect: self.effect,
            rule: rule.map(str::to_owned),
            ..change
        })
    }

    /// `label a=b` or `taint a=b:NoSchedule`.
    pub fn holding(&self, value: &str) -> String {
        self.change(None, Some(value), None)
            .map(|change| change.entry())
            .unwrap_or_default()
    }
}

/// `label a` or `taint a:NoSchedule`.
impl fmt::Display for Slot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.field(), self.key)?;
        self.effect.map_or(Ok(()), |effect| write!(f, ":{effect}"))
    }
}
