//! Placing all the pods that a change moves, and saying which workloads come short.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{Room, Verdict, class::Class, proof::Prover, pushes_out};
use crate::workloads::pod::{Owner, Pod};

/// How often the pods that found no place are tried again. Another's place can open one.
const ROUNDS: usize = 4;

/// A workload of which some pods do not simply fit.
#[derive(Clone, Debug)]
pub struct Shortage<'a> {
    pub owner: &'a Owner,
    /// Those that the verdict is about.
    pub pods: Vec<&'a Pod>,
    /// How many of its pods were to be placed.
    pub of: usize,
    /// The worst, where its pods differ.
    pub verdict: Verdict,
}

impl<'a> Room<'a> {
    /// Takes these pods off their nodes, and places their replacements. Here
    /// [`Verdict::NoRoom`] is proven: no order and no choice of nodes would place them all.
    pub fn place_all(&mut self, pods: &[&'a Pod]) -> Vec<Shortage<'a>> {
        if pods.is_empty() {
            return Vec::new();
        }
        let mut classes = self.classes(pods);
        for pod in pods {
            if let Some(at) = self.home(pod) {
                self.take_off(at, pod);
            }
            self.promised.remove(&(pod.namespace(), &*pod.name));
        }
        self.offers.clear();
        let emptied = self.clone();
        self.place_classes(&mut classes);

        let open: Vec<_> = (classes.iter().map(|class| self.open_question(class))).collect();
        let proven = Prover::new(emptied, &classes, &open).prove();
        let mut shortages = BTreeMap::<_, Shortage>::new();
        let mut moved = HashMap::<_, usize>::new();
        for ((class, open), is_proven) in classes.iter().zip(open).zip(proven) {
            let owner = &*class.candidate.pod.owner;
            *moved.entry(owner).or_default() += class.pods.len();
            let Some((verdict, pods)) = self.verdict(class, open, is_proven) else {
                continue;
            };
            let known = shortages.entry(owner).or_insert(Shortage {
                owner,
                pods: Vec::new(),
                of: 0,
                verdict: Verdict::Fits,
            });
            known.pods.extend(pods);
            known.verdict = verdict.max(known.verdict.clone());
        }
        let counted = |found: Shortage<'a>| Shortage {
            of: moved[found.owner],
            ..found
        };
        shortages.into_values().map(counted).collect()
    }

    /// In the order in which they are placed.
    pub(super) fn classes(&mut self, pods: &[&'a Pod]) -> Vec<Class<'a>> {
        self.learn(pods.iter().copied());
        let (mut classes, mut known) = (Vec::new(), HashMap::new());
        for pod in pods {
            let candidate = self.candidate(pod);
            let id = (candidate.likeness(), candidate.reach_id());
            let at = *known.entry(id).or_insert(classes.len());
            if at == classes.len() {
                classes.push(Class {
                    candidate,
                    pods: Vec::new(),
                    placed: 0,
                    preempting: 0,
                    victims: Vec::new(),
                });
            }
            classes[at].pods.push(*pod);
        }
        // The scheduler takes pods as they come, and does not pack them. Small ones first is the
        // order that leaves the least to large ones, so what fits here is no matter of luck.
        classes.sort_by_key(|class| {
            let pod = class.candidate.pod;
            let demand = &pod.demand;
            (
                Reverse(demand.priority),
                &demand.requests,
                &pod.owner,
                &pod.name,
            )
        });
        classes
    }

    fn place_classes(&mut self, classes: &mut [Class<'a>]) {
        for round in 0..ROUNDS {
            let mut is_changed = false;
            for class in classes.iter_mut() {
                let rules = &class.candidate.rules;
                if round > 0 && rules.affinity.is_empty() && rules.spread.is_empty() {
                    continue;
                }
                while class.is_short() {
                    class.candidate.pod = class.pods[class.placed];
                    let Some(victims) = self.seat(&class.candidate) else {
                        break;
                    };
                    class.placed += 1;
                    class.preempting += usize::from(!victims.is_empty());
                    class.victims.extend(victims);
                    is_changed = true;
                }
            }
            if !is_changed {
                break;
            }
        }
    }

    /// The verdict for those of its pods that find no place, if that cannot be "no room".
    pub(super) fn open_question(&self, class: &Class<'a>) -> Option<Verdict> {
        let doubt = class.pods.iter().find_map(|pod| self.doubt(pod));
        (doubt.map(Verdict::Unknown)).or_else(|| self.by_growing(&class.candidate))
    }

    fn verdict<'c>(
        &mut self,
        class: &'c Class<'a>,
        open: Option<Verdict>,
        is_proven: bool,
    ) -> Option<(Verdict, &'c [&'a Pod])> {
        if let Some(doubt) = class.pods.iter().find_map(|pod| self.doubt(pod)) {
            return Some((Verdict::Unknown(doubt), &class.pods));
        }
        let (placed, left) = class.pods.split_at(class.placed);
        if left.is_empty() {
            let preempting = &placed[class.placed - class.preempting..];
            let verdict = || (Verdict::Preempts(pushes_out(&class.victims)), preempting);
            return (class.preempting > 0).then(verdict);
        }
        let reason = self.reason(&class.candidate, left.len());
        let verdict = match open {
            Some(open) => open.after(&reason),
            None if is_proven => Verdict::NoRoom(reason),
            None => Verdict::Unknown(format!("{reason}; a tighter packing may exist")),
        };
        Some((verdict, left))
    }
}
