//! Reading as few of the unchanged nodes as will give everything a place.

use std::collections::HashSet;

use nodestamp_shared::model::node::Node;
use nodestamp_shared::workloads::{ConsequenceId, Shift, Site};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Look;
use crate::cluster::{ApiError, Filter, Kind, Target};

/// How many nodes that resemble a changed one are tried before all are listed.
pub(super) const SIMILAR_NODES: usize = 5;

impl Look<'_> {
    /// Whether something was found that an unread node could refute.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.workloads()
            .leaves_something_without_a_node(&self.shifts.all)
            || !self.shifts.vanishing().is_empty()
    }

    /// Some node, if one is wanted, and how many the cluster has, if that is known.
    pub(super) async fn first_node(&self) -> (Option<Shift>, Option<usize>) {
        if self.shifts.complete {
            return (None, Some(self.shifts.all.len()));
        }
        let mut first = None;
        let keep = |node: &RawValue| unchanged(node).map(|node| first = Some(node));
        // A failure matters only if the nodes are needed, and then they are asked for again.
        let total = self.cluster.first(&Kind::of("Node"), keep).await;
        (first, total.ok().flatten())
    }

    /// Stops when `is_enough`, and returns whether it did.
    pub(super) async fn read_similar_nodes(
        &mut self,
        is_enough: impl Fn(&Self) -> bool,
    ) -> Result<bool, ApiError> {
        let (kind, mut names) = (Kind::of("Node"), std::mem::take(&mut self.twins));
        if names.is_empty() {
            let keys = HashSet::<String>::from_iter(
                self.workloads().label_keys().into_iter().map(Into::into),
            );
            names = self.nodes_alike(|key| keys.contains(key)).await?;
        }
        for name in names {
            if self.shifts.has(&name) {
                continue;
            }
            // Read afresh: the command before this one may have just closed it.
            let object = self
                .cluster
                .get(&Target::new(kind.clone(), "", &name))
                .await?;
            if let Some(node) = object.and_then(|object| Node::deserialize(object).ok()) {
                self.shifts.add(Shift::unchanged(Site::of(&node)));
            }
            if is_enough(self) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn read_more_nodes(&mut self) {
        let is_settled = |look: &Self| !look.is_in_doubt();
        if self.has_all_pods || !self.read_similar_nodes(is_settled).await.unwrap_or(false) {
            self.read_all_nodes().await;
        }
    }

    pub(super) async fn read_all_nodes(&mut self) {
        let kind = Kind::of("Node");
        let add = |node: &RawValue| unchanged(node).map(|node| self.shifts.add(node));
        match self
            .cluster
            .for_each_raw(&kind, Filter::default(), add)
            .await
        {
            Ok(_) => self.shifts.complete = true,
            Err(error) => self.cannot_list(
                "nodes",
                &error,
                &[
                    ConsequenceId::Closed,
                    ConsequenceId::Stranded,
                    ConsequenceId::NoRoom,
                    ConsequenceId::Referenced,
                ],
            ),
        }
    }

    /// Some nodes with all the labels of the first changed one. They can be asked for before it is
    /// known which labels matter.
    pub(super) async fn twins(&self) -> Vec<String> {
        if self.shifts.complete || self.has_all_pods {
            return Vec::new();
        }
        self.nodes_alike(|_| true).await.unwrap_or_default()
    }

    /// Some unread nodes that are like the first changed one in these labels, and in those that it loses.
    async fn nodes_alike(&self, is_read: impl Fn(&str) -> bool) -> Result<Vec<String>, ApiError> {
        let Some(Shift { before, after, .. }) = self.shifts.narrowed().next() else {
            return Ok(Vec::new());
        };
        let matters = |key: &str| is_read(key) || after.labels.get(key).is_none();
        let labels = before.labels.iter();
        let labels = labels.filter(|(key, _)| matters(key) && *key != "kubernetes.io/hostname");
        let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}"))).join(",");
        let filter = Filter {
            labels: Some(labels.as_str()).filter(|it| !it.is_empty()),
            ..Filter::default()
        };
        let kind = Kind::of("Node");
        let mut names = (self.cluster.some_names(&kind, filter, SIMILAR_NODES)).await?;
        names.retain(|name| !self.shifts.has(name));
        Ok(names)
    }
}

fn unchanged(node: &RawValue) -> serde_json::Result<Shift> {
    serde_json::from_str::<Node>(node.get()).map(|node| Shift::unchanged(Site::of(&node)))
}
