//! One round of a drain: from a look at the cluster, which pods go now and what the others wait for.
//!
//! How a workload stands is read from the cluster each time. Only what no object tells is kept from
//! round to round, and losing that never takes a workload down.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    floor::Standing,
    mover::{Mover, wait},
    place::Places,
    request::{Request, Step},
    round::{NodeState, Obstacle, Progress, Round},
};
use crate::{
    input::wording::count,
    model::consequence_id::ConsequenceId,
    workloads::{
        displacement::Fate,
        inventory::Workloads,
        pod::{Owner, Pod},
        shift::Shift,
    },
};

/// A controller that has made no pod in this time, and does not say how many it wants, wants none.
const CREATION: SignedDuration = SignedDuration::from_mins(1);

/// A workload that has lost a pod to this drain, and has yet to get it back.
#[derive(Clone)]
struct Awaited {
    pods: usize,
    available: usize,
    since: Timestamp,
    nodes: BTreeSet<Arc<str>>,
}

#[derive(Default)]
pub struct Schedule {
    awaited: BTreeMap<Owner, Awaited>,
    /// By node: the UIDs of the pods that it had at first. A later one that tolerates every closing
    /// taint is a replacement, and would only land here again.
    first_pods: HashMap<Arc<str>, HashSet<Box<str>>>,
}

impl Schedule {
    /// The workloads that a round must see whole, besides those with a pod to move.
    pub fn awaited(&self) -> impl Iterator<Item = &Owner> {
        self.awaited.keys()
    }

    /// `shifts` has every node of the cluster, and `driver` names who drains.
    pub fn round(
        &mut self,
        workloads: &Workloads,
        shifts: &[Shift],
        driver: &str,
        now: Timestamp,
    ) -> Round {
        let mut round = Round::default();
        let drained = || shifts.iter().filter(|shift| shift.drain.is_some());
        for (shift, missing_closing) in shifts.iter().zip(workloads.missing_closings(shifts)) {
            if shift.drain.is_some() {
                let state = NodeState {
                    missing_closing,
                    ..NodeState::default()
                };
                round.nodes.insert(shift.name().clone(), state);
            }
        }
        if round.nodes.values().any(|it| it.missing_closing.is_some()) {
            return round;
        }
        self.first_pods
            .retain(|node, _| round.nodes.contains_key(node));
        for shift in drained() {
            let uids = || {
                workloads
                    .to_move(shift)
                    .iter()
                    .map(|it| it.uid.clone())
                    .collect()
            };
            self.first_pods
                .entry(shift.name().clone())
                .or_insert_with(uids);
        }

        let sites = workloads.closed_sites(shifts);
        let mut moving = workloads.moving(shifts);
        for pods in moving.values_mut() {
            pods.retain(|(pod, shift)| !self.has_come_back(pod, shift));
            // A pod whose replacement is up goes before one that has none yet.
            pods.sort_by_key(|(pod, _)| (pod.ready, pod.mobility.surge.is_none()));
        }
        let earlier: Vec<_> = self.awaited.keys().cloned().collect();
        let owners = moving.keys().copied().chain(&earlier);
        let standings = Standing::of_each(owners, workloads, &sites, now);
        let (mut places, mut spent) = (Places::new(workloads, &sites), HashMap::new());
        // Critical pods go after the others, which may need them until their last moment.
        let is_ordinary = |pod: &Pod| !pod.mobility.is_critical;
        let ordinary = (moving.values().flatten().map(|(pod, _)| *pod))
            .chain(drained().flat_map(|shift| workloads.leaving(shift)));
        let busy: HashSet<_> = ordinary
            .filter(|it| is_ordinary(it))
            .map(|it| &it.node)
            .collect();

        let mut chains = Vec::new();
        for (owner, mut standing) in standings {
            let pods = moving.remove(owner).unwrap_or_default();
            let mut waits_for = self.await_recovery(owner, &mut standing, &mut round, now);
            let stranded = |(_, shift): &(&Pod, &Shift)| {
                let accepted = &shift.drain.as_ref()?.accepted;
                accepted.pods(ConsequenceId::Stranded, owner)
            };
            let consented = pods.iter().filter_map(stranded).max().unwrap_or(0);
            let running = || {
                pods.iter()
                    .filter(|(pod, _)| places.is_stranded(pod))
                    .count()
            };
            let mut mover = Mover {
                workloads,
                stranded: (consented, if consented > 0 { running() } else { 0 }),
                available: standing.available(),
                spare_surges: standing.spare_surges(),
                standing: &standing,
                places: &mut places,
                spent: &mut spent,
                driver,
                now,
            };
            let mut requests = Vec::new();
            for (pod, shift) in &pods {
                let drain = shift.drain.as_ref().expect("only a drain moves pods");
                let (step, obstacle) = match !is_ordinary(pod) && busy.contains(&pod.node) {
                    true => wait(format!("{pod} is critical, and goes after the others")),
                    false => mover.next(pod, shift, drain),
                };
                if let Some(obstacle) = obstacle {
                    waits_for = waits_for.filter(|it| it.blocks).or(Some(obstacle.clone()));
                    round.obstruct(&pod.node, obstacle);
                }
                if let Some(step) = step {
                    let is_replaced = matches!(step, Step::Evict { is_hopeless: false })
                        && mover.expects_replacement(pod, drain);
                    if is_replaced {
                        self.await_replacement(pod, &standing, now);
                    }
                    let pod = Pod::clone(pod);
                    requests.push(Request { pod, step });
                }
            }
            chains.push((pods.len().div_ceil(requests.len().max(1)), requests));
            if !pods.is_empty() || waits_for.is_some() {
                round.workloads.push(Progress {
                    workload: owner.clone(),
                    left: pods.len(),
                    available: standing.available(),
                    wanted: standing.wanted,
                    waits_for,
                });
            }
        }
        // Controllers make only some pods a second, so the workloads with the most moves ahead of
        // them, one after the other, get theirs first.
        chains.sort_by_key(|(length, _)| Reverse(*length));
        let leading = chains.iter().filter(|(length, _)| *length > 1);
        round.leading = leading.map(|(_, it)| it.len()).sum();
        round.requests = chains.into_iter().flat_map(|(_, it)| it).collect();
        drained().for_each(|shift| self.conclude(workloads, shift, &mut round));
        round
    }

