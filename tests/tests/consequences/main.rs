//! What the CLI says a change does to workloads, and whether Kubernetes then does just that.
#![cfg(test)]

mod consent;
mod daemon_sets;
mod expiry;
mod large;
mod preview;
mod random;
mod scheduler;
mod stage;
mod uses;
