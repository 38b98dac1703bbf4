//! The planner: given an object and what is wanted of it, the RFC 6902 patch that makes it so.
//!
//! Nothing here does I/O, is async or reads a clock. The admission webhook, the reconciler and the
//! CLI all call this crate, and none keeps a copy of a rule.

pub mod duration;
pub mod invalid;
pub mod key;
pub mod last_applied;
pub mod pattern;
pub mod plan;
pub mod secret_check;
pub mod selector;
pub mod taint;
pub mod text;
pub mod yaml;

/// Labels or annotations.
pub type Map = std::collections::BTreeMap<String, String>;
