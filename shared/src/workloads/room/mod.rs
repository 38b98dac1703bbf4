//! Whether pods have room: the scheduler's hard filters, run over a cluster as it would be.
//!
//! ```text
//! Room ── Hosts      each node's pods and what is free, in groups of nodes that are alike
//!     └── Tallies    for each affinity, anti-affinity and spread: the pods in each domain
//!
//! batch proof                many pods at once, and whether "no room" is certain
//! class                      the pods that no filter can tell apart
//! trial                      one pod on every node, with all that is in the way
//! examples                   the pods that stand for a workload
//! growth node_pools          the nodes that an autoscaler could add
//! search reason              a node for one pod, or why there is none
//! filters                    one rule each
//! tally hosts                the state above
//! ```

mod batch;
mod class;
mod examples;
mod filters;
mod growth;
mod hosts;
mod node_pools;
mod proof;
mod reason;
mod search;
mod tally;
mod trial;

use std::{cmp::Reverse, collections::HashMap, rc::Rc};

pub use self::{
    batch::Shortage,
    growth::Pool,
    trial::{Cause, Refusal, Trial},
};
use self::{
    filters::{Candidate, Neighbours},
    hosts::Hosts,
    reason::Offer,
    tally::Tallies,
};
use super::{consequence::some_of, inventory::Workloads, pod::Pod, site::Site, topology::HOSTNAME};

/// What has become of a pod by the time that its replacement looks for a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Old {
    /// It was evicted first.
    Gone,
    /// It still runs, so anti-affinity and spread count it.
    Running,
}

/// Whether pods have a place, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Fits,
    /// Only by pushing out pods of lower priority, which it names.
    Preempts(String),
    /// Only if an autoscaler adds a node.
    NeedsNode(String),
    Unknown(String),
    NoRoom(String),
}

impl Verdict {
    /// Empty for [`Verdict::Fits`].
    pub fn reason(&self) -> &str {
        match self {
            Self::Fits => "",
            Self::Preempts(it) | Self::NeedsNode(it) | Self::Unknown(it) | Self::NoRoom(it) => it,
        }
    }

    /// With the reason why no node that exists will do, before its own.
    fn after(mut self, first: &str) -> Self {
        if let Self::NeedsNode(reason) | Self::Unknown(reason) = &mut self {
            *reason = format!("{first}; {reason}");
        }
        self
    }
}

