//! The pods of a cluster in memory, with the work of their controllers, the scheduler and the Eviction API.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use nodestamp_shared::{
    fleet::{Listing, MoveOutcome},
    workloads::{
        HASH_LABEL, Mobility, Owner, Placement, Pod, ReplicaSet, Request, Resource, Rolling, Site,
        Step, Template, Workloads,
    },
};
use serde_json::json;

/// How long after it is made a pod is Ready.
const START: Duration = Duration::from_secs(2);

static CROWD: LazyLock<Vec<Pod>> = LazyLock::new(|| {
    let owner = Owner::new("DaemonSet", "far", "agent");
    let pod = |n| {
        Pod::new(
            owner.clone(),
            &format!("agent-{n:03}"),
            "far",
            Placement::default(),
        )
    };
    (0..=500).map(pod).collect()
});

/// A pod that the leader has evicted.
pub struct Evicted {
    pub pod: Pod,
    /// How many Ready pods its workload had just before.
    pub ready: usize,
    pub wanted: usize,
}

#[derive(Default)]
pub struct Pods {
    pub all: Vec<Pod>,
    pub templates: BTreeMap<Owner, Template>,
    /// By the workload's name: its budget's `minAvailable`.
    pub budgets: BTreeMap<String, usize>,
    /// No new pod gets a node, or becomes Ready.
    pub are_stuck: bool,
    pub is_forbidden: bool,
    pub evicted: Vec<Evicted>,
    pub surges: usize,
    /// The cluster has so many other pods that a drain lists only those that it needs.
    pub is_crowded: bool,
    /// What the API server's cache has, while it is behind.
    pub stale: Option<Vec<Pod>>,
    made: usize,
}

impl Pods {
    /// One more replica of the workload, Ready on this node. With no node, it waits for one.
    pub fn run(&mut self, kind: &str, name: &str, node: &str, placement: Placement) {
        let owner = Owner::new(kind, "shop", name);
        if matches!(kind, "Deployment" | "StatefulSet") {
            let blank = || Template::new(owner.clone(), placement.clone());
            let template = self.templates.entry(owner.clone()).or_insert_with(blank);
            let replicas = template.replicas.unwrap_or(0) + 1;
            template.replicas = Some(replicas);
            template.strategy.rolling = (kind == "Deployment").then_some(Rolling {
                max_unavailable: replicas / 4,
                max_surge: replicas.div_ceil(4),
            });
        }
        self.made += 1;
        let pod_name = match kind {
            "Pod" => name.to_owned(),
            _ => format!("{name}-{}", self.made),
        };
        let replica_set = (kind == "Deployment").then(|| ReplicaSet {
            name: format!("{name}-5d9c"),
            uid: name.to_owned(),
        });
        self.all.push(Pod {
            labels: [("app", name), (HASH_LABEL, "5d9c")].into_iter().collect(),
            ready: !node.is_empty(),
            mobility: Arc::new(Mobility {
                replica_set,
                runs_to_completion: kind == "Job",
                ..Mobility::default()
            }),
            ..Pod::new(owner, &pod_name, node, placement)
        });
    }

    pub fn delete_workload(&mut self, name: &str) {
        self.all.retain(|pod| pod.owner.name != name);
        self.templates.retain(|owner, _| owner.name != name);
    }

