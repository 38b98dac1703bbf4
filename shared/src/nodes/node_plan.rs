//! The policy's plan for a node that exists: what the reconciler and `policy sync` apply.

use crate::{
    model::{
        gate::{Moment, Surroundings, Until},
        node::Node,
        plan::{Change, Plan},
        record::{Record, Unreadable},
        slot::Slot,
        taint::{Effect, Taint},
    },
    nodes::{
        desired::{Desired, Reason, Skipped, Want},
        draft::Draft,
    },
    policy::{Audit, Policy},
};

/// What a change can do to running pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Impact {
    /// No change at all.
    #[default]
    None,
    /// An addition, a lifted gate or an update of the record.
    Harmless,
    /// Removing or changing a label or taint can delete DaemonSet pods, or open a dedicated node.
    Disruptive,
    /// A new or changed `NoExecute` taint evicts at once, and ignores disruption budgets.
    Evicting,
}

impl Impact {
    /// Of bringing a slot from the value `from` to the wanted one.
    pub(crate) fn of(slot: &Slot, from: Option<&str>, want: &Want) -> Self {
        match (from, want.value.as_deref(), want.reason) {
            (from, to, _) if from == to => Self::None,
            (_, Some(_), _) if slot.effect == Some(Effect::NoExecute) => Self::Evicting,
            (None, _, _) | (_, _, Reason::Gate { .. } | Reason::CleanUp { gate: true }) => {
                Self::Harmless
            }
            _ => Self::Disruptive,
        }
    }
}

/// Which of the due changes to plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Harmless,
}

/// A gate that a node waits at, or will once its plan is applied.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedGate {
    pub rule: String,
    pub taint: Taint,
    pub waits_for: Vec<Until>,
}

/// A taint or label that a rule wants and the node has, but that is not recorded. It stays when
/// the rule goes, unless the rule says `adopt`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct NotOurs {
    pub rule: String,
    pub entry: String,
}

pub struct NodePlan {
    pub plan: Plan,
    /// The worst of the changes that are due, in scope or not.
    pub impact: Impact,
    /// The due changes that are more than harmless, in scope or not.
    pub disruptive: Vec<Change>,
    /// What rules in audit would change besides.
    pub audit: Vec<Change>,
    pub gates: Vec<ClosedGate>,
    pub skipped: Vec<Skipped>,
    pub not_ours: Vec<NotOurs>,
    pub unreadable: Option<Unreadable>,
}

impl Policy {
    pub fn plan_node(&self, node: &Node, around: Surroundings, scope: Scope) -> NodePlan {
        let read = Record::read(node.record.as_deref());
        let record = read.as_ref().ok();
        let desired = Desired::of(
            self,
            node,
            record,
            Moment::Observed(around),
            Audit::Honoured,
        );
        let mut draft = Draft::new(node);
        let mut impact = Impact::None;
        let mut disruptive = Vec::new();
        for (slot, want) in desired.due() {
            let this = Impact::of(slot, node.get(slot), want);
            impact = impact.max(this);
            if this > Impact::Harmless {
                disruptive.extend(slot.change(
                    node.get(slot),
                    want.value.as_deref(),
                    Some(want.rule),
                ));
            }
            if scope == Scope::All || this == Impact::Harmless {
                draft.set(slot, want.value.as_deref(), want.rule);
            }
        }
        let next = draft.record(&desired, None);
        let plan = match &next {
            Some(next) if Some(next) != record => draft.plan_with(next.write().as_deref()),
            _ => draft.plan(),
        };

        let (mut gates, mut not_ours) = (Vec::new(), Vec::new());
        for (slot, want) in &desired.wants {
            let rule = || want.rule.to_owned();
            match (want.reason, want.value.as_deref()) {
                (Reason::Gate { gate, .. }, Some(_)) => {
                    gates.push(ClosedGate {
                        rule: rule(),
                        taint: gate.taint.clone(),
                        waits_for: gate.waits_for(node, around),
                    });
                }
                (Reason::Present { adopt: false }, Some(value))
                    if node.get(slot).is_some() && desired.recorded(slot).is_none() =>
                {
                    not_ours.push(NotOurs {
                        rule: rule(),
                        entry: slot.holding(value),
                    });
                }
                _ => {}
            }
        }
        NodePlan {
            impact: if plan.is_empty() {
                impact
            } else {
                impact.max(Impact::Harmless)
            },
            plan,
            disruptive,
            audit: audited(&desired, around),
            gates,
            skipped: desired.skipped.clone(),
            not_ours,
            unreadable: read.as_ref().err().copied(),
        }
    }
}

fn audited(desired: &Desired, around: Surroundings) -> Vec<Change> {
    if !desired.policy.audits_nodes() {
        return Vec::new();
    }
    let enforced = Desired::of(
        desired.policy,
        desired.node,
        desired.record,
        Moment::Observed(around),
        Audit::Ignored,
    );
    let besides = enforced.due().filter(|(slot, want)| {
        desired
            .wants
            .get(*slot)
            .is_none_or(|real| real.value != want.value)
    });
    besides
        .filter_map(|(slot, want)| {
            slot.change(
                desired.node.get(slot),
                want.value.as_deref(),
                Some(want.rule),
            )
        })
        .collect()
}
