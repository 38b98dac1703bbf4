//! The few pods that stand for all of a workload's, where room is asked about without a change.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::tally::address;
use crate::workloads::{
    inventory::Workloads,
    pod::{Owner, Pod},
    resource::Resource,
    template::Template,
};

impl Workloads {
    /// For each workload but DaemonSets: one pod of each sort, those that wait for a node first.
    /// One that has none just now gets its template's, which has no name.
    pub fn examples(&self) -> BTreeMap<&Owner, Vec<Pod>> {
        let (mut examples, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        let pods = self.pods().filter(|pod| pod.can_be_displaced());
        for pod in pods.filter(|pod| !pod.owner.is_daemon_set()) {
            let volumes = self.volumes_of(pod).into_iter().map(|it| address(&**it));
            let own = [
                address(&*pod.owner),
                address(&*pod.placement),
                address(&*pod.demand),
            ];
            if seen.insert((own, Vec::from_iter(volumes))) {
                examples.entry(&*pod.owner).or_default().push(pod.clone());
            }
        }
        for (owner, template) in self.templates.iter() {
            (examples.entry(owner)).or_insert_with(|| vec![self.first_pod_of(template)]);
        }
        examples
    }

    fn first_pod_of(&self, template: &Template) -> Pod {
        let own = template.own_claims(template.first_ordinal);
        Pod {
            owner: Arc::new(template.owner.clone()),
            labels: template.pod_labels.clone(),
            placement: Arc::new(self.admitted_placement(template)),
            demand: template.demand.clone(),
            claims: template.claims.iter().cloned().chain(own).collect(),
            ..Pod::default()
        }
    }

    /// Those of [`Resource::OPTIONAL`] that could change where the pods that were read have room.
    pub fn room_needs(&self) -> Vec<Resource> {
        let demands =
            || (self.distinct.demands.iter()).chain(self.templates.values().map(|it| &it.demand));
        // A pod that has a node has its volumes.
        let may_be_unbound = self.pods_on("").iter().any(|pod| !pod.claims.is_empty());
        let makes_volumes = may_be_unbound || demands().any(|it| !it.ephemeral.is_empty());
        let reads_namespaces = demands()
            .flat_map(|it| it.terms())
            .any(|it| it.reads_namespaces());
        let needs = [
            (Resource::NAMESPACES, reads_namespaces),
            (Resource::CLAIMS, may_be_unbound),
            (Resource::STORAGE_CLASSES, makes_volumes),
        ];
        let needed = needs.into_iter().filter(|(_, is_needed)| *is_needed);
        needed.map(|(resource, _)| resource).collect()
    }
}
