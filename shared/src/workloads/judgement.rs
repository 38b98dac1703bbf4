//! The consequences of a change to any number of nodes.
//!
//! `before` and `after` hold the same nodes in the same order, changed or not. With only some of
//! the unchanged ones, too much may be called stranded or closed, but never too little.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    budget,
    consequence::{Consequence, ConsequenceId, some_of},
    displacement::{Displaced, Fate},
    eviction::{self, Eviction},
    inventory::Workloads,
    pod::{Owner, Pod},
    site::{Site, leaves_load_balancers},
    stranding::Stranding,
};
use crate::input::wording::count;

/// A displaced pod to which something happens.
struct Outcome<'a> {
    displaced: Displaced<'a>,
    id: ConsequenceId,
    /// A drain evicts it, and so keeps to its budgets. A taint and a DaemonSet do not.
    drained: bool,
    broken_budgets: Vec<&'a str>,
}

impl<'a> Outcome<'a> {
    fn of(displaced: Displaced<'a>, is_drained: bool) -> Option<Self> {
        let drained = is_drained && !displaced.pod.owner.is_daemon_set();
        let id = match displaced.fate {
            Fate::Deselected => ConsequenceId::Deselected,
            Fate::Evicted { .. } => ConsequenceId::Evicted,
            _ if drained => ConsequenceId::Evicted,
            Fate::FailsOnRestart => ConsequenceId::FailsOnRestart,
            Fate::RunsOn => return None,
        };
        Some(Self {
            displaced,
            id,
            drained,
            broken_budgets: Vec::new(),
        })
    }

    fn seconds_left(&self) -> u64 {
        match self.displaced.fate {
            Fate::Evicted { after_seconds, .. } if !self.drained => after_seconds,
            _ => 0,
        }
    }
}

impl Workloads {
    /// Every consequence but `referenced`, in the order of the ids and then of the workloads.
    pub fn consequences(&self, before: &[Site], after: &[Site]) -> Vec<Consequence> {
        self.consequences_draining(before, after, |_| false)
    }

    /// The same, where a drain evicts the displaced pods of the nodes that `is_drained` names.
    pub fn consequences_draining(
        &self,
        before: &[Site],
        after: &[Site],
        is_drained: impl Fn(&str) -> bool,
    ) -> Vec<Consequence> {
        let mut found = self.without_a_place(before, after, true);
        found.extend(self.of_displaced_pods(&self.outcomes(before, after, is_drained)));
        found.extend(load_balancer(before, after));
        found.extend(opened(before, after));
        found.sort();
        found
    }

    /// Only `closed` and `stranded`, and the latter only of pods that exist: what a hold rests on.
    pub fn stranded_or_closed(&self, before: &[Site], after: &[Site]) -> Vec<Consequence> {
        self.without_a_place(before, after, false)
    }

    /// `deselected`, of the DaemonSets that lose every pod to a change of labels and gain no node.
    pub fn emptied_daemon_sets(&self, before: &[Site], after: &[Site]) -> Vec<Consequence> {
        let is_left_a_node = |pod: &Pod| {
            let template = self.template(&pod.owner);
            let placement = template.map_or(&*pod.placement, |set| &set.placement);
            before.iter().zip(after).any(|(before, after)| {
                let has_pod = || {
                    self.pods_on(&after.name)
                        .iter()
                        .any(|it| it.owner == pod.owner)
                };
                placement.selects_site(after) && (!placement.selects_site(before) || has_pod())
            })
        };
        let mut outcomes = self.outcomes(before, after, |_| false);
        let mut is_emptied = HashMap::new();
        outcomes.retain(|outcome| {
            let pod = outcome.displaced.pod;
            outcome.id == ConsequenceId::Deselected
                && *is_emptied
                    .entry(&pod.owner)
                    .or_insert_with(|| !is_left_a_node(pod))
        });
        self.of_displaced_pods(&outcomes)
    }

