//! Gates: a taint that keeps pods off a node until the node is ready for them.

use std::{borrow::Cow, fmt};

use jiff::{SignedDuration, Timestamp};

use crate::{
    input::duration,
    model::{
        condition::{ConditionTest, STATUSES, Verdict},
        node::Node,
        record::Record,
        slot::{Slot, SlotKind},
        taint::{Effect, Taint},
    },
};

/// The key of the `NoSchedule` taint that keeps pods off a node until nodestamp has stamped it.
pub const JOIN_GUARD: &str = "readiness.k8s.io/nodestamp";
/// What stands for a rule's name where the join guard is lifted. No rule can be called this.
pub const JOIN_GUARD_RULE: &str = "(join guard)";
pub(crate) static JOIN_GUARD_SLOT: Slot = Slot {
    kind: SlotKind::Taint(Effect::NoSchedule),
    key: Cow::Borrowed(JOIN_GUARD),
};

const YOUTH: SignedDuration = SignedDuration::from_mins(10);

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
    /// The node's condition of this type has this status. The status may have `!` before it, for
    /// any other, and ` for DURATION` after it.
    Condition { kind: String, status: String },
}

impl fmt::Display for Until {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DaemonSet(name) => write!(f, "daemonSet {name}"),
            Self::Condition { kind, status } => match status.strip_prefix('!') {
                Some(status) => write!(f, "condition {kind}!={status}"),
                None => write!(f, "condition {kind}={status}"),
            },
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
pub struct GateFacts<'a> {
    pub now: Timestamp,
    /// Whether the DaemonSet has a Ready pod on the named node, or `None` while that is not known.
    pub pod_ready: &'a dyn Fn(&DaemonSetName, &str) -> Option<bool>,
}

/// When a node is being planned, which decides what can be known about its gates.
#[derive(Clone, Copy)]
pub(crate) enum Moment<'a> {
    Registering,
    Updating {
        old: &'a Node,
    },
    /// An update of a node that is still joining, which is stamped as at its creation.
    Joining {
        old: &'a Node,
    },
    Observed(GateFacts<'a>),
}

