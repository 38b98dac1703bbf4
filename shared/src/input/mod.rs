//! What people write: files, YAML and durations; the error for input that cannot be used; backoff.

pub mod backoff;
pub mod duration;
pub mod invalid;
pub mod printable;
pub mod text;
pub mod time;
pub mod wording;
pub mod yaml;