/// A cluster in which pods are placed one after another, each taking room from the next.
#[derive(Clone)]
pub struct Room<'a> {
    workloads: &'a Workloads,
    sites: &'a [Site],
    hosts: Hosts<'a>,
    tallies: Tallies<'a>,
    pools: Rc<[Pool<'a>]>,
    /// The nodes that were found for the pods that wait for one, by namespace and name.
    promised: HashMap<(&'a str, &'a str), (usize, &'a Pod)>,
    /// No pod on a node has a lower one.
    lowest_priority: i32,
    last_preempted: usize,
    /// By [`Candidate::reach_id`], since a pod was last placed.
    offers: HashMap<Vec<usize>, Rc<Offer>>,
}

impl<'a> Room<'a> {
    /// `workloads` must have all pods of these nodes. Those that are terminating count as gone,
    /// and those that wait for a node are placed first.
    pub fn new(workloads: &'a Workloads, sites: &'a [Site]) -> Self {
        let staying = |node: &str| {
            let pods = workloads
                .pods_on(node)
                .iter()
                .chain(workloads.mirrors_on(node));
            pods.filter(|pod| !pod.terminating).collect()
        };
        let mut keys = workloads.label_keys();
        let terms = workloads
            .distinct
            .demands
            .iter()
            .flat_map(|demand| demand.terms());
        keys.extend(terms.map(|term| term.key.as_str()));
        let priorities = workloads
            .distinct
            .demands
            .iter()
            .map(|demand| demand.priority);
        let mut room = Self {
            workloads,
            sites,
            hosts: Hosts::new(sites, keys, staying),
            tallies: Tallies::new(&workloads.namespaces),
            pools: Pool::all(workloads, sites).into(),
            promised: HashMap::new(),
            lowest_priority: priorities.min().unwrap_or(0),
            last_preempted: 0,
            offers: HashMap::new(),
        };
        room.learn(workloads.pods());
        room.place_waiting();
        room
    }

    /// Finds a place for the pod's replacement, and reserves it.
    ///
    /// [`Verdict::NoRoom`] means that there is none beside the places reserved so far. The pod is
    /// then taken to stay where it is.
    pub fn place(&mut self, pod: &'a Pod, old: Old) -> Verdict {
        let candidate = self.candidate(pod);
        let home = (self.home(pod)).filter(|_| old == Old::Gone || pod.node.is_empty());
        let left = home.filter(|at| self.take_off(*at, pod));
        let victims = self.seat(&candidate);
        if let Some(doubt) = self.doubt(pod) {
            return Verdict::Unknown(doubt);
        }
        match victims {
            Some(victims) if victims.is_empty() => Verdict::Fits,
            Some(victims) => Verdict::Preempts(pushes_out(&victims)),
            None => {
                let reason = self.reason(&candidate, 1);
                let by_growing = self.by_growing(&candidate);
                left.into_iter().for_each(|at| self.add(at, pod));
                by_growing.map_or(Verdict::NoRoom(reason.clone()), |it| it.after(&reason))
            }
        }
    }

    /// Why the filters here do not settle where the pod can go.
    fn doubt(&self, pod: &Pod) -> Option<String> {
        let demand = &pod.demand;
        if let Some(scheduler) = &pod.placement.scheduler {
            return Some(format!("it uses the scheduler {scheduler}"));
        }
        if demand.has_resource_claims {
            return Some("it has resource claims".to_owned());
        }
        let has_namespaces = !self.workloads.namespaces.is_empty();
        if !has_namespaces && demand.terms().any(|term| term.reads_namespaces()) {
            return Some("its affinity selects namespaces, which were not read".to_owned());
        }
        // Then something other than the node accounts for it: an extender, or a device class.
        let home = self.hosts.all[self.hosts.named(&pod.node)?].site;
        let has = home.allocatable.as_ref()?;
        let (name, _) = (demand.requests.extended()).find(|(name, _)| has.get(name) == 0)?;
        Some(format!("it runs on a node that reports no {name}"))
    }

    fn would_take(&self, pool: &Pool<'a>, candidate: &Candidate<'a>) -> bool {
        let Candidate { pod, volumes, .. } = candidate;
        let is_in_a_good_zone = |site| {
            let in_its_zone = Neighbours {
                judges: &|key| key != HOSTNAME,
                ..self.neighbours(candidate, site)
            };
            in_its_zone.obstacle().is_none()
        };
        // A new node has no pod to be beside.
        pod.demand.affinity.iter().all(|term| term.key != HOSTNAME)
            && pool.takes(&pod.placement, &pod.demand.requests, volumes)
            && pool.copied().is_none_or(is_in_a_good_zone)
    }

    /// The verdict for a pod that no node takes, if an autoscaler may add one that does.
    fn by_growing(&self, candidate: &Candidate<'a>) -> Option<Verdict> {
        if let Some(pool) = self.pools.iter().find(|it| self.would_take(it, candidate)) {
            return Some(Verdict::NeedsNode(format!("{pool} can add a node")));
        }
        let unseen = self.pools.iter().find(|pool| pool.is_unseen())?;
        let pinned = (self.hosts).pinned(&candidate.pod.placement, &candidate.volumes);
        let doubt = || format!("{unseen} can grow, but has no node to tell its kind by");
        pinned.is_none().then(|| Verdict::Unknown(doubt()))
    }

    /// Starts the tallies that these pods' rules read. It goes over all pods if any is new.
    fn learn(&mut self, pods: impl Iterator<Item = &'a Pod>) {
        let known = self.tallies.all.len();
        for pod in pods.filter(|pod| pod.demand.terms().next().is_some()) {
            self.tallies.rules_of(pod);
        }
        if self.tallies.all.len() > known {
            self.tallies.forget_pods();
            for host in &self.hosts.all {
                (host.pods.iter()).for_each(|pod| self.tallies.count(pod, host.site, 1));
            }
        }
    }

    fn candidate(&mut self, pod: &'a Pod) -> Candidate<'a> {
        self.learn([pod].into_iter());
        let rules = self.tallies.rules_of(pod);
        for id in &rules.spread {
            self.tallies.count_domains(*id, &self.hosts);
        }
        Candidate {
            pod,
            volumes: self.workloads.volumes_of(pod),
            rules,
            counted_by: self.tallies.counting(pod),
        }
    }

    fn place_waiting(&mut self) {
        // A StatefulSet makes the next pod only once the last is gone.
        let is_due = |pod: &&Pod| match pod.terminating {
            true => pod.owner.kind == "StatefulSet",
            false => pod.node.is_empty() && !pod.demand.gated,
        };
        // A DaemonSet's pod waits for one node, which is not kept of it.
        let is_known = |pod: &&Pod| !pod.owner.is_daemon_set() && self.doubt(pod).is_none();
        let mut waiting = Vec::from_iter(self.workloads.pods().filter(is_due).filter(is_known));
        waiting.sort_by_key(|pod| (Reverse(pod.demand.priority), pod.created));
        for pod in waiting {
            let candidate = self.candidate(pod);
            if let Some(at) = self.emptiest(&candidate) {
                self.add(at, pod);
                self.promised
                    .insert((pod.namespace(), &pod.name), (at, pod));
            }
        }
    }

    /// The node that the pod is on, or was promised.
    fn home(&self, pod: &'a Pod) -> Option<usize> {
        let promised = self.promised.get(&(pod.namespace(), &*pod.name));
        promised
            .map(|(at, _)| *at)
            .or_else(|| self.hosts.named(&pod.node))
    }

    /// Puts it on a node, and returns the pods that it pushes out.
    fn seat(&mut self, candidate: &Candidate<'a>) -> Option<Vec<&'a Pod>> {
        let free = self.emptiest(candidate).map(|at| (at, Vec::new()));
        let (at, victims) = free.or_else(|| self.preempt(candidate))?;
        self.add(at, candidate.pod);
        self.offers.clear();
        Some(victims)
    }

    fn add(&mut self, at: usize, pod: &'a Pod) {
        self.hosts.add(at, pod);
        self.tallies.count(pod, self.hosts.all[at].site, 1);
        self.lowest_priority = self.lowest_priority.min(pod.demand.priority);
    }

    /// Returns whether it was there.
    fn take_off(&mut self, at: usize, pod: &Pod) -> bool {
        let kept = self.hosts.remove(at, pod);
        (kept.iter()).for_each(|pod| self.tallies.count(pod, self.hosts.all[at].site, -1));
        kept.is_some()
    }
}

fn pushes_out(victims: &[&Pod]) -> String {
    format!("the scheduler would preempt {}", some_of(victims, ", "))
}
