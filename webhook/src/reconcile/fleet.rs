//! What is known of every node, and which to write next. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use nodestamp_shared::{
    model::{
        gate::{DaemonSetName, Surroundings},
        node::Node,
        plan::{Change, Field},
        taint::Effect,
    },
    nodes::node_plan::{ClosedGate, Impact, NodePlan, Scope},
    policy::Policy,
};
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::{
    backoff::{Backoff, fingerprint},
    daemon_sets::{DaemonSets, News},
    pace::Pace,
    write::{Job, Outcome},
};
use crate::telemetry::metrics::Metrics;

#[derive(Default)]
pub struct Tracked {
    pub node: Node,
    pub impact: Impact,
    /// The rules that ask for a disruptive change.
    pub disrupted_by: Box<[String]>,
    pub gates: Box<[ClosedGate]>,
    pub gated_since: Option<Timestamp>,
    pub backoff: Backoff,
    /// Of the findings and problems last reported, so that each is reported once.
    reported: u64,
    queued: bool,
    writing: bool,
    /// It was there before the list that is under way, and has not come in it yet.
    unconfirmed: bool,
}

/// Where a node joins the queue.
#[derive(Clone, Copy)]
enum Turn {
    /// A node that has just joined or changed does not wait for a rollout to the whole fleet.
    First,
    Last,
}

pub struct Fleet<'a> {
    policy: Arc<Policy>,
    metrics: &'a Metrics,
    pub nodes: BTreeMap<String, Box<Tracked>>,
    pub daemon_sets: DaemonSets,
    pub pace: Pace,
    /// No list is under way, so `nodes` is the whole cluster.
    pub complete: bool,
    /// Something changed since the last report.
    pub dirty: bool,
    /// How many nodes wait for a disruptive change.
    pub disrupted: usize,
    was_held: bool,
    queue: VecDeque<String>,
    awaiting_eviction: BTreeSet<String>,
    backing_off: BTreeSet<(Instant, String)>,
}

