//! What the process tells of itself, and how it keeps its memory down.

pub mod logging;
pub mod memory;
pub mod metrics;
