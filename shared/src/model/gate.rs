//! Gates: a taint that keeps pods off a node until the node is ready for them.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use crate::model::{node::Node, record::Record, slot::Slot, taint::Taint};

/// A gate that a node missed at registration is added only while the node is younger than this.
const CATCH_UP: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DaemonSetName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for DaemonSetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// One thing that a gate waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Until {
    /// The DaemonSet's pod on the node is Ready.
    DaemonSet(DaemonSetName),
    /// The node's condition of this type has this status.
    Condition { kind: String, status: String },
}

impl fmt::Display for Until {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DaemonSet(name) => write!(f, "daemonSet {name}"),
            Self::Condition { kind, status } => write!(f, "condition {kind}={status}"),
        }
    }
}

impl serde::Serialize for Until {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What a gate needs to know that is not on the node.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub now: Timestamp,
    /// Whether the DaemonSet has a Ready pod on the named node, or `None` while that is not known.
    pub pod_ready: &'a dyn Fn(&DaemonSetName, &str) -> Option<bool>,
}

/// When a node is being planned, which decides what can be known about its gates.
#[derive(Clone, Copy)]
pub(crate) enum Moment<'a> {
    Registering,
    Updating { old: &'a Node },
    Observed(Surroundings<'a>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    pub taint: Taint,
    pub until: Vec<Until>,
    pub repeat: bool,
}

/// What a gate asks of one node.
pub(crate) struct Verdict {
    /// The node should have the taint.
    pub closed: bool,
    /// The record should say that the node has passed.
    pub passed: bool,
}

impl Until {
    fn holds(&self, node: &Node, around: Surroundings) -> Option<bool> {
        match self {
            Self::DaemonSet(name) => (around.pod_ready)(name, &node.name),
            Self::Condition { kind, status } => Some(
                node.conditions
                    .iter()
                    .any(|found| *found.kind == **kind && *found.status == **status),
            ),
        }
    }
}

impl Gate {
    pub(crate) fn slot(&self) -> Slot<'_> {
        Slot::taint(&self.taint.key, self.taint.effect)
    }

    /// The parts of `until` that are not known to hold.
    pub fn waits_for(&self, node: &Node, around: Surroundings) -> Vec<Until> {
        self.until
            .iter()
            .filter(|until| until.holds(node, around) != Some(true))
            .cloned()
            .collect()
    }

    /// `record` is `None` if it is unreadable. A gate that is not `enforced` only ever lifts.
    pub(crate) fn judge(
        &self,
        node: &Node,
        record: Option<&Record>,
        moment: Moment,
        enforced: bool,
    ) -> Verdict {
        let slot = self.slot();
        let tainted = node.get(&slot).is_some();
        let was_tainted = record
            .and_then(|record| record.entries.get(&slot))
            .is_some_and(|entry| entry.gate)
            || matches!(moment, Moment::Updating { old } if old.get(&slot).is_some());
        let passed = !self.repeat
            && (record.is_some_and(|record| record.passed.contains(&slot))
                || (was_tainted && !tainted));
        let around = match moment {
            _ if passed => {
                return Verdict {
                    closed: false,
                    passed,
                };
            }
            Moment::Registering => {
                return Verdict {
                    closed: tainted || enforced,
                    passed,
                };
            }
            Moment::Updating { .. } => {
                return Verdict {
                    closed: tainted,
                    passed,
                };
            }
            Moment::Observed(around) => around,
        };
        // Without a record there is no telling whether the node has passed.
        let may_catch_up = enforced
            && record.is_some()
            && node
                .created
                .is_some_and(|created| around.now.duration_since(created) < CATCH_UP);
        let holds = |wanted| {
            self.until
                .iter()
                .filter(|until| until.holds(node, around) == Some(wanted))
                .count()
        };
        if holds(true) == self.until.len() {
            // An old node that never had the taint cannot get it, so it needs no write to say so.
            Verdict {
                closed: false,
                passed: !self.repeat && (tainted || may_catch_up),
            }
        } else {
            let may_close = if self.repeat { enforced } else { may_catch_up };
            Verdict {
                closed: tainted || (may_close && holds(false) > 0),
                passed,
            }
        }
    }
}