impl<'a> Fleet<'a> {
    pub fn new(policy: Arc<Policy>, metrics: &'a Metrics, now: Instant) -> Self {
        Self {
            policy,
            metrics,
            nodes: BTreeMap::new(),
            daemon_sets: DaemonSets::default(),
            pace: Pace::new(now),
            complete: false,
            dirty: true,
            disrupted: 0,
            was_held: false,
            queue: VecDeque::new(),
            awaiting_eviction: BTreeSet::new(),
            backing_off: BTreeSet::new(),
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// It follows from the nodes and the policy alone, so no restart can lose it.
    pub fn is_held(&self) -> bool {
        self.policy
            .rollout()
            .holds(self.disrupted, self.nodes.len())
    }

    /// Plans every node anew before any is written, so that the hold sees the policy's whole effect.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.dirty = true;
        if Arc::ptr_eq(&policy, &self.policy) {
            return;
        }
        self.daemon_sets.keep_only(&policy);
        self.policy = policy;
        self.nodes
            .values_mut()
            .for_each(|tracked| tracked.backoff = Backoff::default());
        self.assess_all();
    }

    pub fn daemon_set_changed(&mut self, name: &DaemonSetName, news: News) {
        match self.daemon_sets.apply(name, news) {
            Some(node) => self.assess(&node, Turn::First),
            None => self.assess_all(),
        }
    }

    pub fn begin_list(&mut self) {
        self.complete = false;
        self.nodes
            .values_mut()
            .for_each(|tracked| tracked.unconfirmed = true);
    }

    pub fn end_list(&mut self) {
        let gone = self.nodes.values().filter(|tracked| tracked.unconfirmed);
        let gone: Vec<_> = gone
            .map(|tracked| (tracked.node.name.clone(), tracked.node.uid.clone()))
            .collect();
        gone.iter().for_each(|(name, uid)| self.forget(name, uid));
        (self.complete, self.dirty) = (true, true);
    }

    pub fn observe(&mut self, node: Node, now: Instant) {
        let name = node.name.clone();
        let tracked = self.nodes.entry(name.clone()).or_default();
        // The answer to our own write can overtake the watch. A list is always believed.
        let version = |node: &Node| node.resource_version.parse::<u64>().ok();
        let older = version(&node)
            .zip(version(&tracked.node))
            .is_some_and(|(new, known)| new < known);
        if !std::mem::take(&mut tracked.unconfirmed) && older {
            return;
        }
        let old = std::mem::replace(&mut tracked.node, node);
        if old.plans_like(&tracked.node) {
            return;
        }
        tracked.backoff.expire(now);
        if old.uid != tracked.node.uid {
            (tracked.backoff, tracked.gated_since) = (Backoff::default(), None);
        }
        let mut evicting = tracked
            .node
            .taints()
            .iter()
            .filter(|taint| taint.effect == Effect::NoExecute);
        let evicted = tracked.impact == Impact::Evicting
            && evicting.any(|taint| !old.taints().contains(taint));
        self.assess(
            &name,
            if self.complete {
                Turn::First
            } else {
                Turn::Last
            },
        );
        if evicted
            && self
                .nodes
                .get(&name)
                .is_some_and(|tracked| tracked.impact != Impact::Evicting)
        {
            self.pace.saw_eviction(&name, now);
        }
    }

    pub fn forget(&mut self, name: &str, uid: &str) {
        if self
            .nodes
            .get(name)
            .is_some_and(|tracked| tracked.node.uid == uid)
            && let Some(tracked) = self.nodes.remove(name)
        {
            self.disrupted -= usize::from(tracked.impact > Impact::Harmless);
            self.awaiting_eviction.remove(name);
            self.dirty = true;
        }
    }

    /// The next write that may be made now.
    pub fn next_job(&mut self, now: Instant) -> Option<Job> {
        if !self.complete {
            return None;
        }
        let held = self.is_held();
        if std::mem::replace(&mut self.was_held, held) && !held {
            self.assess_all();
        }
        while self.backing_off.first().is_some_and(|(at, _)| *at <= now) {
            let (_, name) = self.backing_off.pop_first()?;
            self.assess(&name, Turn::Last);
        }
        loop {
            let may_evict = !held && self.next_eviction().is_some_and(|at| at <= now);
            let its_turn = may_evict
                .then(|| self.pace.take_turn(&mut self.awaiting_eviction))
                .flatten();
            let evicts = its_turn.is_some();
            let name = its_turn.or_else(|| self.queue.pop_front())?;
            let Some(tracked) = self.nodes.get_mut(&name) else {
                continue;
            };
            tracked.queued &= evicts;
            if tracked.writing || tracked.impact == Impact::None {
                continue;
            }
            if let Some(at) = tracked.backoff.waits_until(now) {
                self.backing_off.insert((at, name));
                continue;
            }
            let evicts = may_evict && tracked.impact == Impact::Evicting;
            let waits_to_evict = tracked.impact == Impact::Evicting && !evicts;
            // Half of a swap of taints would open the node, so the rest waits with the eviction.
            let scope = if held || waits_to_evict {
                Scope::Harmless
            } else {
                Scope::All
            };
            if waits_to_evict {
                self.awaiting_eviction.insert(name.clone());
            }
            let planned = plan(&self.policy, &self.daemon_sets, &tracked.node, scope);
            if !planned.plan.is_empty() {
                tracked.writing = true;
                if evicts {
                    self.pace.start(&name);
                }
                let Node {
                    uid,
                    resource_version,
                    ..
                } = &tracked.node;
                let (uid, resource_version) = (uid.clone(), resource_version.clone());
                return Some(Job {
                    node: name,
                    uid,
                    resource_version,
                    plan: planned.plan,
                    evicts,
                });
            }
            // A missed gate stops being due as the node ages.
            if planned.impact != tracked.impact {
                self.assess(&name, Turn::Last);
            }
        }
    }

    /// When time alone will allow another write.
    pub fn next_wake(&self) -> Option<Instant> {
        let eviction = self
            .next_eviction()
            .filter(|_| !self.is_held() && !self.awaiting_eviction.is_empty());
        eviction
            .into_iter()
            .chain(self.backing_off.first().map(|(at, _)| *at))
            .min()
            .filter(|_| self.complete)
    }

    pub fn finished(&mut self, job: &Job, outcome: Outcome, now: Instant) {
        if let Some(tracked) = self.nodes.get_mut(&job.node) {
            tracked.writing = false;
            let before = tracked.backoff.trouble.clone();
            match &outcome {
                Outcome::Stored(_) => {
                    let changes: Vec<_> = job.plan.changes.iter().map(Change::to_string).collect();
                    info!(
                        node = job.node,
                        changes = changes.join(", "),
                        "patched node"
                    );
                    let repeats = |change: &&Change| {
                        change.field == Field::Taint
                            && self
                                .policy
                                .gates()
                                .any(|gate| gate.repeat && gate.taint.key == change.key)
                    };
                    for change in job.plan.changes.iter().filter(repeats) {
                        tracked.backoff.forget_opposite(change);
                    }
                    // The record follows other changes.
                    let alone = job.plan.changes.len() == 1;
                    let contested = job
                        .plan
                        .changes
                        .iter()
                        .filter(|c| alone || c.field != Field::Annotation);
                    tracked.backoff.wrote(contested, now);
                }
                Outcome::Stale(_) => tracked.backoff.conflicted(now),
                Outcome::Refused(error) | Outcome::Unknown(error) => {
                    tracked.backoff.failed(error.clone(), now)
                }
                Outcome::Gone => {}
            }
            if let Some(trouble) = tracked
                .backoff
                .trouble
                .as_ref()
                .filter(|trouble| before.as_ref() != Some(trouble))
            {
                warn!(node = job.node, trouble, "backing off from a node");
            }
        }
        let may_have_evicted = matches!(outcome, Outcome::Stored(_) | Outcome::Unknown(_));
        match outcome {
            Outcome::Stored(node) | Outcome::Stale(node) if self.nodes.contains_key(&job.node) => {
                self.observe(node, now)
            }
            Outcome::Gone => self.forget(&job.node, &job.uid),
            _ => {}
        }
        if job.evicts {
            self.pace.finish(may_have_evicted, now);
        }
        self.assess(&job.node, Turn::Last);
    }

    /// The changes that are due for a node.
    pub fn due(&self, node: &Node) -> NodePlan {
        plan(&self.policy, &self.daemon_sets, node, Scope::All)
    }

    fn next_eviction(&self) -> Option<Instant> {
        self.pace.next(self.policy.rollout().eviction_interval)
    }

    fn assess_all(&mut self) {
        let names: Vec<_> = self.nodes.keys().cloned().collect();
        names.iter().for_each(|name| self.assess(name, Turn::Last));
    }

    /// Plans a node, and queues it if it is out of line.
    fn assess(&mut self, name: &str, turn: Turn) {
        self.dirty = true;
        let total = self.nodes.len();
        let Some(tracked) = self.nodes.get_mut(name) else {
            return;
        };
        let planned = plan(&self.policy, &self.daemon_sets, &tracked.node, Scope::All);
        self.disrupted += usize::from(planned.impact > Impact::Harmless);
        self.disrupted -= usize::from(tracked.impact > Impact::Harmless);
        tracked.impact = planned.impact;
        tracked.note(&planned, &self.policy, self.metrics);
        tracked.disrupted_by = planned
            .disruptive
            .into_iter()
            .filter_map(|change| change.rule)
            .collect();
        let repeating = |closed: &ClosedGate| {
            self.policy
                .gates()
                .any(|gate| gate.repeat && gate.taint == closed.taint)
        };
        let since = || {
            tracked
                .node
                .created
                .filter(|_| !planned.gates.iter().all(repeating))
                .unwrap_or_else(Timestamp::now)
        };
        tracked.gated_since =
            (!planned.gates.is_empty()).then(|| tracked.gated_since.unwrap_or_else(since));
        tracked.gates = planned.gates.into();

        if planned.impact != Impact::Evicting {
            self.awaiting_eviction.remove(name);
        }
        match turn {
            _ if planned.impact == Impact::None => tracked.backoff.recovered(),
            // It may be queued further back already; that turn will find nothing to do.
            Turn::First if self.queue.len() < 2 * total => self.queue.push_front(name.to_owned()),
            _ if !std::mem::replace(&mut tracked.queued, true) => {
                self.queue.push_back(name.to_owned())
            }
            _ => {}
        }
    }
}

impl Tracked {
    fn note(&mut self, planned: &NodePlan, policy: &Policy, metrics: &Metrics) {
        let skipped: Vec<_> = planned.skipped.iter().map(ToString::to_string).collect();
        let print = fingerprint(&(&planned.audit, &skipped, planned.unreadable.is_some()));
        if std::mem::replace(&mut self.reported, print) == print {
            return;
        }
        let node = &self.node.name;
        for change in &planned.audit {
            metrics.found(policy, change.rule.as_deref().unwrap_or_default());
            debug!(node, rule = change.rule, %change, "audit finding");
        }
        skipped
            .iter()
            .for_each(|skipped| info!(node, skipped, "entry skipped"));
        if let Some(problem) = planned.unreadable {
            warn!(node, %problem, "record left as it is");
        }
    }
}

fn plan(policy: &Policy, daemon_sets: &DaemonSets, node: &Node, scope: Scope) -> NodePlan {
    let pod_ready = |name: &DaemonSetName, node: &str| daemon_sets.pod_ready(name, node);
    policy.plan_node(
        node,
        Surroundings {
            now: Timestamp::now(),
            pod_ready: &pod_ready,
        },
        scope,
    )
}
