//! Reading as little as will settle whether displaced pods have room.
//!
//! Room on a node is known only with all of its pods. So a few nodes are read whole, and if the
//! displaced pods fit those, that is the answer. Anything else takes the whole cluster.

use nodestamp_shared::workloads::{ConsequenceId, Resource, Room, Site, Unseated};

use super::{Look, nodes::SIMILAR_NODES};
use crate::cluster::Filter;

/// On a cluster with more nodes, a note is not worth the minute that listing it all can take.
const MAX_NODES_FOR_A_NOTE: usize = 500;

impl Look<'_> {
    /// `total` is how many nodes the cluster has.
    pub(super) async fn read_room(&mut self, total: Option<usize>) {
        let (is_anything_unseated, needs_the_rest) = {
            let workloads = self.workloads();
            let Unseated { moved, shut_out } = workloads.unseated(&self.shifts.all);
            let is_small = total.is_none_or(|total| total <= MAX_NODES_FOR_A_NOTE);
            let mut asking = moved.iter().chain(shut_out.iter().filter(|_| is_small));
            let needs_the_rest = asking.any(|pod| pod.demand.looks_beyond_its_node());
            (!(moved.is_empty() && shut_out.is_empty()), needs_the_rest)
        };
        let is_settled = !is_anything_unseated
            || (!self.has_all_pods && !needs_the_rest && self.fits_a_few_nodes().await);
        if !is_settled {
            self.read_the_rest().await;
        }
        if !is_settled || (self.shifts.complete && self.is_in_doubt()) {
            let needs = self
                .workloads()
                .room_needs()
                .into_iter()
                .chain(Resource::POOLS);
            let read = self.cluster.read_optional(needs, self.workloads.get_mut());
            if let Err(error) = read.await {
                (self.preview).lacks(format!("cannot read all that decides room: {error}"), &[]);
            }
        }
    }

    async fn read_the_rest(&mut self) {
        if !self.shifts.complete {
            self.read_all_nodes().await;
        }
        if !self.has_all_pods {
            let had_volumes = self.workloads().needs_volumes();
            self.has_all_pods = self
                .read_all(Resource::PODS, &[ConsequenceId::NoRoom])
                .await;
            if !had_volumes {
                self.read_volumes().await;
            }
        }
    }

    /// Tries the nodes that are known, and then a few that resemble a changed one.
    async fn fits_a_few_nodes(&mut self) -> bool {
        let mut read: Vec<Site> = self.shifts.narrowed().map(|it| it.after.clone()).collect();
        for is_last_try in [false, true] {
            while let Some(site) = self.next_to_try(&read) {
                let fields = format!("spec.nodeName={}", site.name);
                let filter = Filter {
                    fields: Some(&fields),
                    ..Filter::default()
                };
                if self.read(Resource::PODS, filter).await.is_err() {
                    return false;
                }
                read.push(site);
                let workloads = self.workloads();
                let Unseated { moved, shut_out } = workloads.unseated(&self.shifts.all);
                if Room::new(&workloads, &read)
                    .place_all(&[moved, shut_out].concat())
                    .is_empty()
                {
                    return workloads.room_needs().is_empty();
                }
            }
            if is_last_try || self.read_similar_nodes(|_| false).await.is_err() {
                break;
            }
        }
        false
    }

    /// A known node that is not among those `read`, and that some displaced pod may go to.
    fn next_to_try(&self, read: &[Site]) -> Option<Site> {
        if read.len() > self.shifts.narrowed().count() + SIMILAR_NODES {
            return None;
        }
        let workloads = self.workloads();
        let Unseated { moved, shut_out } = workloads.unseated(&self.shifts.all);
        let sites = self.shifts.all.iter().map(|shift| &shift.after);
        let mut unread = sites.filter(|site| read.iter().all(|it| it.name != site.name));
        unread
            .find(|site| {
                moved
                    .iter()
                    .chain(&shut_out)
                    .any(|pod| pod.placement.fits(site))
            })
            .cloned()
    }
}
