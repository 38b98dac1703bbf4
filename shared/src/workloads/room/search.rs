//! Finding a node for one pod: the emptiest that takes it, or else one where it can preempt.

use super::{
    Room,
    filters::{Candidate, Neighbours},
    hosts::Group,
};
use crate::workloads::pod::Pod;

impl<'a> Room<'a> {
    pub(super) fn may_fit(&self, candidate: &Candidate<'a>, group: &Group) -> bool {
        (self.hosts).may_fit(group, &candidate.pod.placement, &candidate.volumes)
    }

    /// The nodes whose labels and taints let it in, in no order.
    pub(super) fn allowed(&self, candidate: &Candidate<'a>) -> Vec<usize> {
        let pinned = (self.hosts).pinned(&candidate.pod.placement, &candidate.volumes);
        let mut nodes = pinned.unwrap_or_else(|| {
            let groups = self.hosts.groups.iter();
            let groups = groups.filter(|group| self.may_fit(candidate, group));
            groups.flat_map(|it| &it.by_load).map(|it| it.1).collect()
        });
        nodes.retain(|at| candidate.is_allowed_on(self.hosts.all[*at].site));
        nodes
    }

    /// False if no node of the group takes it now.
    fn may_accept(&self, candidate: &Candidate<'a>, group: &Group) -> bool {
        let requests = &candidate.pod.demand.requests;
        let in_its_zone = Neighbours {
            judges: &|key| self.hosts.is_grouped_by(key),
            ..self.neighbours(candidate, group.sample)
        };
        (group.most_free.iter()).all(|most| requests.exceeding(most).is_none())
            && self.may_fit(candidate, group)
            && in_its_zone.obstacle().is_none()
    }

    pub(super) fn emptiest(&mut self, candidate: &Candidate<'a>) -> Option<usize> {
        if let Some(nodes) = (self.hosts).pinned(&candidate.pod.placement, &candidate.volumes) {
            let nodes = nodes.into_iter().filter(|at| self.accepts(candidate, *at));
            return nodes.min_by_key(|at| self.hosts.all[*at].load());
        }
        let mut best: Option<(i64, usize)> = None;
        for id in 0..self.hosts.groups.len() {
            let group = &self.hosts.groups[id];
            let nodes = group.by_load.iter().copied();
            let mut better =
                (nodes.take_while(move |it| best.is_none_or(|best| *it < best))).peekable();
            if better.peek().is_none() || !self.may_accept(candidate, group) {
                continue;
            }
            match better.find(|(_, at)| self.accepts(candidate, *at)) {
                Some(found) => best = Some(found),
                None if best.is_none() => self.hosts.measure(id),
                None => {}
            }
        }
        best.map(|(_, at)| at)
    }

    /// Makes room on some node, and returns it with the pods that were pushed out.
    pub(super) fn preempt(&mut self, candidate: &Candidate<'a>) -> Option<(usize, Vec<&'a Pod>)> {
        let demand = &candidate.pod.demand;
        if !demand.preempts || demand.priority <= self.lowest_priority {
            return None;
        }
        let groups = self.hosts.groups.iter();
        let open: Vec<_> = groups.map(|it| self.may_fit(candidate, it)).collect();
        // Starting where the last search ended skips the nodes that have nothing more to give.
        let nodes = (self.last_preempted..self.hosts.all.len()).chain(0..self.last_preempted);
        for at in nodes {
            if open[self.hosts.all[at].group]
                && let Some(victims) = self.preempt_on(candidate, at)
            {
                self.last_preempted = at;
                return Some((at, victims));
            }
        }
        let pods = self.hosts.all.iter().flat_map(|host| &host.pods);
        self.lowest_priority = (pods.map(|pod| pod.demand.priority).min()).unwrap_or(i32::MAX);
        None
    }

    /// As the scheduler does: all lesser pods go, and then each comes back if it can.
    fn preempt_on(&mut self, candidate: &Candidate<'a>, at: usize) -> Option<Vec<&'a Pod>> {
        let (host, demand) = (&self.hosts.all[at], &candidate.pod.demand);
        let pods = host.pods.iter().copied();
        let mut lesser = Vec::from_iter(pods.filter(|it| it.demand.priority < demand.priority));
        if lesser.is_empty() || !candidate.is_allowed_on(host.site) {
            return None;
        }
        if let Some(mut free) = host.free.clone() {
            lesser
                .iter()
                .for_each(|it| free.add(&it.demand.requests, 1));
            if demand.requests.exceeding(&free).is_some() {
                return None;
            }
        }
        for pod in &lesser {
            self.take_off(at, pod);
        }
        if !self.accepts(candidate, at) {
            lesser.iter().for_each(|pod| self.add(at, pod));
            return None;
        }
        lesser.sort_by_key(|pod| (std::cmp::Reverse(pod.demand.priority), pod.created));
        lesser.retain(|pod| {
            self.add(at, pod);
            let is_in_the_way = !self.accepts(candidate, at);
            if is_in_the_way {
                self.take_off(at, pod);
            }
            is_in_the_way
        });
        Some(lesser)
    }
}
