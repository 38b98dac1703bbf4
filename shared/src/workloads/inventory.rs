//! Everything that placement reads of a cluster, with the parts that objects have in common shared.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::Hash,
    sync::Arc,
};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{
    budget::Budget,
    demand::Demand,
    labels::Labels,
    metadata::{Labelled, Named},
    mobility::{HASH_LABEL, Mobility},
    placement::Placement,
    pod::{Owner, Pod},
    pools::Pools,
    quota::Quota,
    resource::Resource,
    site::Site,
    storage::Storage,
    strategy::Strategy,
    template::{RuntimeClass, Template},
    terms::NodeAffinity,
    volume::{Reach, Volume},
};
use crate::model::taint::Effect;

/// What runs in a cluster. It answers from what it was given, so DaemonSets alone are enough for
/// [`Workloads::deselects`], and one node's pods for [`Workloads::displaced`]. A clone shares the large
/// parts until one of the two changes them.
#[derive(Clone, Debug, Default)]
pub struct Workloads {
    /// By node, with those that have none under the empty name. Each list is ordered by namespace
    /// and name.
    pods: BTreeMap<Arc<str>, Arc<Vec<Pod>>>,
    /// Those that only the API server's cache has shown. Nothing is judged by them.
    sighted: Vec<Pod>,
    pub(super) daemon_sets: BTreeMap<Owner, Template>,
    /// Those of other controllers.
    pub(super) templates: Arc<BTreeMap<Owner, Template>>,
    pub(super) runtime_classes: BTreeMap<String, Placement>,
    /// By namespace and claim: the volumes that only some nodes can reach.
    pub(super) volumes: BTreeMap<String, BTreeMap<String, Arc<Reach>>>,
    pub(super) budgets: Vec<Budget>,
    /// By node and name. They only take room.
    mirrors: BTreeMap<Arc<str>, BTreeMap<Box<str>, Pod>>,
    /// By namespace and name.
    pub(super) quotas: BTreeMap<String, BTreeMap<String, Quota>>,
    pub(super) namespaces: BTreeMap<String, Labels>,
    pub(super) storage: Storage,
    pub(super) pools: Pools,
    /// By namespace and claim: the volumes that pods on several nodes can use at once.
    shared_volumes: HashSet<(String, String)>,
    /// By namespace: the values of `pod-template-hash` that Services select.
    served_hashes: HashSet<(String, String)>,
    /// Of Kubernetes. `None` is taken for the newest.
    minor_version: Option<u32>,
    pub(super) distinct: Arc<Distinct>,
}

/// One of each part that objects have in common.
#[derive(Clone, Debug, Default)]
pub(super) struct Distinct {
    pub demands: HashSet<Arc<Demand>>,
    mobilities: HashSet<Arc<Mobility>>,
    owners: HashSet<Arc<Owner>>,
    placements: HashSet<Arc<Placement>>,
    labels: HashSet<Labels>,
    reaches: HashSet<Arc<Reach>>,
}

impl Workloads {
    /// Adds one item of a list of `resource`.
    pub fn add_json(&mut self, resource: Resource, object: &RawValue) -> serde_json::Result<()> {
        let mut json = serde_json::Deserializer::from_str(object.get());
        self.add(resource, &mut json)
    }

    /// The same, from any source. An object that was added before is replaced, a pod only if its
    /// node is the same.
    pub fn add<'de, D: Deserializer<'de>>(
        &mut self,
        resource: Resource,
        object: D,
    ) -> Result<(), D::Error> {
        match resource.kind {
            "Pod" => self.add_pod(Pod::deserialize(object)?),
            "PersistentVolume" => self.add_volume(Volume::deserialize(object)?),
            "PodDisruptionBudget" => self.add_budget(Budget::deserialize(object)?),
            "RuntimeClass" => self.add_runtime_class(RuntimeClass::deserialize(object)?),
            "PersistentVolumeClaim" => self.storage.add_claim(object)?,
            "StorageClass" => self.storage.add_class(object)?,
            "NodePool" => self.pools.add_node_pool(object)?,
            "ConfigMap" => self.pools.add_status(object)?,
            "Namespace" => {
                let Namespace { metadata } = Namespace::deserialize(object)?;
                self.namespaces.insert(metadata.name, metadata.labels);
            }
            "ResourceQuota" => {
                let quota = Quota::deserialize(object)?;
                let quotas = self.quotas.entry(quota.metadata.namespace.clone());
                (quotas.or_default()).insert(quota.metadata.name.clone(), quota);
            }
            "Service" => self.add_service(Service::deserialize(object)?),
            controller => self.add_template(Template::read(controller, object)?),
        }
        Ok(())
    }

