//! Reading as little of a cluster as will settle what a change does.
//!
//! A cluster's nodes and pods can take a minute to list, and most changes touch one node. So the
//! look starts with that node's pods, the controllers' templates, which stand for the pods
//! elsewhere, and one other node. Whatever finds a place among those is settled. It reads more
//! only while something seems to be left without one.

mod nodes;
mod room;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use nodestamp_shared::workloads::{ConsequenceId, Resource, Shift, Workloads};
use serde_json::value::RawValue;

use super::findings::{Gap, OF_PODS, Preview};
use super::shifts::{Shifts, gains_no_execute};
use crate::cluster::{ApiError, Cluster, Filter, Freshness, Kind};
use crate::pipeline::references::Search;

/// For more nodes or namespaces than this, one list of all pods costs less than a list for each.
const MAX_LISTS: usize = 32;
const LISTS_AT_ONCE: usize = 8;
/// How long the search for `referenced` may take.
const SEARCH_TIME: Duration = Duration::from_secs(5);

struct Look<'a> {
    cluster: &'a Cluster,
    shifts: Shifts,
    workloads: RefCell<Workloads>,
    /// It started with everything.
    is_given: bool,
    has_all_pods: bool,
    freshness: Freshness,
    /// The first nodes to try, if more are needed.
    twins: Vec<String>,
    /// Its gaps, so far.
    preview: Preview,
}

impl Preview {
    /// Judges a change against the live cluster. What cannot be read becomes a gap. `listed`
    /// is all of [`Resource::all`], if the caller has listed that already.
    pub async fn take(cluster: &Cluster, shifts: Shifts, listed: Option<Workloads>) -> Self {
        let mut look = Look::new(cluster, shifts).given(listed);
        look.at_everything().await;
        look.finish().await
    }

    /// Only which pods the change deletes.
    pub async fn of_evictions(cluster: &Cluster, shifts: Shifts) -> Self {
        Look::new(cluster, shifts).at_evictions().await
    }
}

impl<'a> Look<'a> {
    pub fn new(cluster: &'a Cluster, shifts: Shifts) -> Self {
        Self {
            cluster,
            shifts,
            workloads: RefCell::default(),
            is_given: false,
            has_all_pods: false,
            freshness: Freshness::Latest,
            twins: Vec::new(),
            preview: Preview::default(),
        }
    }

    /// `listed` is as in [`Preview::take`].
    pub fn given(mut self, listed: Option<Workloads>) -> Self {
        if let Some(listed) = listed {
            self.workloads = listed.into();
            self.is_given = true;
        }
        self
    }