    fn has_come_back(&self, pod: &Pod, shift: &Shift) -> bool {
        pod.placement.tolerates(&shift.before.draining_taint())
            && (self.first_pods.get(shift.name())).is_some_and(|uids| !uids.contains(&pod.uid))
    }

    fn await_replacement(&mut self, pod: &Pod, standing: &Standing, now: Timestamp) {
        let awaited = self.awaited.entry(Owner::clone(&pod.owner));
        let awaited = awaited.or_insert(Awaited {
            pods: standing.pods.len(),
            available: 0,
            since: now,
            nodes: BTreeSet::new(),
        });
        awaited.available = awaited.available.max(standing.available_for_good());
        awaited.since = now;
        awaited.nodes.insert(pod.node.clone());
    }

    /// Keeps the nodes that the workload has left from being done until it is as it was.
    fn await_recovery(
        &mut self,
        owner: &Owner,
        standing: &mut Standing,
        round: &mut Round,
        now: Timestamp,
    ) -> Option<Obstacle> {
        let awaited = self.awaited.get(owner)?;
        if !standing.is_stated() {
            standing.wanted = standing.wanted.max(awaited.pods);
        }
        let needed = awaited.available.min(standing.wanted);
        let is_given_up = !standing.is_stated()
            && !standing.has_terminating
            && standing.pods.iter().all(|pod| standing.serves(pod))
            && (standing.pods.iter()).all(|pod| !round.nodes.contains_key(&pod.node))
            && now.duration_since(awaited.since) > CREATION;
        let is_over = awaited.nodes.iter().all(|it| !round.nodes.contains_key(it));
        if standing.available_for_good() >= needed || is_given_up || is_over {
            self.awaited.remove(owner);
            return None;
        }
        let (pods, cause) = (count(needed, "available pod"), standing.shortage());
        let obstacle = Obstacle::wait(format!("{owner} has yet to have {pods} again: {cause}"));
        for node in &awaited.nodes {
            round.obstruct(node, obstacle.clone());
        }
        Some(obstacle)
    }

    fn conclude(&self, workloads: &Workloads, shift: &Shift, round: &mut Round) {
        // On a node that is not ready, no kubelet would ever confirm their end.
        for pod in workloads.leaving(shift).filter(|_| !shift.before.unready) {
            round.obstruct(&pod.node, Obstacle::wait(format!("{pod} is terminating")));
        }
        let displaced = workloads.displaced(&shift.before, &shift.after);
        let mut deletes_pods = false;
        for it in displaced {
            let is_deleted = matches!(it.fate, Fate::Evicted { .. } | Fate::Deselected);
            deletes_pods |= is_deleted;
            if is_deleted
                && it.pod.ready
                && self.has_come_back(it.pod, shift)
                && let Some(budget) = workloads.budget_of(it.pod).filter(|it| it.allowed == 0)
            {
                let text = format!(
                    "{} has come back, and the budget {} cannot spare it just now",
                    it.pod, budget.name
                );
                round.obstruct(shift.name(), Obstacle::wait(text));
            }
        }
        let has_requests = round.requests.iter().any(|it| it.pod.node == *shift.name());
        if let Some(state) = round.nodes.get_mut(shift.name()) {
            state.obstacles.sort_by_key(|obstacle| !obstacle.blocks);
            state.obstacles.dedup();
            state.is_done = state.obstacles.is_empty() && !has_requests;
            state.deletes_pods = deletes_pods;
        }
    }
}