    pub fn of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.all.iter().filter(move |pod| pod.owner.name == name)
    }

    pub fn ready(&self, name: &str) -> usize {
        self.of(name).filter(|pod| pod.ready).count()
    }

    pub fn surging(&self) -> usize {
        self.all
            .iter()
            .filter(|it| it.mobility.surge.is_some())
            .count()
    }

    /// As a list of everything gives them.
    pub fn listed(&self) -> Workloads {
        let mut workloads = Workloads::default();
        self.all
            .iter()
            .for_each(|pod| workloads.add_pod(pod.clone()));
        self.templates
            .values()
            .for_each(|it| workloads.add_template(it.clone()));
        for (name, least) in &self.budgets {
            let ready = self.ready(name);
            let status = json!({
                "disruptionsAllowed": ready.saturating_sub(*least),
                "currentHealthy": ready, "desiredHealthy": least, "expectedPods": self.of(name).count(),
            });
            let spec = json!({"selector": {"matchLabels": {"app": name}}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
            let budget = json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec, "status": status});
            workloads.add(Resource::BUDGETS, budget).unwrap();
        }
        workloads
    }

    /// As these lists give them. A workload's selector is not known, so it picks the namespace.
    pub fn listed_by(&self, listings: &[Listing]) -> Workloads {
        let mut workloads = self.listed();
        workloads.retain_pods(|_| false);
        for listing in listings.iter().filter(|it| it.resource == Resource::PODS) {
            let field = listing.fields.as_deref().and_then(|it| it.split_once('='));
            let picks = |pod: &&Pod| match field {
                Some(("spec.nodeName", node)) => *pod.node == *node,
                Some((_, name)) => *pod.name == *name,
                None => listing.labels.is_none() || pod.mobility.surge.is_some(),
            };
            let source = self.stale.as_ref().filter(|_| listing.is_cached);
            for pod in source.unwrap_or(&self.all).iter().filter(picks) {
                match listing.is_cached {
                    true => workloads.add_sighted(pod.clone()),
                    false => workloads.add_pod(pod.clone()),
                }
            }
            let is_of_all = (field, &listing.labels, &listing.namespace) == (None, &None, &None);
            if self.is_crowded && is_of_all {
                CROWD.iter().for_each(|pod| workloads.add_pod(pod.clone()));
            }
        }
        workloads
    }

    /// Deletes the pods that `picks` picks, and has their controllers make new ones.
    pub fn lose(&mut self, picks: impl Fn(&Pod) -> bool, now: Timestamp) {
        let lost: Vec<_> = self.all.extract_if(.., |pod| picks(pod)).collect();
        for pod in lost.iter().filter(|pod| pod.mobility.surge.is_none()) {
            self.replace(pod, now);
        }
    }

    fn replace(&mut self, pod: &Pod, now: Timestamp) {
        if pod.is_recreated() && !pod.owner.is_daemon_set() {
            self.made += 1;
            let name = format!("{}-{}", pod.owner.name, self.made);
            self.all.push(Pod {
                uid: name.as_str().into(),
                name: name.into(),
                node: "".into(),
                ready: false,
                created: Some(now),
                ..pod.clone()
            });
        }
    }

    /// Gives each pod that waits the first node that it fits.
    pub fn schedule(&mut self, sites: impl Fn() -> Vec<Site>, now: Timestamp) {
        let sites = std::cell::LazyCell::new(sites);
        for pod in self
            .all
            .iter_mut()
            .filter(|pod| pod.node.is_empty() && !self.are_stuck)
        {
            let site = sites.iter().find(|site| pod.placement.fits(site));
            if let Some(site) = site.filter(|_| pod.created.is_none_or(|at| at + START <= now)) {
                (pod.node, pod.ready) = (site.name.clone(), true);
            }
        }
    }

    pub fn answer(&mut self, request: &Request, now: Timestamp) -> MoveOutcome {
        let Some(at) = self.all.iter().position(|pod| pod.uid == request.pod.uid) else {
            return MoveOutcome::Gone;
        };
        let pod = self.all[at].clone();
        let name = &pod.owner.name;
        let surge = match &request.step {
            _ if self.is_forbidden => return MoveOutcome::Forbidden("no right".into()),
            Step::Evict { .. } => {
                let ready = self.ready(name);
                if pod.ready && self.budgets.get(name).is_some_and(|least| ready <= *least) {
                    return MoveOutcome::Deferred("it would violate its budget".into());
                }
                let wanted = self.templates.get(&pod.owner).and_then(|it| it.replicas);
                let wanted = wanted.unwrap_or(self.of(name).count());
                self.lose(|other| other.uid == pod.uid, now);
                self.evicted.push(Evicted { pod, ready, wanted });
                return MoveOutcome::Done;
            }
            _ if pod.mobility != request.pod.mobility => return MoveOutcome::Gone,
            Step::Surge { surge, .. } => Some(Box::new(surge.clone())),
            Step::HandBack(_) => None,
        };
        Arc::make_mut(&mut self.all[at].mobility)
            .surge
            .clone_from(&surge);
        if surge.is_some() {
            self.surges += 1;
            self.replace(&pod, now);
        } else {
            // Its ReplicaSet has one too many, and deletes one that is not ready, or else the newest.
            let in_set = |it: &&Pod| it.mobility.surge.is_none();
            let extra = self
                .of(name)
                .filter(in_set)
                .max_by_key(|it| (!it.ready, it.created));
            let uid = extra.map(|pod| pod.uid.clone());
            self.all.retain(|pod| Some(&pod.uid) != uid.as_ref());
        }
        MoveOutcome::Done
    }
}