    /// Finished pods are dropped, and mirror pods kept apart: no change displaces them.
    pub fn add_pod(&mut self, mut pod: Pod) {
        if pod.finished {
            return;
        }
        let distinct = Arc::make_mut(&mut self.distinct);
        share(&mut distinct.demands, &mut pod.demand);
        if pod.mirror {
            let mirrors = self.mirrors.entry(pod.node.clone()).or_default();
            mirrors.insert(pod.name.clone(), pod);
            return;
        }
        share(&mut distinct.owners, &mut pod.owner);
        share(&mut distinct.placements, &mut pod.placement);
        share(&mut distinct.labels, &mut pod.labels);
        share(&mut distinct.mobilities, &mut pod.mobility);
        let node = self.pods.entry(pod.node.clone());
        pod.node = node.key().clone();
        let pods = Arc::make_mut(node.or_default());
        let id = (pod.namespace(), &pod.name);
        match pods.binary_search_by_key(&id, |other| (other.namespace(), &other.name)) {
            Ok(index) => pods[index] = pod,
            Err(index) => pods.insert(index, pod),
        }
    }

    /// Notes a pod that may have changed or gone since, unless [`Self::pods`] would lack it.
    pub fn add_sighted(&mut self, pod: Pod) {
        if !pod.finished && !pod.mirror {
            self.sighted.push(pod);
        }
    }

    pub(crate) fn take_sighted(&mut self) -> Vec<Pod> {
        std::mem::take(&mut self.sighted)
    }

    /// Keeps only the pods for which `keep` is true.
    pub fn retain_pods(&mut self, mut keep: impl FnMut(&Pod) -> bool) {
        for pods in self.pods.values_mut() {
            Arc::make_mut(pods).retain(&mut keep);
        }
    }

    /// Takes in newer lists: of the pods that `has_pod` picks, and of the Deployments, StatefulSets and
    /// budgets in the namespaces that `has_namespace` picks.
    pub fn refresh(
        &mut self,
        fresh: Self,
        has_pod: impl Fn(&Pod) -> bool,
        has_namespace: impl Fn(&str) -> bool,
    ) {
        // A pod that was waiting for a node may have got one.
        let uids: HashSet<_> = fresh.pods().map(|pod| &pod.uid).collect();
        self.retain_pods(|pod| !has_pod(pod) && !uids.contains(&pod.uid));
        fresh.pods().for_each(|pod| self.add_pod(pod.clone()));
        let templates = Arc::make_mut(&mut self.templates);
        templates.retain(|owner, _| owner.is_job() || !has_namespace(&owner.namespace));
        templates.extend(Arc::unwrap_or_clone(fresh.templates));
        self.budgets
            .retain(|budget| !has_namespace(&budget.namespace));
        fresh
            .budgets
            .into_iter()
            .for_each(|budget| self.add_budget(budget));
    }

    fn add_service(&mut self, service: Service) {
        if let Some(hash) = service.spec.selector.get(HASH_LABEL) {
            self.served_hashes
                .insert((service.metadata.namespace, hash.to_owned()));
        }
    }

    pub fn add_template(&mut self, template: Template) {
        let templates = match template.owner.is_daemon_set() {
            true => &mut self.daemon_sets,
            false => Arc::make_mut(&mut self.templates),
        };
        templates.insert(template.owner.clone(), template);
    }

    pub fn add_volume(&mut self, volume: Volume) {
        self.shared_volumes
            .extend(volume.claim.clone().filter(|_| volume.is_shared));
        if let Some((namespace, claim)) = volume.claim
            && volume.reach != Reach::default()
        {
            let mut reach = Arc::new(volume.reach);
            share(&mut Arc::make_mut(&mut self.distinct).reaches, &mut reach);
            let claims = self.volumes.entry(namespace).or_default();
            claims.insert(claim, reach);
        }
    }

    pub fn add_budget(&mut self, budget: Budget) {
        let id = (&budget.namespace, &budget.name);
        match (self.budgets).binary_search_by_key(&id, |other| (&other.namespace, &other.name)) {
            Ok(index) => self.budgets[index] = budget,
            Err(index) => self.budgets.insert(index, budget),
        }
    }

    pub fn add_runtime_class(&mut self, class: RuntimeClass) {
        (self.runtime_classes).insert(class.metadata.name, class.scheduling);
    }

