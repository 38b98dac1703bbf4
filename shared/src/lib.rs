//! The planner: given an object and what is wanted of it, the RFC 6902 patch that makes it so.
//!
//! Nothing here does I/O, is async or reads a clock. The admission webhook, the reconciler and the
//! CLI all call this crate, and none keeps a copy of a rule.

pub mod admission;
pub mod autoscaler;
pub mod daemon_set;
mod draft;
pub mod duration;
pub mod edit;
pub mod env_file;
pub mod eviction;
pub mod explain;
pub mod forecast;
pub mod gate;
pub mod invalid;
pub mod key;
pub mod last_applied;
pub mod node;
pub mod node_plan;
pub mod object;
pub mod pattern;
pub mod plan;
pub mod policy;
pub mod record;
pub mod release;
pub mod secret_check;
pub mod secret_data;
pub mod secret_rules;
pub mod selector;
pub mod status;
pub mod taint;
pub mod template;
pub mod text;
pub mod user_patch;
mod wanted;
pub mod yaml;

pub use wanted::Skipped;

/// Labels or annotations.
pub type Map = std::collections::BTreeMap<String, String>;
