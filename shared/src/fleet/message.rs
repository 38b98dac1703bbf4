//! What goes into the engine, and what comes out.

use std::sync::Arc;

use super::{
    control::Control,
    daemon_sets::{DaemonSetNews, DaemonSets},
    ledger::Hold,
    turn::{Turn, TurnSwap},
};
use serde_json::value::RawValue;

use crate::{
    model::{
        gate::DaemonSetName,
        node::Node,
        plan::{Change, Plan},
        record::Unreadable,
    },
    nodes::Skipped,
    policy::Policy,
    workloads::{Request, Resource, Workloads},
};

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
    /// The answer to [`Action::List`].
    Listed(Query, Result<Box<Workloads>, String>),
    /// The answer to [`Action::Move`].
    Moved(Request, MoveOutcome),
    /// The answer to [`Action::SwapTurn`]: the turn as it is stored now, swapped or not.
    Turn(Result<Turn, String>),
    /// The ledger of this revision is stored, or storing one failed.
    Published(Result<u64, String>),
}

/// Each is worked out when it is asked for, so ask for one only when it can be carried out.
pub enum Action {
    Patch(Write),
    List(Query),
    Move(Request),
    SwapTurn(TurnSwap),
    /// Store the ledger now, and go on trying: disruptive changes wait for it.
    Publish,
    Tell(Notice),
}

/// One write to one node.
#[derive(Clone)]
pub struct Write {
    pub node: String,
    pub uid: String,
    /// The version that the plan was made from, and must be pinned to.
    pub resource_version: String,
    pub plan: Plan,
    /// It takes a turn to evict, and the next comes so long after it.
    pub turn: Option<std::time::Duration>,
    /// It closes the node for a drain.
    pub closes: bool,
}

/// What a judgement or a drain must see. A list from a cache would not do.
#[derive(Clone)]
pub struct Query {
    pub listings: Vec<Listing>,
    pub is_for_drain: bool,
}

#[derive(Clone)]
pub struct Listing {
    pub resource: Resource,
    /// `None` for all.
    pub namespace: Option<String>,
    /// A field selector.
    pub fields: Option<String>,
    /// A label selector.
    pub labels: Option<String>,
    /// The API server's cache may answer it, however far behind that is. Only for pods.
    pub is_cached: bool,
}

impl Listing {
    /// Adds one item of its answer.
    pub fn add(&self, item: &RawValue, workloads: &mut Workloads) -> serde_json::Result<()> {
        match self.is_cached {
            true => serde_json::from_str(item.get()).map(|pod| workloads.add_sighted(pod)),
            false => workloads.add_json(self.resource, item),
        }
    }

    pub(super) fn in_namespace(resource: Resource, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.to_owned()),
            ..resource.into()
        }
    }
}

impl From<Resource> for Listing {
    fn from(resource: Resource) -> Self {
        let (namespace, fields) = resource.only().unzip();
        Self {
            resource,
            namespace: namespace.map(str::to_owned),
            fields: fields.map(str::to_owned),
            labels: None,
            is_cached: false,
        }
    }
}

/// What became of a [`Request`]. A failure has the server's words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MoveOutcome {
    Done,
    /// The pod had gone or changed, or is another by now.
    Gone,
    /// Not just now: the answer of a budget, a webhook or the server's throttle.
    Deferred(String),
    Forbidden(String),
    Failed(String),
}

impl MoveOutcome {
    /// Of a request that failed, with this HTTP status if it got an answer.
    pub fn of_failure(code: Option<u16>, message: String) -> Self {
        match code {
            Some(404 | 409) => Self::Gone,
            Some(429) => Self::Deferred(message),
            Some(403) => Self::Forbidden(message),
            _ => Self::Failed(message),
        }
    }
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
    /// A drain has made no progress for its timeout.
    DrainStalled {
        node: String,
        rule: String,
        waits_for: String,
    },
}