    /// Whether anything is closed, stranded or unjudged, which one more node could change.
    pub fn leaves_something_without_a_node(&self, before: &[Site], after: &[Site]) -> bool {
        closed(before, after).is_some() || !self.strandings(before, after, true).is_empty()
    }

    /// The workloads that would be called stranded if they used the default scheduler, each with
    /// the one that it uses.
    pub fn unjudged(&self, before: &[Site], after: &[Site]) -> Vec<(Owner, String)> {
        if !self.has_other_schedulers() {
            return Vec::new();
        }
        let strandings = self.strandings(before, after, true).into_iter();
        (strandings.filter_map(|found| Some((found.owner.clone(), found.scheduler?)))).collect()
    }

    /// The pods that the change deletes, by node, with the budgets that all of them together break.
    pub fn evictions(&self, before: &[Site], after: &[Site]) -> BTreeMap<String, Vec<Eviction>> {
        self.evictions_draining(before, after, |_| false)
    }

    /// The same, where a drain evicts the displaced pods of the nodes that `is_drained` names.
    pub fn evictions_draining(
        &self,
        before: &[Site],
        after: &[Site],
        is_drained: impl Fn(&str) -> bool,
    ) -> BTreeMap<String, Vec<Eviction>> {
        let (mut by_node, mut moved) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (before, after) in before.iter().zip(after) {
            let is_drained = is_drained(&before.name);
            for displaced in self.displaced(before, after) {
                if is_drained && !displaced.pod.owner.is_daemon_set() {
                    moved.push(displaced.pod);
                } else if let Some(eviction) = Eviction::of_displaced(&displaced) {
                    by_node
                        .entry(before.name.to_string())
                        .or_default()
                        .push(eviction);
                }
            }
        }
        eviction::mark(by_node.values_mut().flatten(), &self.budgets);
        // A drain keeps to budgets, and does not wait for a toleration to run out.
        for pod in moved {
            let evictions = by_node.entry(pod.node.to_string()).or_default();
            evictions.push(Eviction::by_drain(pod));
        }
        by_node
    }

    fn without_a_place(&self, before: &[Site], after: &[Site], idle: bool) -> Vec<Consequence> {
        let strandings = self.strandings(before, after, idle).into_iter();
        let stranded = strandings.filter(|found| found.scheduler.is_none());
        let closed = closed(before, after).into_iter();
        (closed.chain(stranded.map(Stranding::into_consequence))).collect()
    }

    fn outcomes(
        &self,
        before: &[Site],
        after: &[Site],
        is_drained: impl Fn(&str) -> bool,
    ) -> Vec<Outcome<'_>> {
        let mut outcomes = Vec::new();
        for (before, after) in before.iter().zip(after) {
            let is_drained = is_drained(&before.name);
            let displaced = self.displaced(before, after).into_iter();
            outcomes.extend(displaced.filter_map(|pod| Outcome::of(pod, is_drained)));
        }
        let deleted = outcomes.iter_mut();
        budget::for_each_broken(
            &self.budgets,
            deleted.filter(|it| !it.drained && it.id != ConsequenceId::FailsOnRestart),
            |outcome| {
                let pod = outcome.displaced.pod;
                pod.ready.then_some((pod.namespace(), &pod.labels))
            },
            |outcome, budget| outcome.broken_budgets.push(&budget.name),
        );
        outcomes
    }

    fn of_displaced_pods(&self, outcomes: &[Outcome]) -> Vec<Consequence> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for outcome in outcomes {
            let owner = &*outcome.displaced.pod.owner;
            groups.entry((outcome.id, owner)).or_default().push(outcome);
        }
        let mut replicas: HashMap<_, _> = groups.keys().map(|(_, owner)| (*owner, 0)).collect();
        if !replicas.is_empty() {
            let placed = (self.pods()).filter(|pod| pod.can_be_displaced() && !pod.node.is_empty());
            for pod in placed {
                replicas.entry(&pod.owner).and_modify(|pods| *pods += 1);
            }
        }
        let consequence = |((id, owner), group): ((ConsequenceId, &Owner), Vec<&Outcome>)| {
            let nodes = group.iter().map(|outcome| &*outcome.displaced.pod.node);
            let message = describe(id, owner, &group, replicas[owner]);
            Consequence::new(id, Some(owner.clone()), nodes, message)
        };
        groups.into_iter().map(consequence).collect()
    }
}

