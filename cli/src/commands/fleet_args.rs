//! Where `nodes` and `policy init` get their nodes, and how they group them.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::node::Node;
use nodestamp_shared::model::selector::Selector;
use serde_json::value::RawValue;

use crate::cluster::{Cluster, ConnectionArgs, Filter, Kind};
use crate::source::{Packed, Saved};

#[derive(Args)]
pub struct FleetArgs {
    /// The label that names a node's pool; by default the platform's own, or one called pool
    #[arg(long, value_name = "LABEL")]
    pub by: Option<String>,
    /// The output of `kubectl get nodes -o json` or `-o yaml`, in place of the cluster; may be repeated
    #[arg(long, value_name = "FILE")]
    objects: Vec<PathBuf>,
}

impl FleetArgs {
    /// `None` if the nodes come from files.
    pub fn connect(&self, connection: &ConnectionArgs) -> Result<Option<Cluster>> {
        (self
            .objects
            .is_empty()
            .then(|| Cluster::connect(connection)))
        .transpose()
    }

    /// In the order of their names.
    pub async fn nodes(
        &self,
        cluster: Option<&Cluster>,
        selector: Option<&Selector>,
    ) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        if let Some(cluster) = cluster {
            let (kind, labels) = (Kind::of("Node"), selector.map(Selector::to_string));
            let filter = Filter {
                labels: labels.as_deref(),
                ..Filter::default()
            };
            let add =
                |node: &RawValue| serde_json::from_str(node.get()).map(|node| nodes.push(node));
            let listed = cluster.for_each_raw(&kind, filter, add).await;
            listed.context("cannot list nodes")?;
        } else {
            let saved = Saved::read(&self.objects)?;
            if !saved.has("Node") {
                let problem = Invalid::new("there is no node among the objects");
                bail!(problem.hint("save them with `kubectl get nodes -o json`"));
            }
            let saved = saved.whole("Node").iter().map(Packed::node);
            nodes = saved.collect::<Result<Vec<Node>, _>>()?;
            nodes.retain(|node| selector.is_none_or(|selector| selector.matches(&node.labels)));
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }
}
