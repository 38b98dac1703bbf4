//! What becomes of one pod in a round: an eviction, a surge, or a wait.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{blocker::Blocker, floor::Standing, place::Places, request::Step, round::Obstacle};
use crate::{
    input::wording::count,
    model::consequence_id::ConsequenceId,
    workloads::{
        inventory::Workloads,
        mobility::{HASH_LABEL, Surge},
        pod::Pod,
        shift::{Drain, Shift},
    },
};

/// What one workload may still do in this round.
pub(super) struct Mover<'a, 'r> {
    pub workloads: &'a Workloads,
    pub standing: &'r Standing<'a>,
    pub places: &'r mut Places<'a>,
    /// By name: how many evictions each budget of the namespace has been asked for.
    pub spent: &'r mut HashMap<(&'a str, &'a str), usize>,
    pub available: usize,
    pub spare_surges: usize,
    /// How many of its pods are stranded with consent, and how many of those still run.
    pub stranded: (usize, usize),
    pub driver: &'r str,
    pub now: Timestamp,
}

/// What to send for a pod, and what to say of it.
type Next = (Option<Step>, Option<Obstacle>);

pub(super) fn wait(text: String) -> Next {
    (None, Some(Obstacle::wait(text)))
}

fn block(text: String) -> Next {
    (None, Some(Obstacle::block(text)))
}

fn uninterrupted(pod: &Pod) -> String {
    format!(
        "{pod} keeps running: it would be down while it moves, and nobody has accepted interrupted"
    )
}

