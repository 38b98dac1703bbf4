//! One node's machine: a network namespace with a kubelet, containerd and kube-proxy in it.

use super::{RealCluster, workload};
use crate::{eventually, fixtures, paths};

pub struct Machine<'a> {
    pub name: String,
    /// The last part of its address.
    number: String,
    cluster: &'a RealCluster,
}

impl<'a> Machine<'a> {
    pub(super) fn new(cluster: &'a RealCluster, name: &str, index: usize) -> Self {
        Self {
            name: name.to_owned(),
            // The control plane has 1.
            number: (index + 2).to_string(),
            cluster,
        }
    }

    pub(super) fn boot(&self, kubelet_flags: &[&str]) {
        let arguments = [&["machine", &self.name, &self.number], kubelet_flags].concat();
        self.cluster.sandbox.run(&arguments);
    }

    /// Waits until the node is Ready, and Kubernetes has lifted the taints that say otherwise.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        let says_not_ready = |taint: &String| {
            taint.starts_with("node.kubernetes.io/not-ready")
                || taint.starts_with("node.kubernetes.io/unreachable")
        };
        eventually(&format!("{} is Ready", self.name), || {
            let node = self.cluster.admin.get(&paths::node(&self.name)).body;
            workload::is_ready(&node) && !fixtures::all_taints(&node).iter().any(says_not_ready)
        });
    }

    /// Ends the kubelet, and waits until a new one is healthy. Containers run on meanwhile.
    pub fn restart_kubelet(&self) {
        self.cluster.sandbox.run(&["restart_kubelet", &self.name]);
    }

    /// Pulls its cable. Everything on it runs on, and no connection is closed.
    pub fn cut_off(&self) {
        self.cluster.sandbox.run(&["cable", &self.number, "down"]);
    }

    pub fn reconnect(&self) {
        self.cluster.sandbox.run(&["cable", &self.number, "up"]);
    }

    /// What its kubelets have logged so far.
    pub fn kubelet_log(&self) -> String {
        let file = format!("{}/kubelet.log", self.name);
        self.cluster.sandbox.read(&file)
    }
}
