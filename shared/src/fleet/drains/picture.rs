//! What a drain knows of the cluster, and what it lists to be sure of it.
//!
//! Whether a pod may go rests on its workload's pods, its controller and its budget, and those are
//! read afresh before every round. The rest only tells where there is room, and may be some seconds old.
//!
//! Before Kubernetes 1.31, or with an old etcd, the API server answers a fresh list by reading every
//! pod, however few match. So a few pods are read by name instead, and the server's cache is asked
//! only whether there are new ones. A round then costs the same in a namespace of any size.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    fleet::message::Listing,
    workloads::{HASH_LABEL, Owner, Pod, Resource, SURGE_HASH, Workloads},
};

/// How long the rest is trusted at least, and as a multiple of the time that listing it took.
const LIFE: Duration = Duration::from_secs(20);
const LIFE_FACTOR: u32 = 20;
/// Up to so many pods, or beyond so many lists, one list of all pods costs less.
const FEW_PODS: usize = 500;
const MAX_LISTS: usize = 24;
/// Beyond so many pods, their lists cost less than a request for each.
const MAX_NAMES: usize = 64;
const CONTROLLERS: [Resource; 3] = [
    Resource::DEPLOYMENTS,
    Resource::STATEFUL_SETS,
    Resource::BUDGETS,
];

/// Pods, by namespace and name.
type Names = BTreeSet<(String, Box<str>)>;

pub(super) struct Picture {
    pub workloads: Workloads,
    until: Timestamp,
    /// What the server's cache had in the last round, some of which may have gone long since.
    sighted: Names,
}

/// What one round lists.
pub(super) enum Scope {
    /// Only the pods that are in a surge, since no node is being drained.
    Surges,
    Everything,
    /// Every pod, controller and budget.
    Workloads,
    /// With the pods to read one by one, if they are few.
    Only(Part, Option<Names>),
}

/// The pods on some nodes, those of some workloads, and those in a surge.
pub(super) struct Part {
    pub nodes: BTreeSet<Arc<str>>,
    pub owners: BTreeSet<Owner>,
    /// Those of the nodes whose pods have not been listed since they were closed.
    pub unlisted: BTreeSet<Arc<str>>,
    /// A surge may have been left that the picture lacks.
    pub sweeps: bool,
}

impl Part {
    fn has(&self, pod: &Pod) -> bool {
        self.nodes.contains(&pod.node)
            || self.owners.contains(&*pod.owner)
            || pod.mobility.surge.is_some()
    }
}

fn name_of(pod: &Pod) -> (String, Box<str>) {
    (pod.namespace().to_owned(), pod.name.clone())
}

impl Picture {
    /// Of everything, which took so long to list.
    pub fn new(workloads: Workloads, took: Duration, now: Timestamp) -> Self {
        Self {
            workloads,
            until: now + LIFE.max(took * LIFE_FACTOR),
            sighted: Names::new(),
        }
    }

    /// What to list to be sure of this part.
    pub fn scope(&self, part: Part, now: Timestamp) -> Scope {
        if self.until <= now {
            return Scope::Everything;
        }
        let is_small = self.workloads.pods().nth(FEW_PODS).is_none();
        if is_small || part.nodes.len() + part.owners.len() > MAX_LISTS {
            return Scope::Workloads;
        }
        let known = self.workloads.pods().filter(|pod| part.has(pod));
        let names: Names = known.map(name_of).chain(self.sighted.clone()).collect();
        Scope::Only(part, (names.len() <= MAX_NAMES).then_some(names))
    }

    /// Takes in the answer to a scope that is less than everything. Gives whether a round can go by it.
    pub fn refresh(&mut self, scope: &Scope, mut fresh: Workloads) -> bool {
        self.sighted.clear();
        let Scope::Only(part, names) = scope else {
            self.workloads.refresh(fresh, |_| true, |_| true);
            return true;
        };
        let read: Names = (fresh.pods().map(name_of))
            .chain(names.iter().flatten().cloned())
            .collect();
        let mut is_sure = true;
        for pod in fresh.take_sighted().into_iter().filter(|pod| part.has(pod)) {
            let name = name_of(&pod);
            if !read.contains(&name) {
                // Until it has been read, it counts as a pod that does not serve, and is left alone.
                is_sure &= !part.nodes.contains(&pod.node) && pod.mobility.surge.is_none();
                fresh.add_pod(Pod {
                    ready: false,
                    ..pod
                });
            }
            self.sighted.insert(name);
        }
        self.workloads.refresh(
            fresh,
            |pod| part.has(pod),
            |namespace| part.owners.iter().any(|it| it.namespace == namespace),
        );
        is_sure
    }
}

impl Scope {
    /// Whether the workload is listed whole.
    pub fn covers(&self, owner: &Owner) -> bool {
        match self {
            Self::Only(part, _) => part.owners.contains(owner),
            _ => true,
        }
    }

    /// Whether the node's pods are listed.
    pub fn covers_node(&self, node: &str) -> bool {
        match self {
            Self::Surges => false,
            Self::Only(part, _) => part.nodes.contains(node),
            _ => true,
        }
    }

    pub fn listings(&self, known: Option<&Workloads>) -> Vec<Listing> {
        let surges = Listing {
            labels: Some(format!("{HASH_LABEL}={SURGE_HASH}")),
            ..Resource::PODS.into()
        };
        let (part, names) = match self {
            Self::Surges => return vec![surges],
            Self::Everything => return Resource::all().map(Listing::from).collect(),
            Self::Workloads => {
                let kinds = CONTROLLERS.into_iter().chain([Resource::PODS]);
                return kinds.map(Listing::from).collect();
            }
            Self::Only(part, names) => (part, names),
        };
        let is_by_name = names.is_some();
        let namespaces: BTreeSet<_> = part.owners.iter().map(|it| &it.namespace).collect();
        let controllers = (namespaces.into_iter())
            .flat_map(|namespace| CONTROLLERS.map(|kind| Listing::in_namespace(kind, namespace)));
        let surges = Listing {
            is_cached: is_by_name && !part.sweeps,
            ..surges
        };
        let on_nodes = part.nodes.iter().map(|node| Listing {
            fields: Some(format!("spec.nodeName={node}")),
            is_cached: is_by_name && !part.unlisted.contains(node),
            ..Resource::PODS.into()
        });
        // A bare pod has no fellows. Without a selector, they can be anywhere in the namespace.
        let with_fellows = part.owners.iter().filter(|owner| owner.kind != "Pod");
        let selectors = with_fellows.map(|owner| {
            let template = known.and_then(|known| known.template(owner));
            let selector = template.and_then(|it| it.strategy.selector.clone());
            (&owner.namespace, selector)
        });
        let fellows = BTreeSet::from_iter(selectors).into_iter();
        let fellows = fellows.map(|(namespace, labels)| Listing {
            labels,
            is_cached: is_by_name,
            ..Listing::in_namespace(Resource::PODS, namespace)
        });
        let by_name = names.iter().flatten().map(|(namespace, name)| Listing {
            fields: Some(format!("metadata.name={name}")),
            ..Listing::in_namespace(Resource::PODS, namespace)
        });
        let lists = [surges].into_iter().chain(on_nodes).chain(fellows);
        controllers.chain(lists).chain(by_name).collect()
    }
}