impl<'a> Mover<'a, '_> {
    pub fn next(&mut self, pod: &'a Pod, shift: &Shift, drain: &Drain) -> Next {
        let standing = self.standing;
        let surge = pod.mobility.surge.as_deref();
        let can_surge = surge.is_some() || standing.bars_surge(pod, self.workloads).is_none();
        let accepts = |id| drain.accepted.has(id, &pod.owner);
        if pod.has_its_only_data_on_its_node() && !accepts(ConsequenceId::LosesData) {
            return block(format!(
                "{pod} would lose the files in its emptyDir, and nobody has accepted loses-data"
            ));
        }
        match self
            .workloads
            .blocker(pod, drain.force, can_surge, self.now)
        {
            Some(blocker @ Blocker::Refusal(..)) => return self.ask_anyway(pod, drain, &blocker),
            Some(blocker) if blocker.passes() && !shift.before.unready => {
                return wait(format!("{pod}: {blocker}"));
            }
            Some(blocker) if !blocker.passes() => return block(format!("{pod}: {blocker}")),
            _ => {}
        }
        if shift.before.unready || !pod.is_recreated() || pod.finishes_first() {
            return self.evict(pod, 0);
        }
        if let Some(surge) = surge {
            // A workload that was short of pods before gets the one that it is owed, and no more.
            return self.evict(pod, standing.floor().min(surge.available.max(1)));
        }

        let (consented, running) = self.stranded;
        if self.places.is_stranded(pod) {
            return match consented {
                0 if shift.node_comes_back() && self.workloads.is_tied_by_volume(pod) => {
                    match standing.floor_without_surge() {
                        0 if standing.serves(pod) && !accepts(ConsequenceId::Interrupted) => {
                            block(uninterrupted(pod))
                        }
                        floor => self.evict(pod, floor),
                    }
                }
                0 => wait(format!("{pod} keeps running: no other node would take it")),
                _ => self.evict(
                    pod,
                    (standing.floor_without_surge()).min(standing.wanted.saturating_sub(consented)),
                ),
            };
        }
        let gone = consented.saturating_sub(running);
        let floor = standing.floor().saturating_sub(gone).max(1);
        let is_spare = !standing.serves(pod) || (self.is_above(pod, floor) && self.has_budget(pod));
        if !is_spare && can_surge {
            if self.spare_surges == 0 {
                return self.wait_for(pod, floor);
            }
            if self.places.reserve_beside(pod) {
                return self.surge(pod);
            }
        }
        let is_only = standing.wanted.saturating_sub(consented) <= 1;
        let floor = match is_only && accepts(ConsequenceId::Interrupted) {
            true => 0,
            false => standing.floor_without_surge().saturating_sub(gone).max(1),
        };
        if standing.serves(pod) && !self.is_above(pod, floor) {
            return match is_only {
                true => match self.places.reserve_instead(pod) {
                    Err(why) => wait(format!("{pod} keeps running: {why}; make room")),
                    Ok(()) => block(uninterrupted(pod)),
                },
                false => self.wait_for(pod, floor),
            };
        }
        match self.places.reserve_instead(pod) {
            Err(why) if !accepts(ConsequenceId::NoRoom) => {
                wait(format!("{pod} keeps running: {why}; make room"))
            }
            _ => self.evict(pod, floor),
        }
    }

    /// Whether a new pod will become available in the place of this one.
    pub fn expects_replacement(&self, pod: &Pod, drain: &Drain) -> bool {
        self.standing.serves(pod)
            && pod.is_recreated()
            && !pod.finishes_first()
            && !self.places.is_stranded(pod)
            && !drain.accepted.has(ConsequenceId::NoRoom, &pod.owner)
    }

    /// Whether so many pods are still available without this one.
    fn is_above(&self, pod: &Pod, floor: usize) -> bool {
        self.available >= floor + usize::from(self.standing.has_settled(pod))
    }

    fn has_budget(&self, pod: &'a Pod) -> bool {
        self.workloads.budget_of(pod).is_none_or(|budget| {
            let spent = self.spent.get(&(&*budget.namespace, &*budget.name));
            budget.allowed > spent.copied().unwrap_or(0)
        })
    }

    fn wait_for(&self, pod: &Pod, floor: usize) -> Next {
        wait(format!(
            "{} must keep {}: {}",
            pod.owner,
            count(floor, "available pod"),
            self.standing.shortage()
        ))
    }

    /// Evicts the pod, unless that leaves fewer than `floor` available or its budget has no room.
    fn evict(&mut self, pod: &'a Pod, floor: usize) -> Next {
        if self.standing.serves(pod) {
            if !self.is_above(pod, floor) {
                return self.wait_for(pod, floor);
            }
            if let Some(budget) = self.workloads.budget_of(pod) {
                if !self.has_budget(pod) {
                    let name = &budget.name;
                    return wait(format!(
                        "{pod}: the budget {name} allows no disruption just now"
                    ));
                }
                *self
                    .spent
                    .entry((&budget.namespace, &budget.name))
                    .or_default() += 1;
            }
            self.available -= usize::from(self.standing.has_settled(pod));
        }
        (Some(Step::Evict { is_hopeless: false }), None)
    }

    fn surge(&mut self, pod: &Pod) -> Next {
        self.spare_surges -= 1;
        let parts = (self.standing.strategy()).zip(pod.mobility.replica_set.clone());
        let (strategy, replica_set) = parts.expect("without these a surge is barred");
        let surge = Surge {
            hash: pod.labels.get(HASH_LABEL).unwrap_or_default().to_owned(),
            replica_set,
            available: self.standing.available(),
            by: self.driver.to_owned(),
        };
        let deployment_uid = strategy.uid.clone();
        let step = Step::Surge {
            surge,
            deployment_uid,
        };
        (Some(step), None)
    }

    /// Should the budget give way just then, the floor must still hold.
    fn ask_anyway(&mut self, pod: &Pod, drain: &Drain, blocker: &Blocker) -> Next {
        let mut text = format!("{pod}: {blocker}");
        if drain.whole_node.is_none() {
            text.push_str(". An operator may lift it for a cordon, which `nodestamp drain` sets");
        }
        let serves = self.standing.serves(pod);
        let may_ask = !serves || self.is_above(pod, self.standing.floor_without_surge());
        self.available -= usize::from(may_ask && serves && self.standing.has_settled(pod));
        let step = match pod.mobility.surge.as_deref() {
            Some(surge) => Some(Step::HandBack(surge.clone())),
            None => may_ask.then_some(Step::Evict { is_hopeless: true }),
        };
        (step, Some(Obstacle::block(text)))
    }
}