    /// Every pod, terminating ones included.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().flat_map(|pods| pods.iter())
    }

    /// The pods bound to this node, terminating ones included.
    pub fn pods_on(&self, node: &str) -> &[Pod] {
        self.pods.get(node).map_or(&[], |pods| pods)
    }

    pub(crate) fn mirrors_on(&self, node: &str) -> impl Iterator<Item = &Pod> {
        self.mirrors
            .get(node)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &Template> {
        self.daemon_sets.values()
    }

    /// The template of a DaemonSet or another controller, if it was added.
    pub fn template(&self, owner: &Owner) -> Option<&Template> {
        (self.daemon_sets.get(owner)).or_else(|| self.templates.get(owner))
    }

    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
        let first = (self.budgets).partition_point(|it| *it.namespace < *pod.namespace());
        let budgets = self.budgets[first..].iter();
        let in_its_namespace = budgets.take_while(|it| it.namespace == pod.namespace());
        in_its_namespace.filter(|budget| budget.covers(pod))
    }

    /// A volume that is not known counts as one.
    pub(super) fn has_single_writer_volume(&self, pod: &Pod) -> bool {
        let is_shared = |claim: &str| {
            (self.shared_volumes).contains(&(pod.namespace().to_owned(), claim.to_owned()))
        };
        !pod.claims.iter().all(|claim| is_shared(claim))
    }

    pub(super) fn is_served_by_hash(&self, namespace: &str, hash: &str) -> bool {
        self.served_hashes
            .contains(&(namespace.to_owned(), hash.to_owned()))
    }

    /// What the workload wants of nodes, as text that changes only when that does.
    pub fn wants(&self, owner: &Owner) -> String {
        let Some(template) = self.template(owner) else {
            let pods = self.pods().filter(|pod| *pod.owner == *owner);
            let placements: BTreeSet<_> = pods.map(|pod| format!("{:?}", pod.placement)).collect();
            return format!("{placements:?}");
        };
        let mut template = template.clone();
        // An autoscaler changes the number all day. What matters is none, one or more.
        template.replicas = template.replicas.map(|replicas| replicas.min(2));
        let can_surge = template.strategy.rolling.is_some_and(|it| it.max_surge > 0);
        template.strategy = Strategy::default();
        format!("{template:?} {can_surge}")
    }

    /// Whether some pod or template has a claim, so that volumes have a say.
    pub fn needs_volumes(&self) -> bool {
        let claims = |it: &Template| !(it.claims.is_empty() && it.claim_templates.is_empty());
        self.pods().any(|pod| !pod.claims.is_empty()) || self.templates.values().any(claims)
    }

    /// Whether some template names a RuntimeClass. A pod has had its class applied.
    pub fn needs_runtime_classes(&self) -> bool {
        (self.templates.values()).any(|template| template.runtime_class.is_some())
    }

    /// The labels by which workloads, other than DaemonSets' templates, and volumes choose nodes.
    pub fn label_keys(&self) -> HashSet<&str> {
        let reaches = self.distinct.reaches.iter().chain(self.storage.reaches());
        let of_volumes = reaches.flat_map(|reach| reach.expressions());
        let of_pods = self.distinct_placements().flat_map(Placement::label_keys);
        (of_volumes.map(|part| part.key.as_str()).chain(of_pods)).collect()
    }

    /// That of the template's pods, once admission has added their RuntimeClass's. One that names
    /// its node goes past the scheduler, so `NoSchedule` does not keep it out.
    pub(super) fn admitted_placement(&self, template: &Template) -> Placement {
        let mut placement = template.placement.clone();
        let class = template.runtime_class.as_ref();
        if let Some(class) = class.and_then(|name| self.runtime_classes.get(name)) {
            (placement.node_selector).extend_from_slice(&class.node_selector);
            placement.tolerations.extend_from_slice(&class.tolerations);
        }
        if let Some(node) = &template.node {
            placement.affinity = Some(NodeAffinity::of_node(node));
            placement.topology_keys.clear();
            placement = placement.tolerating("", Effect::NoSchedule);
        }
        placement
    }

    /// Whether the service controller takes the node out of external load balancers.
    pub fn leaves_load_balancers(&self, before: &Site, after: &Site) -> bool {
        self.is_load_balanced(before) && !self.is_load_balanced(after)
    }

    pub(super) fn is_load_balanced(&self, site: &Site) -> bool {
        // Before 1.34 the label excludes a node whatever its value.
        site.is_load_balanced(self.minor_version.is_none_or(|minor| minor >= 34))
    }

    /// Takes the `minor` of the API server's `/version`, such as `33+`.
    pub fn set_minor_version(&mut self, minor: &str) {
        self.minor_version = minor.trim_end_matches('+').parse().ok();
    }

    fn distinct_placements(&self) -> impl Iterator<Item = &Placement> {
        let templates = self.templates.values().map(|template| &template.placement);
        self.distinct
            .placements
            .iter()
            .map(Arc::as_ref)
            .chain(templates)
    }

    /// Where the volumes of these claims can be reached, or made.
    pub(super) fn reaches_of<'a>(
        &'a self,
        namespace: &str,
        claims: &[Box<str>],
    ) -> Vec<&'a Arc<Reach>> {
        let reach = |claim: &str| self.volumes.get(namespace)?.get(claim);
        let reach = |claim| reach(claim).or_else(|| self.storage.of_unbound(namespace, claim));
        claims.iter().filter_map(|claim| reach(claim)).collect()
    }
}

#[derive(Deserialize)]
struct Namespace {
    metadata: Labelled,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    metadata: Named,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    selector: Labels,
}

/// Replaces `value` with the equal one that is already known, so that one copy serves all.
fn share<T: Clone + Eq + Hash>(known: &mut HashSet<T>, value: &mut T) {
    match known.get(value) {
        Some(same) => *value = same.clone(),
        None => {
            known.insert(value.clone());
        }
    }
}

impl Workloads {
    /// Where each volume of the pod's replacement is, or can be made.
    pub(super) fn volumes_of(&self, pod: &Pod) -> Vec<&Arc<Reach>> {
        let mut reaches = self.reaches_of(pod.namespace(), &pod.claims);
        let ephemeral = pod.demand.ephemeral.iter();
        reaches.extend(ephemeral.filter_map(|class| self.storage.of_class(class)));
        reaches
    }
}