    pub fn workloads(&self) -> std::cell::Ref<'_, Workloads> {
        self.workloads.borrow()
    }

    /// Reads only what tells which pods are deleted, and returns only that.
    async fn at_evictions(mut self) -> Preview {
        self.read_daemon_sets().await;
        let at_risk = self.nodes_at_risk();
        self.has_all_pods = at_risk.len() > MAX_LISTS;
        if let Err(error) = self.read_pods_on(&at_risk).await {
            self.cannot_list_pods(&error);
        }
        self.read_budgets().await;
        let mut preview = Preview::of(&self.workloads.borrow(), &self.shifts);
        let goes = |id| matches!(id, ConsequenceId::Evicted | ConsequenceId::Deselected);
        preview
            .judgement
            .consequences
            .retain(|found| goes(found.id));
        preview.judgement.drain_notes.clear();
        Preview {
            judgement: preview.judgement,
            evictions: preview.evictions,
            ..self.preview
        }
    }

    pub async fn at_everything(&mut self) {
        if self.shifts.narrowed().next().is_none() {
            return;
        }
        self.read_daemon_sets().await;
        let total = self.read_the_start().await;
        if !self.shifts.complete && self.is_in_doubt() {
            self.read_more_nodes().await;
        }
        if self.shifts.drains() {
            self.read_all(Resource::SERVICES, &[]).await;
        }
        self.read_the_rest_of_affected_workloads().await;
        if !self.is_given {
            self.read_room(total).await;
            self.read_version().await;
        }
        self.read_budgets().await;
    }

    /// Reads all at once what every look starts with. Returns how many nodes the cluster has.
    async fn read_the_start(&mut self) -> Option<usize> {
        let narrowed = self.shifts.narrowed().map(|shift| shift.name().to_string());
        // A pod that waits for a node has the empty name for it.
        let nodes = Vec::from_iter(narrowed.chain([String::new()]));
        let is_small = |nodes: usize| nodes <= MAX_LISTS;
        self.has_all_pods =
            !is_small(nodes.len()) || (self.shifts.complete && is_small(self.shifts.all.len()));
        // Consent to evictions rests on the latest pods. The rest can do with those of a moment ago.
        if !self.has_all_pods && self.nodes_at_risk().is_empty() {
            self.freshness = Freshness::Cached;
        }
        let at_first = self.workloads().clone();
        let ((first, total), templates, mut pods, twins) = tokio::join!(
            self.first_node(),
            self.read_controllers(),
            self.read_pods_on(&nodes),
            self.twins()
        );
        self.twins = twins;
        first.into_iter().for_each(|node| self.shifts.add(node));
        self.shifts.complete = total.is_some_and(|total| total <= self.shifts.all.len());
        if pods.is_ok() && !self.has_all_pods && !self.is_given && total.is_some_and(is_small) {
            (self.has_all_pods, self.freshness) = (true, Freshness::Latest);
            self.workloads.get_mut().retain_pods(|_| false);
            pods = self.read(Resource::PODS, Filter::default()).await;
        }
        if let Err(error) = pods {
            // Without the pods, every template would seem to have none.
            self.workloads = at_first.into();
            self.cannot_list_pods(&error);
            return total;
        }
        if let Err((resource, error)) = templates {
            self.cannot_list(resource.plural, &error, &[]);
        } else if self.workloads().needs_runtime_classes() {
            self.read_all(Resource::RUNTIME_CLASSES, &[]).await;
        }
        self.read_volumes().await;
        total
    }

    pub async fn finish(self) -> Preview {
        let mut preview = Preview::of(&self.workloads.borrow(), &self.shifts);
        preview.has_unlisted = self.preview.has_unlisted;
        preview.gaps.extend(self.preview.gaps);
        if !self.is_given && !self.has_all_pods {
            // It takes every pod to prove that there is no room.
            let found = preview.judgement.consequences.iter_mut();
            (found.filter(|it| it.id == ConsequenceId::NoRoom)).for_each(|it| it.harm = false);
        }
        if !self.shifts.complete {
            // Either there is none, or the nodes that might refute them could not be read.
            let ids = [
                ConsequenceId::Stranded,
                ConsequenceId::NoRoom,
                ConsequenceId::Closed,
            ];
            let found = &mut preview.judgement.consequences;
            found.retain(|found| !ids.contains(&found.id));
            for found in found
                .iter_mut()
                .filter(|it| it.id == ConsequenceId::LoadBalancer)
            {
                found.harm = false;
            }
            return preview;
        }
        let keys = self.shifts.vanishing();
        if !keys.is_empty() {
            let search = Search::new(&keys);
            let searched = tokio::time::timeout(SEARCH_TIME, search.in_cluster(self.cluster));
            let too_slow = |_| Err(format!("the search took more than {SEARCH_TIME:?}"));
            if let Err(cause) = searched.await.unwrap_or_else(too_slow) {
                let message = format!("cannot tell what refers to the labels that go: {cause}");
                preview.lacks(message, &[ConsequenceId::Referenced]);
            }
            preview.add_references(&self.shifts, search.finish());
        }
        preview
    }

    async fn read(&self, resource: Resource, filter: Filter<'_>) -> Result<(), ApiError> {
        if self.is_given {
            return Ok(());
        }
        let add = |object: &RawValue| self.workloads.borrow_mut().add_json(resource, object);
        let kind = Kind::of(resource.kind);
        self.cluster
            .for_each_as_of(self.freshness, &kind, filter, add)
            .await
            .map(drop)
    }

    /// Returns whether it could.
    async fn read_all(&mut self, resource: Resource, blind_to: &'static [ConsequenceId]) -> bool {
        let read = self.read(resource, Filter::default()).await;
        if let Err(error) = &read {
            self.cannot_list(resource.plural, error, blind_to);
        }
        read.is_ok()
    }

    fn cannot_list(&mut self, plural: &str, error: &ApiError, blind_to: &'static [ConsequenceId]) {
        self.preview.add_gaps(vec![Gap {
            message: format!("cannot list {plural}: {error}"),
            blind_to,
            needs_consent: !error.is_forbidden(),
        }]);
    }

    /// It reads them all if it is meant to have all.
    async fn read_pods(&self, mut filters: Vec<Filter<'_>>) -> Result<(), ApiError> {
        if self.has_all_pods {
            filters = vec![Filter::default()];
        }
        let lists = stream::iter(filters).map(|filter| self.read(Resource::PODS, filter));
        lists.buffer_unordered(LISTS_AT_ONCE).try_collect().await
    }

    async fn read_pods_on(&self, nodes: &[String]) -> Result<(), ApiError> {
        let fields: Vec<_> = (nodes.iter().map(|node| format!("spec.nodeName={node}"))).collect();
        let filters = fields.iter().map(|fields| Filter {
            fields: Some(fields),
            ..Filter::default()
        });
        self.read_pods(filters.collect()).await
    }

    fn cannot_list_pods(&mut self, error: &ApiError) {
        self.cannot_list("pods", error, OF_PODS);
        self.preview.has_unlisted |= !self.nodes_at_risk().is_empty();
        // A `NoExecute` taint is meant to delete pods, so it takes consent even from one who cannot see them.
        if error.is_forbidden() && self.shifts.all.iter().any(gains_no_execute) {
            self.preview.gaps.push(Gap {
                message: "a NoExecute taint deletes every pod that does not tolerate it".to_owned(),
                blind_to: &[ConsequenceId::Evicted],
                needs_consent: true,
            });
        }
    }

    /// The nodes whose change is of a kind that deletes pods.
    fn nodes_at_risk(&self) -> Vec<String> {
        let workloads = self.workloads.borrow();
        let at_risk = self.shifts.narrowed().filter(|shift| {
            gains_no_execute(shift)
                || workloads.deselects(&shift.before, &shift.after)
                || shift.drain.is_some()
        });
        at_risk.map(|shift| shift.name().to_string()).collect()
    }

    async fn read_daemon_sets(&mut self) {
        let matters = |it: &Shift| gains_no_execute(it) || it.before.labels != it.after.labels;
        if self.shifts.all.iter().any(matters) {
            let is_read = self
                .read_all(Resource::DAEMON_SETS, &[ConsequenceId::Deselected])
                .await;
            self.preview.has_unlisted |= !is_read && self.shifts.may_evict();
        }
    }

    /// Fails with the first kind that cannot be listed.
    async fn read_controllers(&self) -> Result<(), (Resource, ApiError)> {
        let controllers = Resource::TEMPLATES.into_iter();
        let controllers = controllers.filter(|it| *it != Resource::RUNTIME_CLASSES);
        let read = async |resource| {
            let read = self.read(resource, Filter::default()).await;
            read.map_err(|error| (resource, error))
        };
        join_all(controllers.map(read)).await.into_iter().collect()
    }

    async fn read_volumes(&mut self) {
        if self.workloads().needs_volumes() {
            (self.read_all(Resource::VOLUMES, &[ConsequenceId::Stranded])).await;
        }
    }

    async fn read_budgets(&mut self) {
        let evictions = self.workloads().evictions(&self.shifts.all);
        if !evictions.is_empty()
            && let Err(error) = self.read(Resource::BUDGETS, Filter::default()).await
        {
            let message = format!("cannot check disruption budgets: {error}");
            self.preview.lacks(message, &[]);
        }
    }

    /// It decides what one value of one label means.
    async fn read_version(&mut self) {
        let matters = |it: &Shift| it.before.declines_exclusion() || it.after.declines_exclusion();
        if self.shifts.all.iter().any(matters) {
            self.cluster.read_version(self.workloads.get_mut()).await;
        }
    }

    /// A workload's other pods tell whether a replica is left, and whether it has no pod at all.
    async fn read_the_rest_of_affected_workloads(&mut self) {
        if self.has_all_pods {
            return;
        }
        let Preview {
            judgement,
            evictions,
            ..
        } = Preview::of(&self.workloads(), &self.shifts);
        let stranded = judgement
            .consequences
            .iter()
            .filter(|it| it.id == ConsequenceId::Stranded);
        let stranded =
            stranded.filter_map(|found| Some(found.workload.as_ref()?.namespace.as_str()));
        let going = evictions.values().flatten().filter(|pod| !pod.deselected);
        let namespaces: BTreeSet<_> = stranded
            .chain(going.map(|pod| pod.namespace.as_str()))
            .collect();
        self.has_all_pods = namespaces.len() > MAX_LISTS;
        let filters = namespaces.into_iter().map(|namespace| Filter {
            namespace: Some(namespace),
            ..Filter::default()
        });
        let had_volumes = self.workloads().needs_volumes();
        if let Err(error) = self.read_pods(filters.collect()).await {
            self.preview
                .lacks(format!("cannot list pods: {error}"), &[]);
        }
        if !had_volumes {
            self.read_volumes().await;
        }
        if !self.shifts.complete && self.preview.gaps.is_empty() && self.is_in_doubt() {
            self.read_more_nodes().await;
        }
    }
}
