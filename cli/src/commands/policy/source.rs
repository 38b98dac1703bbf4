//! Where a plan's objects come from: the cluster, or files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use nodestamp_shared::{
    input::invalid::Invalid,
    model::{node::Node, object::Object},
};
use nodestamp_shared::{
    model::untyped,
    workloads::eviction::{self, Eviction},
};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{ApiError, Cluster, Filter, Kind, drop_managed_fields};
use crate::pipeline::evictions;
use nodestamp_shared::workloads::{Resource, Workloads};

/// How many lists of pods to ask for at once.
const CONCURRENCY: usize = 16;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Cluster(&'a Cluster),
    Files(&'a [Value]),
}

pub fn node(object: &Value) -> Result<Node, Invalid> {
    Node::deserialize(object).map_err(|error| Invalid::new(format!("cannot read a node: {error}")))
}

/// serde's message could quote a value, so it is dropped.
pub fn secret(object: &Value) -> Result<Object<'_>, Invalid> {
    Object::deserialize(object).map_err(|_| Invalid::new("a field of a Secret has the wrong type"))
}

impl Source<'_> {
    /// Whether it can tell of this kind. A file without pods does not say that there are none.
    pub fn knows(self, kind: &'static str) -> bool {
        match self {
            Self::Cluster(_) => true,
            Self::Files(objects) => of_kind(objects, kind).next().is_some(),
        }
    }

    /// Visits every object of a kind. Files ignore the filter, so it may only save work.
    pub async fn for_each(
        self,
        kind: &'static str,
        filter: Filter<'_>,
        mut visit: impl FnMut(Value),
    ) -> Result<(), ApiError> {
        match self {
            Self::Cluster(cluster) => {
                let visit = |mut object| {
                    drop_managed_fields(&mut object);
                    visit(object);
                };
                cluster.for_each(&Kind::of(kind), filter, visit).await?;
            }
            Self::Files(objects) => of_kind(objects, kind).cloned().for_each(visit),
        }
        Ok(())
    }

    /// What the engine's judgement asks to see.
    pub async fn workloads(self, resources: &[Resource]) -> Result<Workloads, ApiError> {
        let mut workloads = Workloads::default();
        for resource in resources {
            match self {
                Self::Cluster(cluster) => {
                    let add = |item: &_| workloads.add_json(*resource, item);
                    cluster
                        .for_each_raw(&Kind::of(resource.kind), Filter::default(), add)
                        .await?;
                }
                Self::Files(objects) => {
                    for object in of_kind(objects, resource.kind) {
                        workloads.add(*resource, object).ok();
                    }
                }
            }
        }
        Ok(workloads)
    }

    /// The nodes by name. Of their status, which can be most of a node, only the conditions are kept.
    pub async fn nodes(self) -> Result<Vec<Value>> {
        let mut nodes = Vec::new();
        let visit = |mut node: Value| {
            if let Some(Value::Object(status)) = node.get_mut("status") {
                status.retain(|field, _| field == "conditions");
            }
            nodes.push(node);
        };
        let listed = self.for_each("Node", Filter::default(), visit).await;
        listed.context("cannot list nodes")?;
        nodes.sort_by(|a, b| name_of(a).cmp(name_of(b)));
        Ok(nodes)
    }

    /// The evictions that `judge` finds among the pods of `nodes`, by node and then by name.
    pub async fn evictions(
        self,
        nodes: &BTreeSet<&str>,
        judge: impl Fn(&str, &Value) -> Option<Eviction>,
    ) -> Result<BTreeMap<String, Vec<Eviction>>, ApiError> {
        let mut by_node: BTreeMap<String, Vec<Eviction>> = BTreeMap::new();
        match self {
            Self::Cluster(cluster) => {
                by_node = evictions::find(cluster, nodes, CONCURRENCY, judge).await?;
            }
            Self::Files(objects) => {
                for pod in of_kind(objects, "Pod") {
                    let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
                    if let Some(eviction) = nodes.get(node).and_then(|node| judge(node, pod)) {
                        by_node.entry(node.to_owned()).or_default().push(eviction);
                    }
                }
                let mut budgets: Vec<_> =
                    of_kind(objects, "PodDisruptionBudget").cloned().collect();
                budgets.sort_by(|a, b| name_of(a).cmp(name_of(b)));
                let mut all: Vec<_> = by_node.values_mut().flatten().collect();
                eviction::mark_broken_budgets(&mut all, &budgets);
            }
        }
        for pods in by_node.values_mut() {
            pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        }
        Ok(by_node)
    }
}

fn of_kind<'a>(objects: &'a [Value], kind: &'static str) -> impl Iterator<Item = &'a Value> {
    let version = Kind::of(kind).api_version();
    let fits = move |object: &&Value| object["kind"] == kind && object["apiVersion"] == version;
    objects.iter().filter(fits)
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or_default()
}

/// Refuses files that list a node or a Secret twice: it would count twice, and may differ.
pub fn check_unique(objects: &[Value]) -> Result<(), Invalid> {
    let mut seen = BTreeSet::new();
    for kind in ["Node", "Secret"] {
        for object in objects
            .iter()
            .filter(|object| untyped::is_core(object, kind))
        {
            let name = name_of(object);
            if !name.is_empty() && !seen.insert((kind, namespace_of(object), name)) {
                return Err(Invalid::new(format!("the {kind} {name} is listed twice"))
                    .hint("keep one of them"));
            }
        }
    }
    Ok(())
}
