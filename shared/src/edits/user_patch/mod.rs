//! A user's own patch, as RFC 6902 operations or as a merge patch that becomes them: read strictly,
//! and applied here so that a failure can be explained.
//!
//! The API server is looser than the RFC, and answers every failure with the same bare 422.

mod apply;
mod diff;
mod merge;
mod parse;

use serde_json::Value;

pub use self::{
    apply::apply,
    diff::{Difference, diff, dropped, took_effect},
    merge::{MergePatch, strategic_refusal},
    parse::{Parsed, parse, read},
};
use crate::input::{invalid::Invalid, printable::shorten, yaml};

/// The API server's limit on a request's body.
pub const MAX_BYTES: usize = 3 << 20;
/// The API server takes 10,000, and one of those pins the patch to a version.
pub const MAX_OPERATIONS: usize = 9_999;

/// At least one. An empty file is more likely a failed command's output than a patch.
fn documents(text: &str) -> Result<Vec<Value>, Invalid> {
    let documents = yaml::documents(text).map_err(yaml::without_content)?;
    if documents.is_empty() {
        return Err(
            Invalid::new("the patch is empty").hint("write [] for one that changes nothing")
        );
    }
    Ok(documents)
}

fn numbered(index: usize, op: Option<&str>, path: Option<&str>, error: Invalid) -> Invalid {
    let parts: Vec<&str> = [op, path].into_iter().flatten().collect();
    let what = match parts.is_empty() {
        true => String::new(),
        false => format!(" ({})", shorten(parts.join(" "), 300)),
    };
    Invalid {
        message: format!("operation {}{what}: {}", index + 1, error.message),
        ..error
    }
}
