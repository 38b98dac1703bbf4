//! The annotation as a list of entries that are not parsed: its version, and what it has room for.

use std::collections::BTreeMap;

use super::{ANNOTATION, entry};

const VERSION: &str = "1";

pub const MAX_ENTRIES: usize = 20;
/// So that a key which flaps leaves room for the rest.
pub const MAX_CHANGES_OF_A_KEY: usize = 5;
pub const MAX_BYTES: usize = 16 * 1024;

/// Why a history is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the annotation {ANNOTATION} is not a history")]
    Corrupt,
    #[error("the annotation {ANNOTATION} has version {0}, which needs a newer nodestamp")]
    Newer(u64),
}

/// The text of each entry, oldest first.
pub(super) fn entries(annotation: Option<&str>) -> Result<Vec<&str>, Unreadable> {
    let text = annotation.unwrap_or(VERSION);
    let mut parts = text.split(';');
    let version = parts.next().unwrap_or_default();
    match version.parse() {
        Ok(newer @ 2..) => Err(Unreadable::Newer(newer)),
        _ if version == VERSION && text.len() <= MAX_BYTES => Ok(parts.collect()),
        _ => Err(Unreadable::Corrupt),
    }
}

/// The annotation with the newest of these entries, in at most `room` bytes. `None` if none fits.
pub(super) fn joined<'a>(entries: &'a [impl AsRef<str>], room: usize) -> Option<String> {
    let mut changes = BTreeMap::<&str, usize>::new();
    let is_among_the_last_of_a_key = |entry: &&'a str| {
        let counts = entry::keys(entry).map(|key| {
            let count = changes.entry(key).or_default();
            *count += 1;
            *count
        });
        entries.len() <= MAX_CHANGES_OF_A_KEY
            || counts.min().is_none_or(|it| it <= MAX_CHANGES_OF_A_KEY)
    };
    let mut size = VERSION.len();
    let fits = |entry: &&str| {
        size += 1 + entry.len();
        size <= room.min(MAX_BYTES)
    };
    let newest = entries.iter().rev().map(AsRef::as_ref);
    let newest = newest.filter(is_among_the_last_of_a_key).take(MAX_ENTRIES);
    let mut kept = Vec::from_iter(newest.take_while(fits));
    kept.push(VERSION);
    kept.reverse();
    (kept.len() > 1).then(|| kept.join(";"))
}
