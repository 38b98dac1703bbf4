//! One look at a node that is being drained: which pods go now, and what the others wait for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::turn::Awaited;
use crate::workloads::{Owner, Pod, Site, StrandedPods, Workloads};

/// How long a workload is remembered after a drain last waited for it.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// A controller that has not made a new pod in this time wants no more than it has.
const CREATION: Duration = Duration::from_secs(60);

/// Why a pod is still there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// It passes by itself, if all goes well.
    Wait(String),
    /// Someone must do something.
    Block(String),
}

impl Obstacle {
    pub fn text(&self) -> &str {
        let (Self::Wait(text) | Self::Block(text)) = self;
        text
    }

    pub fn blocks(&self) -> bool {
        matches!(self, Self::Block(_))
    }
}

pub(super) struct Emptying<'a> {
    pub workloads: &'a Workloads,
    pub before: &'a Site,
    pub after: &'a Site,
    pub force: bool,
    /// The pods whose stranding was agreed to, so that no replacement can be expected.
    pub stranded: &'a BTreeMap<Owner, StrandedPods>,
    /// Whether a pod was made in place of one that this rollout has moved.
    pub is_replacement: &'a dyn Fn(&Pod) -> bool,
    pub now: Timestamp,
}

#[derive(Default)]
pub(super) struct Moves {
    pub evict: Vec<Pod>,
    pub obstacles: Vec<Obstacle>,
    /// It must be stored before any of those evictions.
    pub awaited: BTreeMap<String, Awaited>,
}

impl Emptying<'_> {
    /// A replacement that has landed here would only land here again.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.workloads
            .to_move(self.before, self.after)
            .filter(|pod| !(self.is_replacement)(pod))
    }

    pub fn moves(&self, awaited: &BTreeMap<String, Awaited>) -> Moves {
        let mut moves = Moves {
            awaited: awaited.clone(),
            ..Moves::default()
        };
        moves
            .awaited
            .retain(|_, workload| workload.until > self.now);
        let mut seen = BTreeSet::new();
        for pod in self.pods() {
            let is_paced =
                pod.ready && pod.is_recreated() && !pod.owner.is_job() && !self.is_stranded(pod);
            match self.workloads.blocker(pod, self.force) {
                Some(blocker) => moves
                    .obstacles
                    .push(Obstacle::Block(format!("{pod}: {blocker}"))),
                None if !is_paced => moves.evict.push(pod.clone()),
                None if seen.insert(&pod.owner) => self.take_or_await(pod, &mut moves),
                None => {}
            }
        }
        // On a node that is not ready, no kubelet would ever confirm their end.
        let leaving = self
            .workloads
            .leaving(self.before, self.after)
            .filter(|_| !self.before.unready);
        moves
            .obstacles
            .extend(leaving.map(|pod| Obstacle::Wait(format!("{pod} is terminating"))));
        moves
    }

    fn is_stranded(&self, pod: &Pod) -> bool {
        (self.stranded.get(&pod.owner)).is_some_and(|stranded| stranded.contains(pod))
    }

    /// Takes a workload's next pod, unless it has yet to recover from the last.
    fn take_or_await(&self, pod: &Pod, moves: &mut Moves) {
        let (owner, key) = (&*pod.owner, pod.owner.to_string());
        let replicas = || (self.workloads.replicas(owner)).filter(|pod| !self.is_stranded(pod));
        let ready = replicas().filter(|pod| pod.ready).count();
        let until = self.now + REMEMBERED;
        let needed = |last: &Awaited| {
            last.ready
                .min(self.wanted(owner, last).unwrap_or(usize::MAX))
        };
        let last = moves.awaited.get_mut(&key).map(|last| (needed(last), last));
        let Some((needed, last)) = last.filter(|(needed, _)| ready < *needed) else {
            let since = self.now;
            moves.awaited.insert(
                key,
                Awaited {
                    ready,
                    since,
                    until,
                },
            );
            moves.evict.push(pod.clone());
            return;
        };
        // Renewing it at every look would rewrite the stored turn as often.
        if last.until < until - REMEMBERED / 2 {
            last.until = until;
        }
        let unready = replicas().find(|pod| !pod.ready);
        let cause = match unready {
            Some(new) if new.node.is_empty() => format!("{new} is Pending, with no node"),
            Some(new) => format!("{new} is not Ready"),
            None => "no new pod has been made".to_owned(),
        };
        let text = format!("{pod} waits until {owner} has {needed} Ready pods again: {cause}");
        moves.obstacles.push(Obstacle::Wait(text));
    }

    /// How many pods the workload wants now and can have, if that can be told.
    fn wanted(&self, owner: &Owner, last: &Awaited) -> Option<usize> {
        let stated = self
            .workloads
            .template(owner)
            .and_then(|template| template.replicas);
        let wanted = stated.or_else(|| {
            (last.since < self.now - CREATION).then(|| self.workloads.replicas(owner).count())
        })?;
        Some((self.stranded.get(owner)).map_or(wanted, |stranded| stranded.others_of(wanted)))
    }
}
