//! What a change does to workloads, as a report has it.

use nodestamp_shared::workloads::Consequence;
use serde::Serialize;

/// How many consequences of one id a brief list shows.
const PER_ID: usize = 5;
const MAX_DRAIN_NOTES: usize = 10;

/// The default says that nobody looked.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Findings {
    /// In the order of their ids.
    pub consequences: Vec<Consequence>,
    /// False if there may be others, which could not be judged.
    pub consequences_known: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drain_notes: Vec<String>,
}

impl Findings {
    /// The first few of each id, so that any number fit on a screen. The `flag` shows the rest.
    pub fn brief_lines(&self, flag: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for same in self.consequences.chunk_by(|a, b| a.id == b.id) {
            lines.extend(same.iter().take(PER_ID).map(ToString::to_string));
            if let Some(more @ 1..) = same.len().checked_sub(PER_ID) {
                lines.push(format!(
                    "{}: and {more} more; {flag} lists them",
                    same[0].id
                ));
            }
        }
        lines.extend(self.drain_notes.iter().take(MAX_DRAIN_NOTES).cloned());
        if let Some(more @ 1..) = self.drain_notes.len().checked_sub(MAX_DRAIN_NOTES) {
            lines.push(format!(
                "and {more} more about the drain; -o json lists them"
            ));
        }
        lines
    }
}
