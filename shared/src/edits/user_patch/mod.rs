//! A user's own RFC 6902 patch: read strictly, and applied here so that a failure can be explained.
//!
//! The API server is looser than the RFC, and answers every failure with the same bare 422.

mod apply;
mod diff;
mod parse;

pub use self::{
    apply::apply,
    diff::{Difference, diff, dropped, took_effect},
    parse::parse,
};
use crate::input::{invalid::Invalid, printable::shorten};

/// The API server's limit on a request's body.
pub const MAX_BYTES: usize = 3 << 20;
/// The API server takes 10,000, and one of those pins the patch to a version.
pub const MAX_OPERATIONS: usize = 9_999;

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
