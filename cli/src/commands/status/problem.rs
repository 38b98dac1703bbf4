//! One thing that is wrong with an install, and the way out of it.

use serde::Serialize;

pub const MAX_DETAILS: usize = 5;

#[derive(Serialize)]
pub struct Problem {
    /// Stays the same when the wording changes.
    pub id: &'static str,
    pub problem: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    pub hint: String,
}

impl Problem {
    pub fn new(id: &'static str, problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            id,
            problem: problem.into(),
            details: Vec::new(),
            hint: hint.into(),
        }
    }

    pub fn with(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details = details.into_iter().collect();
        if self.details.len() > MAX_DETAILS {
            self.details.truncate(MAX_DETAILS);
            self.details.push("and more".into());
        }
        self
    }
}
