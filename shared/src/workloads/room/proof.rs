//! Proving that pods have no room, whatever their order and whichever nodes they are given.
//!
//! Each proof is a count in a cluster that is better than the real one can be: every moved pod
//! has left, none has come back, and so has every pod that could be preempted. A proof is either
//! about alike pods alone, or about all that compete for one resource on the same nodes.

use std::collections::{BTreeMap, HashMap};

use super::{
    Room, Verdict,
    class::Class,
    filters::{self, Candidate},
};
use crate::workloads::{pod::Pod, topology::Spread};

/// Pods that want room, for [`Prover::is_oversubscribed`].
struct Claim<'a> {
    pod: &'a Pod,
    pods: usize,
    /// An index into [`Prover::areas`].
    area: usize,
}

pub(super) struct Prover<'c, 'a> {
    room: Room<'a>,
    classes: &'c [Class<'a>],
    /// For each class, why it may have a place that is not known here.
    open: &'c [Option<Verdict>],
    /// For each tally: how many pods that it selects are off their nodes, and may land anywhere.
    loose: HashMap<usize, usize>,
    /// One for each class, and then those of the pods that wait for a node.
    claims: Vec<Claim<'a>>,
    /// Sets of groups of nodes.
    areas: Vec<Vec<bool>>,
}

impl<'c, 'a> Prover<'c, 'a> {
    /// The pods of `classes` have left `room`.
    pub fn new(room: Room<'a>, classes: &'c [Class<'a>], open: &'c [Option<Verdict>]) -> Self {
        Self {
            room,
            classes,
            open,
            loose: HashMap::new(),
            claims: Vec::new(),
            areas: Vec::new(),
        }
    }

    /// For each class, whether it is proven that it, or a pod that it competes with, has no place.
    pub fn prove(mut self) -> Vec<bool> {
        let classes = self.classes;
        let mut proven = vec![false; classes.len()];
        // A pod that preempts may free more than it needs, which helps the others too.
        let preempting = classes.iter().filter(|class| class.preempting > 0);
        let reached = preempting.map(|it| it.candidate.pod.demand.priority).max();
        let mut by_priority = BTreeMap::<_, Vec<_>>::new();
        for (at, class) in classes.iter().enumerate() {
            let demand = &class.candidate.pod.demand;
            if class.is_short() && self.open[at].is_none() {
                let own = demand.preempts.then_some(demand.priority);
                by_priority.entry(own.max(reached)).or_default().push(at);
            }
        }
        if by_priority.is_empty() {
            return proven;
        }
        self.gather_claims();
        let mut alike = HashMap::<_, usize>::new();
        for class in classes {
            *alike.entry(class.candidate.likeness()).or_default() += class.pods.len();
        }
        for (priority, short) in by_priority {
            self.remove_below(priority.unwrap_or(i32::MIN));
            let mut without_volumes = HashMap::new();
            for &at in &short {
                let Class {
                    candidate, pods, ..
                } = &classes[at];
                let all = alike[&candidate.likeness()];
                let anywhere = Candidate {
                    volumes: Vec::new(),
                    ..candidate.clone()
                };
                proven[at] = self.is_too_many(candidate, pods.len())
                    || (all > pods.len()
                        && *(without_volumes.entry(candidate.likeness()))
                            .or_insert_with(|| self.is_too_many(&anywhere, all)));
                if proven[at] {
                    // What cannot be placed anyway takes nothing from the others.
                    self.claims[at].pods = classes[at].placed;
                }
            }
            let mut known = HashMap::new();
            for at in short {
                let Claim { pod, area, .. } = self.claims[at];
                let mut sizes = (pod.demand.requests.iter()).flat_map(|(it, n)| [(it, 1), (it, n)]);
                proven[at] = proven[at]
                    || sizes.any(|(name, size)| {
                        let priority = pod.demand.priority;
                        *(known.entry((area, priority, name, size)))
                            .or_insert_with(|| self.is_oversubscribed(area, priority, name, size))
                    });
            }
        }
        proven
    }

    fn gather_claims(&mut self) {
        let mut waiting = Vec::from_iter(std::mem::take(&mut self.room.promised).into_values());
        waiting.sort_by_key(|(_, pod)| (pod.namespace(), &pod.name));
        for (at, pod) in &waiting {
            self.room.take_off(*at, pod);
        }
        let waiting = self
            .room
            .classes(&Vec::from_iter(waiting.iter().map(|(_, pod)| *pod)));
        let is_sure = |class: &Class<'a>| {
            // One that waits with a claim may be waiting for its volume.
            let pod = class.candidate.pod;
            !pod.terminating && pod.claims.is_empty() && self.room.open_question(class).is_none()
        };
        let sure = (self.open.iter().map(Option::is_none)).chain(waiting.iter().map(is_sure));
        let sure = Vec::from_iter(sure);
        let mut known = HashMap::new();
        for (class, is_sure) in self.classes.iter().chain(&waiting).zip(sure) {
            let Class {
                candidate, pods, ..
            } = class;
            for id in candidate.counted_by.iter() {
                *self.loose.entry(*id).or_default() += pods.len();
            }
            let groups = self.room.hosts.groups.iter();
            let area = Vec::from_iter(groups.map(|it| self.room.may_fit(candidate, it)));
            let at = *known.entry(area.clone()).or_insert(self.areas.len());
            if at == self.areas.len() {
                self.areas.push(area);
            }
            self.claims.push(Claim {
                pod: candidate.pod,
                pods: if is_sure { pods.len() } else { 0 },
                area: at,
            });
        }
    }