impl<'a> Moment<'a> {
    /// The node as it is stored, while an update of it is being admitted.
    pub fn old(self) -> Option<&'a Node> {
        match self {
            Self::Updating { old } | Self::Joining { old } => Some(old),
            Self::Registering | Self::Observed(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gate {
    pub taint: Taint,
    pub until: Vec<Until>,
    pub repeat: bool,
}

/// Where a node stands with one gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It should have the taint.
    Closed,
    /// It should not, for now.
    Open,
    /// It has been through, and the record should say so: the taint never returns.
    Passed,
}

impl Stage {
    fn closed_if(closed: bool) -> Self {
        if closed { Self::Closed } else { Self::Open }
    }
}

impl From<&ConditionTest> for Until {
    fn from(test: &ConditionTest) -> Self {
        let sign = if test.negated { "!" } else { "" };
        let lasting = test.duration().map(|duration| format!(" for {duration}"));
        Self::Condition {
            kind: test.kind.clone(),
            status: [sign, test.status, &lasting.unwrap_or_default()].concat(),
        }
    }
}

impl Until {
    /// The reverse of `from`. It runs at every judgement, so it checks nothing that loading has.
    pub(crate) fn condition(&self) -> Option<ConditionTest> {
        let Self::Condition { kind, status } = self else {
            return None;
        };
        let (status, lasting) = status.split_once(" for ").unwrap_or((status, "0"));
        let negated = status.strip_prefix('!');
        let status = negated.unwrap_or(status);
        Some(ConditionTest {
            kind: kind.clone(),
            status: STATUSES.into_iter().find(|known| *known == status)?,
            negated: negated.is_some(),
            lasting: duration::parse(lasting).ok()?,
        })
    }

    fn verdict(&self, node: &Node, facts: GateFacts) -> Verdict {
        match self {
            Self::DaemonSet(name) => {
                (facts.pod_ready)(name, &node.name).map_or(Verdict::Unknown(None), Verdict::of)
            }
            Self::Condition { .. } => (self.condition())
                .map_or(Verdict::Fails, |test| test.verdict(node, Some(facts.now))),
        }
    }
}

impl Gate {
    pub(crate) fn slot(&self) -> Slot<'_> {
        Slot::taint(&self.taint.key, self.taint.effect)
    }

    /// The parts of `until` that are not known to hold.
    pub fn waits_for(&self, node: &Node, facts: GateFacts) -> Vec<Until> {
        self.until
            .iter()
            .filter(|until| until.verdict(node, facts) != Verdict::Holds)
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
    ) -> Stage {
        if !self.repeat {
            if record.is_some_and(|record| record.passed.contains(&self.slot())) {
                return Stage::Passed;
            }
            if enforced
                && moment
                    .old()
                    .is_some_and(|old| self.is_swept_away(old, node))
            {
                return Stage::Closed;
            }
            if self.was_removed(node, record, moment) {
                return Stage::Passed;
            }
        }
        let tainted = node.get(&self.slot()).is_some();
        let facts = match moment {
            Moment::Registering => return Stage::closed_if(tainted || enforced),
            Moment::Updating { .. } => return Stage::closed_if(tainted),
            Moment::Joining { old } => {
                return Stage::closed_if(tainted || (enforced && old.get(&self.slot()).is_none()));
            }
            Moment::Observed(facts) => facts,
        };

        // Without a record there is no telling whether the node has passed.
        let may_catch_up = record.is_some() && (is_young(node, facts.now) || has_join_guard(node));
        let may_close = enforced && (self.repeat || may_catch_up);
        match self.fitness(node, facts) {
            // An old node that never had the taint cannot get it, so it needs no write to say so.
            Verdict::Holds if !self.repeat && (tainted || may_close) => Stage::Passed,
            Verdict::Holds => Stage::Open,
            // The node is known not to have been fit for long enough, so it has yet to pass.
            Verdict::Unknown(Some(_)) if !self.repeat => Stage::closed_if(tainted || may_close),
            Verdict::Unknown(_) => Stage::closed_if(tainted),
            Verdict::Fails => Stage::closed_if(tainted || may_close),
        }
    }

    /// Whether a write drops the taint along with other changes to the list. A tool that writes the
    /// whole list, as `kubectl apply` and Terraform do, does not mean to pass the gate.
    fn is_swept_away(&self, old: &Node, new: &Node) -> bool {
        let slot = self.slot();
        let changes_another = || {
            let taints = old.taints().iter().chain(new.taints());
            let mut slots = taints.map(|taint| Slot::taint(&taint.key, taint.effect));
            slots.any(|other| other != slot && old.get(&other) != new.get(&other))
        };
        old.get(&slot).is_some() && new.get(&slot).is_none() && changes_another()
    }

    /// Whether someone has removed the taint by hand.
    fn was_removed(&self, node: &Node, record: Option<&Record>, moment: Moment) -> bool {
        let slot = self.slot();
        let recorded_closed = record
            .and_then(|record| record.entries.get(&slot))
            .is_some_and(|entry| entry.gate);
        let was_closed =
            recorded_closed || moment.old().is_some_and(|old| old.get(&slot).is_some());
        was_closed && node.get(&slot).is_none()
    }

    /// What is known of all parts of `until` together.
    pub(crate) fn fitness(&self, node: &Node, facts: GateFacts) -> Verdict {
        let each = self.until.iter().map(|until| until.verdict(node, facts));
        each.fold(Verdict::Holds, Verdict::and)
    }
}

/// When the node stops being young enough to be joining, or to get a gate that it missed.
pub(crate) fn young_until(node: &Node) -> Option<Timestamp> {
    node.created?.checked_add(YOUTH).ok()
}

pub(crate) fn is_young(node: &Node, now: Timestamp) -> bool {
    young_until(node).is_some_and(|end| now < end)
}

pub(crate) fn has_join_guard(node: &Node) -> bool {
    node.get(&JOIN_GUARD_SLOT).is_some()
}
