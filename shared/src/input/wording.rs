//! Numbers and lists in a message.

use std::fmt;

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `limit` of these, and how many more there are.
pub fn first_of(
    items: impl IntoIterator<Item = impl fmt::Display>,
    limit: usize,
    joint: &str,
) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(limit).map(|item| item.to_string());
    let shown = Vec::from_iter(shown).join(joint);
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