/// What becomes of a workload's pods in `group`, which is not empty, out of its `replicas`.
fn describe(id: ConsequenceId, owner: &Owner, group: &[&Outcome], replicas: usize) -> String {
    let causes: BTreeSet<_> = group.iter().map(|it| &it.displaced.cause).collect();
    let budgets: BTreeSet<_> = group.iter().flat_map(|it| &it.broken_budgets).collect();
    let pods = count(group.len(), "pod");
    let is_moved = group.iter().all(|outcome| outcome.drained);
    let is_bare = !group[0].displaced.pod.is_recreated();
    let mut message = match id {
        ConsequenceId::Deselected => format!("{owner} deletes {pods}"),
        _ if is_bare => format!("{owner} is lost"),
        _ if is_moved => format!("{owner} has {pods} moved by the drain"),
        _ => format!("{owner} loses {pods}"),
    };
    if id == ConsequenceId::FailsOnRestart {
        message.push_str(" when the kubelet next restarts");
    } else if let Some(seconds @ 1..) = group.iter().map(|it| it.seconds_left()).max() {
        message += &format!(" within {seconds}s");
    }
    if is_bare {
        message.push_str(", and nothing re-creates it");
    } else if id == ConsequenceId::Evicted && group.len() == replicas && !is_moved {
        message.push_str(", and no replica is left");
    }
    if !budgets.is_empty() {
        message += &format!(", which breaks the budget {}", some_of(budgets, ", "));
    }
    if is_moved {
        return format!("{message}: {}", some_of(causes, ", and "));
    }
    let way_out = group[0].displaced.cause.way_out();
    format!("{message}: {}; {way_out}", some_of(causes, ", and "))
}

/// The names of the nodes of whose change `holds` is true.
fn nodes_where<'a>(
    before: &'a [Site],
    after: &[Site],
    holds: impl Fn(&Site, &Site) -> bool,
) -> Option<Vec<&'a str>> {
    let pairs = before.iter().zip(after);
    let found = pairs.filter(|(before, after)| holds(before, after));
    let mut names: Vec<_> = found.map(|(before, _)| &*before.name).collect();
    names.sort_unstable();
    (!names.is_empty()).then_some(names)
}

fn closed(before: &[Site], after: &[Site]) -> Option<Consequence> {
    if after.iter().any(Site::takes_any_pod) {
        return None;
    }
    let nodes = nodes_where(before, after, |before, _| before.takes_any_pod())?;
    let message = format!(
        "no node is left for a pod without tolerations: this closes {} ({}); leave one open",
        count(nodes.len(), "node"),
        some_of(&nodes, ", "),
    );
    Some(Consequence::new(
        ConsequenceId::Closed,
        None,
        nodes,
        message,
    ))
}

fn load_balancer(before: &[Site], after: &[Site]) -> Option<Consequence> {
    let nodes = nodes_where(before, after, leaves_load_balancers)?;
    let message = format!(
        "external load balancers drop {} ({}); see that the others can carry the traffic",
        count(nodes.len(), "node"),
        some_of(&nodes, ", "),
    );
    let id = ConsequenceId::LoadBalancer;
    Some(Consequence::new(id, None, nodes, message))
}

fn opened(before: &[Site], after: &[Site]) -> Option<Consequence> {
    let opens = |before: &Site, after: &Site| !before.is_open() && after.is_open();
    let nodes = nodes_where(before, after, opens)?;
    let message = format!(
        "no hard taint is left on {} ({}), so any pod may land there",
        count(nodes.len(), "node"),
        some_of(&nodes, ", "),
    );
    Some(Consequence::new(
        ConsequenceId::Opened,
        None,
        nodes,
        message,
    ))
}
