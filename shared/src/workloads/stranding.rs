//! Workloads whose pods fit some node before a change, and none after.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use super::{
    consequence::{Consequence, ConsequenceId, some_of},
    inventory::Workloads,
    placement::{Misfit, Placement},
    pod::{Owner, Pod},
    site::Site,
    template::Template,
    volume::Reach,
};
use crate::input::wording::count;

/// All that decides which nodes a new pod fits.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Needs<'a> {
    placement: Arc<Placement>,
    volumes: Vec<&'a Arc<Reach>>,
}

impl Needs<'_> {
    fn fit(&self, site: &Site) -> bool {
        self.placement.fits(site) && self.volumes.iter().all(|reach| reach.includes(site))
    }

    fn misfit(&self, site: &Site) -> Option<Misfit> {
        self.placement.misfit(site).or_else(|| {
            let unreachable = self.volumes.iter().find(|reach| !reach.includes(site))?;
            Some(Misfit::Volume(unreachable.to_string()))
        })
    }
}

/// The nodes that some needs lose, where they keep none.
struct Loss<'a> {
    nodes: Vec<&'a str>,
    causes: BTreeSet<Misfit>,
}

/// Judges equal needs once, whichever workloads have them.
struct Judge<'a> {
    /// Before and after, of the nodes that may shut a pod out.
    narrowed: Vec<(&'a Site, &'a Site)>,
    after: &'a [Site],
    judged: HashMap<Needs<'a>, Option<Rc<Loss<'a>>>>,
}

impl<'a> Judge<'a> {
    fn loss(&mut self, needs: &Needs<'a>) -> Option<Rc<Loss<'a>>> {
        if let Some(known) = self.judged.get(needs) {
            return known.clone();
        }
        let mut fitted = (self.narrowed.iter())
            .filter(|(before, _)| needs.fit(before))
            .peekable();
        let is_stranded = fitted.peek().is_some() && !self.after.iter().any(|site| needs.fit(site));
        let loss = is_stranded.then(|| {
            let (mut nodes, mut causes) = (Vec::new(), BTreeSet::new());
            for (before, after) in fitted {
                nodes.push(&*before.name);
                causes.extend(needs.misfit(after));
            }
            Rc::new(Loss { nodes, causes })
        });
        self.judged.insert(needs.clone(), loss.clone());
        loss
    }
}

/// One workload that is stranded, in some or all of its pods.
pub(super) struct Stranding<'a> {
    pub owner: &'a Owner,
    /// A scheduler whose rules are not known.
    pub scheduler: Option<String>,
    losses: Vec<(Needs<'a>, Rc<Loss<'a>>)>,
    stranded_pods: usize,
    /// 0 if its template was judged.
    pods: usize,
}

/// Which of a workload's pods are left without a node.
pub(crate) enum StrandedPods {
    /// Also those that are yet to be made.
    All,
    /// By name, which a StatefulSet's next pod keeps with the volume.
    Only(BTreeSet<Box<str>>),
}

impl StrandedPods {
    pub fn contains(&self, pod: &Pod) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(&pod.name),
        }
    }

    /// How many of the workload's `replicas` can still run.
    pub fn others_of(&self, replicas: usize) -> usize {
        match self {
            Self::All => 0,
            Self::Only(names) => replicas.saturating_sub(names.len()),
        }
    }
}

