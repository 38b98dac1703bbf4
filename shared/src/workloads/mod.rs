//! What a change to a node does to the pods on it.

pub mod autoscaler;
pub mod daemon_set;
pub mod eviction;
