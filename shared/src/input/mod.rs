//! What people write: files, YAML and durations, and the error for input that cannot be used.

pub mod duration;
pub mod invalid;
pub mod printable;
pub mod text;
pub mod yaml;