impl Stranding<'_> {
    pub fn is_idle(&self) -> bool {
        self.pods == 0
    }

    pub fn into_consequence(self) -> Consequence {
        let losses = || self.losses.iter().map(|(_, loss)| loss);
        let nodes = losses().flat_map(|loss| loss.nodes.iter().copied());
        let owner = Some(self.owner.clone());
        let mut found = Consequence::new(ConsequenceId::Stranded, owner, nodes, String::new());

        let causes: BTreeSet<_> = losses().flat_map(|loss| &loss.causes).collect();
        let volumes = self.losses.iter().flat_map(|(needs, _)| &needs.volumes);
        let volumes: BTreeSet<_> = (volumes.map(|reach| Misfit::Volume(reach.to_string())))
            .filter(|place| !causes.contains(place))
            .collect();
        let mut reasons = some_of(&causes, ", and ");
        if !volumes.is_empty() {
            reasons = format!("{}, and {reasons}", some_of(&volumes, ", "));
        }
        let part = match self.pods {
            0 => " (it has no pod just now)".to_owned(),
            all if all == self.stranded_pods => String::new(),
            all => format!(" ({} of its {all} pods)", self.stranded_pods),
        };
        let way_out = causes.first().map_or("", |cause| cause.way_out());
        found.idle = self.is_idle();
        found.message = format!(
            "{} fits {} now and none after: {reasons}{part}; {way_out}, or leave it a node",
            self.owner,
            count(found.nodes.len(), "node"),
        );
        found
    }
}

impl Workloads {
    /// The pods that the change strands, of the workloads that lose a node that `picks` picks.
    pub(crate) fn stranded_pods(
        &self,
        before: &[Site],
        after: &[Site],
        picks: impl Fn(&str) -> bool,
    ) -> BTreeMap<Owner, StrandedPods> {
        let is_picked = |found: &Stranding| {
            let mut nodes = found.losses.iter().flat_map(|(_, loss)| &loss.nodes);
            found.scheduler.is_none() && nodes.any(|node| picks(node))
        };
        let pods_of = |found: &Stranding| {
            if found.stranded_pods == found.pods {
                return StrandedPods::All;
            }
            let is_stranded = |pod: &&Pod| {
                let volumes = self.reaches_of(pod.namespace(), &pod.claims);
                let mut lost = found.losses.iter().map(|(needs, _)| needs);
                lost.any(|needs| needs.placement == pod.placement && needs.volumes == volumes)
            };
            let pods = self.replicas(found.owner).filter(is_stranded);
            StrandedPods::Only(pods.map(|pod| pod.name.clone()).collect())
        };
        let found = self.strandings(before, after, false).into_iter();
        (found.filter(is_picked))
            .map(|found| (found.owner.clone(), pods_of(&found)))
            .collect()
    }

