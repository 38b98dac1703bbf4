//! A pool at zero has no node to judge, so an edit is judged by the pods that wait for it: on the
//! node that each of them asks for, as that would register before the edit and after it.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use super::shifts::needs_pods;
use crate::{
    fleet::roster::Roster,
    model::{
        gate::Moment,
        node::Node,
        plan::{Change, Field},
        record::Record,
        taint::Effect,
    },
    nodes::{desired::Desired, joining::Joining},
    policy::{Audit, NodeRule, Policy, When},
    workloads::{Placement, Shift, Site, Workloads},
};

/// How many different needs of waiting pods are judged.
const MAX_NEEDS: usize = 100;

/// The pods that wait for one pool, and the nodes that would do for them.
pub(super) struct Vacancy {
    pub pods: Workloads,
    pub shifts: Vec<Shift>,
}

/// Whether the rule could keep a pod off a node that registers.
pub(super) fn may_close_a_pool(rule: &NodeRule) -> bool {
    rule.matches.conditions().next().is_none()
        && (rule.present.iter()).any(|it| {
            matches!(
                it.kind.effect(),
                Some(Effect::NoSchedule | Effect::NoExecute)
            )
        })
}

pub(super) fn vacancies(
    roster: &Roster,
    workloads: &Workloads,
    [baseline, policy]: [&Policy; 2],
    now: Timestamp,
) -> Vec<Vacancy> {
    let waiting = || {
        workloads
            .pods_on("")
            .iter()
            .filter(|it| it.can_be_displaced())
    };
    let mut seen = HashSet::new();
    let needs = waiting()
        .map(|pod| &pod.placement)
        .filter(|it| seen.insert(*it));
    // A change to a joining node is never judged, so such a node does not stand for its pool.
    let joined = || roster.members().filter(|it| it.joining == Joining::No);
    let vacant = (needs.take(MAX_NEEDS))
        .filter(|needs| joined().all(|it| !needs.selects_site(&it.node.site())));
    let vacancy = |needs: &Arc<Placement>| {
        let shift = |labels| {
            let mut node = Node::default();
            (node.name, node.labels) = ("the next node of its pool".to_owned(), labels);
            let [was, is] = [baseline, policy].map(|policy| stamp(policy, &node, now));
            let site = Site::of(&node);
            Shift {
                suspects: is.iter().filter(|it| !was.contains(it)).cloned().collect(),
                ..Shift::new(site.after(&was), site.after(&is))
            }
        };
        let mut pods = Workloads::default();
        for pod in waiting().filter(|pod| pod.placement == *needs) {
            pods.add_pod(pod.clone());
        }
        let shifts = needs.wanted_labels().into_iter().map(shift).collect();
        Vacancy { pods, shifts }
    };
    let all = vacant.map(vacancy);
    all.filter(|it: &Vacancy| it.shifts.iter().any(|it| !it.suspects.is_empty()))
        .collect()
}

/// Tells `workloads` what the policy would do to the next node of each of Karpenter's pools, so that
/// a pool which it closes is no place to go. Karpenter launches no node for a label that it adds.
pub fn stamp_node_pools(
    policy: &Policy,
    workloads: &mut Workloads,
    sites: impl Iterator<Item = Site>,
    now: Timestamp,
) {
    workloads.stamp_node_pools(sites, |node| {
        let mut changes = stamp(policy, node, now);
        changes.retain(|change| change.field == Field::Taint || change.old.is_some());
        changes
    });
}

/// What the policy gives the node for good.
fn stamp(policy: &Policy, node: &Node, now: Timestamp) -> Vec<Change> {
    let (record, when) = (Record::default(), When::At(now));
    let desired = Desired::of(
        policy,
        node,
        Some(&record),
        Moment::Registering,
        Audit::Honoured,
        when,
    );
    let lasting = desired.steps().filter(|step| needs_pods(policy, step));
    lasting.map(|step| step.change).collect()
}
