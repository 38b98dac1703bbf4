//! Decisions about all nodes together.

pub mod forecast;
pub mod status;
