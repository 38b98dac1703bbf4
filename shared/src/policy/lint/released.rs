//! The warnings of the first release, whose ids are a closed set.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::LintId;
use crate::{input::invalid::Place, policy::Policy};

/// The id of a [`Warning`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WarningId {
    Contradiction,
    KubeletControlled,
}

impl fmt::Display for WarningId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Contradiction => LintId::Contradiction.fmt(f),
            Self::KubeletControlled => LintId::KubeletControlled.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub id: WarningId,
    pub rule: String,
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
    pub hint: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} [{}]", self.place, self.message, self.id)
    }
}

impl Policy {
    /// Those of [`Self::lints`] that a [`WarningId`] can name.
    pub fn warnings(&self) -> Vec<Warning> {
        let warnings = self.lints().into_iter().filter_map(|lint| {
            Some(Warning {
                id: match lint.id {
                    LintId::Contradiction => WarningId::Contradiction,
                    LintId::KubeletControlled => WarningId::KubeletControlled,
                    _ => return None,
                },
                rule: lint.rule,
                place: lint.place,
                message: lint.message,
                hint: lint.hint,
            })
        });
        warnings.collect()
    }
}