    /// By the default scheduler's rules, in the order of the owners. `idle` also judges templates.
    pub(super) fn strandings<'a>(
        &'a self,
        before: &'a [Site],
        after: &'a [Site],
        idle: bool,
    ) -> Vec<Stranding<'a>> {
        let pairs = before.iter().zip(after);
        let mut judge = Judge {
            narrowed: (pairs.filter(|(before, after)| after.may_shut_out_since(before))).collect(),
            after,
            judged: HashMap::new(),
        };
        if judge.narrowed.is_empty() {
            return Vec::new();
        }
        let mut workloads = self.needs_of_pods();
        if idle {
            let claiming =
                (self.pods()).filter(|pod| pod.can_be_displaced() && !pod.claims.is_empty());
            let present = claiming.map(|pod| (pod.namespace(), &*pod.name)).collect();
            for template in self.templates.values() {
                let with_pods = |groups: &mut Vec<_>| {
                    groups.extend(self.needs_of_absentees(template, &present))
                };
                let entry = workloads.entry(&template.owner).and_modify(with_pods);
                entry.or_insert_with(|| self.needs_of_template(template));
            }
        }
        let judge_workload = |(owner, groups): (&'a Owner, Vec<(Needs<'a>, usize)>)| {
            let mut stranding = Stranding {
                owner,
                scheduler: None,
                losses: Vec::new(),
                stranded_pods: 0,
                pods: groups.iter().map(|(_, pods)| pods).sum(),
            };
            for (needs, pods) in groups {
                if let Some(loss) = judge.loss(&needs) {
                    stranding.scheduler.clone_from(&needs.placement.scheduler);
                    stranding.stranded_pods += pods;
                    stranding.losses.push((needs, loss));
                }
            }
            (!stranding.losses.is_empty()).then_some(stranding)
        };
        workloads.into_iter().filter_map(judge_workload).collect()
    }

    /// For each workload but DaemonSets: its pods' needs, and how many pods have each.
    fn needs_of_pods(&self) -> BTreeMap<&Owner, Vec<(Needs<'_>, usize)>> {
        // Equal parts are shared, so their addresses tell which pods are alike.
        let mut alike = HashMap::new();
        let pods = self.pods().filter(|pod| pod.can_be_displaced());
        for pod in pods.filter(|pod| !pod.owner.is_daemon_set()) {
            let volumes = self.reaches_of(pod.namespace(), &pod.claims);
            let places: Vec<_> = volumes.iter().copied().map(Arc::as_ptr).collect();
            let id = (Arc::as_ptr(&pod.owner), Arc::as_ptr(&pod.placement), places);
            let (_, _, pods) = alike.entry(id).or_insert((pod, volumes, 0));
            *pods += 1;
        }
        let mut workloads: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (pod, volumes, pods) in alike.into_values() {
            let placement = pod.placement.clone();
            let groups = workloads.entry(&*pod.owner).or_default();
            groups.push((Needs { placement, volumes }, pods));
        }
        workloads
    }

    /// The needs of the pods that a template would make. A StatefulSet's find their old volumes.
    fn needs_of_template(&self, template: &Template) -> Vec<(Needs<'_>, usize)> {
        let own = |ordinal| self.own_volumes(template, ordinal);
        let later = (1..).map(own).take_while(|volumes| !volumes.is_empty());
        let distinct: HashSet<_> = later.chain([own(0)]).collect();
        let needs = (distinct.into_iter()).filter_map(|own| self.needs_with(template, own));
        needs.map(|needs| (needs, 0)).collect()
    }

    /// Those of a StatefulSet's replicas whose pods are being replaced, or have not been read. Each
    /// has volumes of its own, so the other pods do not stand for it.
    fn needs_of_absentees(
        &self,
        template: &Template,
        present: &HashSet<(&str, &str)>,
    ) -> Vec<(Needs<'_>, usize)> {
        let Owner {
            namespace, name, ..
        } = &template.owner;
        let is_present = |ordinal| present.contains(&(&**namespace, &*format!("{name}-{ordinal}")));
        let volumes = (0..template.replicas.unwrap_or(1))
            .map(|ordinal| (ordinal, self.own_volumes(template, ordinal)))
            .take_while(|(_, own)| !own.is_empty());
        let absent = volumes.filter(|(ordinal, _)| !is_present(*ordinal));
        absent
            .filter_map(|(_, own)| Some((self.needs_with(template, own)?, 1)))
            .collect()
    }

    /// The volumes that a StatefulSet's replica has by its claim templates.
    fn own_volumes(&self, template: &Template, ordinal: usize) -> Vec<&Arc<Reach>> {
        let owner = &template.owner;
        let claims = template.claim_templates.iter();
        let claims = claims.map(|claim| format!("{claim}-{}-{ordinal}", owner.name).into());
        self.reaches_of(&owner.namespace, &claims.collect::<Vec<_>>())
    }

    /// Of the template's pod with these `own` volumes. `None` if it goes past the scheduler.
    fn needs_with<'a>(
        &'a self,
        template: &Template,
        own: Vec<&'a Arc<Reach>>,
    ) -> Option<Needs<'a>> {
        if template.node.is_some() {
            return None;
        }
        let mut placement = template.placement.clone();
        let class = template.runtime_class.as_ref();
        if let Some(class) = class.and_then(|name| self.runtime_classes.get(name)) {
            (placement.node_selector).extend_from_slice(&class.node_selector);
            placement.tolerations.extend_from_slice(&class.tolerations);
        }
        let shared = self.reaches_of(&template.owner.namespace, &template.claims);
        Some(Needs {
            placement: Arc::new(placement),
            volumes: [shared, own].concat(),
        })
    }
}
