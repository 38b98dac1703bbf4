//! What goes into the engine, and what comes out.
//!
//! What a driver must answer is exhaustive, so that it fails to compile, and not to act, when more is asked.

use std::sync::Arc;

use super::{
    control::Control,
    daemon_sets::{DaemonSetNews, DaemonSets},
    ledger::Hold,
    turn::{Turn, TurnSwap},
};
use crate::{
    model::{
        gate::DaemonSetName,
        node::Node,
        plan::{Change, Plan},
        record::Unreadable,
    },
    nodes::Skipped,
    policy::Policy,
    workloads::{Resource, Workloads},
};

#[non_exhaustive]
pub enum Event {
    Policy(Arc<Policy>),
    Control(Control),
    /// Nothing is written until the list has ended, and a node that is not in it is gone.
    ListBegan,
    ListEnded,
    Node(Node),
    NodeGone {
        name: String,
        uid: String,
    },
    DaemonSet(DaemonSetName, DaemonSetNews),
    /// All that is known of them, in place of what was.
    DaemonSets(DaemonSets),
    /// The answer to [`Action::Patch`].
    Patched(Write, Outcome),
    /// The answer to [`Action::Survey`].
    Surveyed(Result<Workloads, String>),
    /// The answer to [`Action::SwapTurn`]: the turn as it is stored now, swapped or not.
    Turn(Result<Turn, String>),
    /// The ledger of this [revision](super::Fleet::revision) is stored, or storing one failed.
    Published(Result<u64, String>),
}

pub enum Action {
    Patch(Write),
    /// List these in all namespaces.
    Survey(&'static [Resource]),
    SwapTurn(TurnSwap),
    /// Store the [ledger](super::Fleet::ledger) now, and go on trying: disruptive changes wait for it.
    Publish,
    Tell(Notice),
}

/// One write to one node.
#[derive(Clone)]
#[non_exhaustive]
pub struct Write {
    pub node: String,
    pub uid: String,
    /// The version that the plan was made from, and must be pinned to.
    pub resource_version: String,
    pub plan: Plan,
    /// It takes a turn to evict.
    pub evicts: bool,
}

pub enum Outcome {
    Stored(Node),
    /// The node had moved on to this.
    Stale(Node),
    Gone,
    /// The API server said no.
    Refused(String),
    /// It may have been applied all the same.
    Unknown(String),
}

/// Something for a log, a metric or an Event. Each is told once.
pub enum Notice {
    Held(Hold),
    HoldEnded(Hold),
    /// What a rule in audit would do.
    Finding {
        node: String,
        change: Change,
    },
    Skipped {
        node: String,
        skipped: Skipped,
    },
    Unreadable {
        node: String,
        problem: Unreadable,
    },
    BackingOff {
        node: String,
        trouble: String,
    },
    /// Why changes that are not known to be harmless wait.
    Stalled(String),
}