    fn remove_below(&mut self, priority: i32) {
        for at in 0..self.room.hosts.all.len() {
            let pods = self.room.hosts.all[at].pods.iter().copied();
            for pod in Vec::from_iter(pods.filter(|pod| pod.demand.priority < priority)) {
                self.room.take_off(at, pod);
                for id in self.room.tallies.counting(pod).iter() {
                    *self.loose.entry(*id).or_default() += 1;
                }
            }
        }
    }

    /// Whether the pods that can only go to the `area`, with at least this `priority` and this
    /// `size` of a resource, are more than the nodes there hold.
    fn is_oversubscribed(&self, area: usize, priority: i32, name: &str, size: i64) -> bool {
        let area = &self.areas[area];
        let is_inside = |other: &Vec<bool>| other.iter().zip(area).all(|(its, own)| its <= own);
        let inside = Vec::from_iter(self.areas.iter().map(is_inside));
        let (mut wanted, mut pods) = (0_i128, 0);
        for claim in &self.claims {
            let demand = &claim.pod.demand;
            let asked = demand.requests.get(name);
            if inside[claim.area] && demand.priority >= priority && asked >= size {
                wanted += i128::from(asked) * claim.pods as i128;
                pods += claim.pods as i128;
            }
        }
        let (mut usable, mut places) = (0, 0);
        for host in self.room.hosts.all.iter().filter(|host| area[host.group]) {
            let Some(free) = host.free.as_ref().map(|free| free.get(name)) else {
                return false;
            };
            if free >= size {
                usable += i128::from(free);
                places += i128::from(free / size);
            }
        }
        wanted > usable || pods > places
    }

    /// Whether so many `pods` like this one have no place even if they are the only ones to move.
    fn is_too_many(&mut self, candidate: &Candidate<'a>, pods: usize) -> bool {
        // Trying is cheap, and counting goes over all nodes.
        let mut tried = Vec::new();
        while tried.len() < pods
            && let Some(at) = self.room.emptiest(candidate)
        {
            self.room.add(at, candidate.pod);
            tried.push(at);
        }
        for at in &tried {
            self.room.take_off(*at, candidate.pod);
        }
        let others = |id: usize| {
            let own = if candidate.is_counted_by(id) { pods } else { 0 };
            self.loose.get(&id).unwrap_or(&0).saturating_sub(own)
        };
        let mut helped_by = (candidate.rules.affinity.iter()).chain(&candidate.rules.spread);
        match tried.len() {
            0 if helped_by.all(|id| others(*id) == 0) => true,
            placed => placed < pods && self.places(candidate, pods, &others) < pods,
        }
    }

    /// At most how many of them can be placed. `others` is the loose pods of a tally, these aside.
    fn places(
        &self,
        candidate: &Candidate<'a>,
        pods: usize,
        others: &dyn Fn(usize) -> usize,
    ) -> usize {
        let (room, rules, demand) = (&self.room, &candidate.rules, &candidate.pod.demand);
        let is_affinity_settled = rules.affinity.iter().all(|id| others(*id) == 0);
        let on_node = |at: usize| {
            let host = &room.hosts.all[at];
            let neighbours = room.neighbours(candidate, host.site);
            let is_barred = filters::ports(candidate.pod, host).is_some()
                || neighbours.anti_affinity().is_some()
                || (is_affinity_settled && neighbours.affinity().is_some());
            let by_size = host
                .free
                .as_ref()
                .map_or(pods, |it| demand.requests.times_in(it));
            let by_port = if demand.ports.is_empty() { pods } else { 1 };
            (host.site, if is_barred { 0 } else { by_size.min(by_port) })
        };
        let nodes = Vec::from_iter(room.allowed(candidate).into_iter().map(on_node));
        let by_domain = |id: usize| {
            let mut places = HashMap::<_, usize>::new();
            for (site, on_node) in &nodes {
                let domain = site.labels.get(room.tallies.all[id].subject.key);
                *places.entry(domain).or_default() += on_node;
            }
            places
        };
        let apart = (rules.anti_affinity.iter()).filter(|id| candidate.is_counted_by(**id));
        let apart = apart.map(|id| {
            let one_each =
                |(domain, n): (Option<_>, usize)| if domain.is_some() { n.min(1) } else { n };
            by_domain(*id).into_iter().map(one_each).sum()
        });
        let spread = rules.spread.iter().zip(&demand.spread).map(|(id, spread)| {
            self.places_by_spread(candidate, (*id, spread), &by_domain(*id), others(*id))
        });
        let in_all = nodes.iter().map(|(_, places)| places).sum();
        apart.chain(spread).fold(in_all, usize::min)
    }

    /// No domain gets further ahead than the skew allows, of the one that can be filled the least.
    fn places_by_spread(
        &self,
        candidate: &Candidate<'a>,
        (id, spread): (usize, &Spread),
        places: &HashMap<Option<&str>, usize>,
        others: usize,
    ) -> usize {
        let (tally, is_counted) = (&self.room.tallies.all[id], candidate.is_counted_by(id));
        let filled = |domain| {
            let own = places.get(&Some(domain)).filter(|_| is_counted);
            tally.selected.get(domain) + own.unwrap_or(&0) + others
        };
        let domains = (self.room.sites.iter()).filter_map(|site| tally.subject.domain(site));
        let least = domains
            .map(filled)
            .min()
            .filter(|_| tally.domains >= spread.min_domains);
        let highest = least.unwrap_or(0) + spread.max_skew;
        let in_domain = |(domain, places): (&Option<&str>, &usize)| match highest
            .checked_sub(tally.selected.get(domain.unwrap_or_default()))
        {
            Some(ahead) if is_counted => ahead.min(*places),
            Some(_) => *places,
            None => 0,
        };
        places.iter().map(in_domain).sum()
    }
}
