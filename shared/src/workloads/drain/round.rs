//! What one round of a drain comes to.

use std::{collections::BTreeMap, sync::Arc};

use super::request::Request;
use crate::{model::taint::Taint, workloads::pod::Owner};

/// Why a node is not done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub text: String,
    /// Someone must do something. Otherwise it passes by itself, if all goes well.
    pub blocks: bool,
}

impl Obstacle {
    pub fn wait(text: String) -> Self {
        Self {
            text,
            blocks: false,
        }
    }

    pub fn block(text: String) -> Self {
        Self { text, blocks: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct NodeState {
    /// Its pods have moved, and their replacements are available.
    pub is_done: bool,
    /// Some pods cannot move, such as a DaemonSet's, and making the change will delete them.
    pub deletes_pods: bool,
    /// No pod moves before the node has this taint too.
    pub missing_closing: Option<Taint>,
    pub obstacles: Vec<Obstacle>,
}

/// How one workload's move stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub workload: Owner,
    /// How many of its pods are still on the nodes.
    pub left: usize,
    pub available: usize,
    pub wanted: usize,
    pub waits_for: Option<Obstacle>,
}

#[derive(Default)]
pub struct Round {
    /// Those of the workloads with the most moves ahead come first.
    pub requests: Vec<Request>,
    /// How many of them are for workloads that will have further pods to move.
    pub leading: usize,
    /// For each drained node.
    pub nodes: BTreeMap<Arc<str>, NodeState>,
    /// Of the workloads that have a pod to move, or a replacement to wait for.
    pub workloads: Vec<Progress>,
}

impl Round {
    pub(super) fn obstruct(&mut self, node: &str, obstacle: Obstacle) {
        if let Some(state) = self.nodes.get_mut(node) {
            state.obstacles.push(obstacle);
        }
    }
}
