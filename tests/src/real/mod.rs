//! A cluster whose nodes really run pods: kubelet, containerd and kube-proxy on each, with the
//! scheduler and the controllers. Only `make test-pods` uses it, because it needs root on Debian.
//!
//! It has namespaces of its own and no route out. It has no cgroups, so limits are not enforced.
//!
//! ```no_run
//! use nodestamp_tests::real::{RealCluster, workload};
//! use nodestamp_tests::paths;
//!
//! let cluster = RealCluster::with_nodes(2); // node-1 and node-2
//! cluster.install("{version: 1, nodes: []}", &serde_json::json!({}));
//! let web = workload::deployment("web", 2);
//! cluster.admin().create(&paths::deployments("default"), &web).succeeds();
//! cluster.wait_for_ready_pods("default", "app=web", 2);
//! let gpu = cluster.join("gpu-1", &["--node-labels=example.com/pool=gpu"]);
//! gpu.restart_kubelet();
//! cluster.machine("node-1").cut_off();
//! ```

mod chart;
mod machine;
mod programs;
mod sandbox;
mod tally;
pub mod workload;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Mutex;

pub use chart::{SERVER_PODS, static_server};
pub use machine::Machine;
pub use programs::environment;
use serde_json::Value;
pub use tally::{Tally, Toll};

use self::sandbox::Sandbox;
use crate::net::Listener;
use crate::pki::{self, Ca};
use crate::{Api, DEADLINE, eventually, eventually_some, paths, within};

/// The control plane's address on the cluster's own network, and the Service `kubernetes`'s.
const CONTROL_PLANE: &str = "192.0.2.1";
const KUBERNETES_SERVICE: &str = "198.51.100.1";

/// Dropping it ends every process of the cluster. After a panic it first prints their state.
pub struct RealCluster {
    ca: Ca,
    admin: Api,
    /// In the order in which they were started, which gives each its address.
    machines: Mutex<Vec<String>>,
    _tunnel: Listener,
    sandbox: Sandbox,
}

impl RealCluster {
    /// With the nodes `node-1` to `node-COUNT`, ready for pods.
    pub fn with_nodes(count: usize) -> Self {
        let cluster = Self::start(&[]);
        let machines: Vec<_> = (1..=count)
            .map(|number| cluster.boot(&format!("node-{number}"), &[]))
            .collect();
        machines.iter().for_each(Machine::wait_until_ready);
        cluster
    }

    /// The control plane, with no nodes yet.
    pub fn start(api_server_flags: &[&str]) -> Self {
        let ca = Ca::generate();
        let serving = ca.server(&["127.0.0.1", CONTROL_PLANE, KUBERNETES_SERVICE]);
        let admin = ca.client("admin", &["system:masters"]);
        let token_key = pki::new_key();
        let files = [
            ("ca.crt", ca.pem()),
            ("serving.crt", serving.cert),
            ("serving.key", serving.key),
            ("admin.crt", admin.cert.clone()),
            ("admin.key", admin.key.clone()),
            ("sa.key", token_key.serialize_pem()),
            ("sa.pub", token_key.public_key_pem()),
            (
                "admin.kubeconfig",
                kubeconfig(&ca, "admin", &["system:masters"]),
            ),
            (
                "proxy.kubeconfig",
                kubeconfig(&ca, "system:kube-proxy", &[]),
            ),
        ];
        let sandbox = Sandbox::start(&files, api_server_flags);
        let tunnel = sandbox.tunnel(CONTROL_PLANE, 6443);
        let url = format!("https://{}", tunnel.address());
        let cluster = Self {
            admin: Api::new(&url, &ca.pem(), Some(admin), None),
            ca,
            machines: Mutex::default(),
            _tunnel: tunnel,
            sandbox,
        };
        let ready = within(DEADLINE * 2, || {
            cluster.admin.get("/readyz").is_ok().then_some(())
        });
        assert!(ready.is_some(), "the API server is not ready");
        cluster.sandbox.run(&["controllers"]);
        eventually("the controller manager runs", || {
            let account = paths::serviceaccount("default", "default");
            cluster.admin.get(&account).is_ok()
        });
        cluster
    }

    /// The user `admin`, on loopback: it works with kubectl, helm and `nodestamp`.
    pub fn admin(&self) -> &Api {
        &self.admin
    }

    /// The identity of that node's kubelet, for a node with no machine behind it.
    pub fn kubelet(&self, node: &str) -> Api {
        let user = format!("system:node:{node}");
        let certificate = self.ca.client(&user, &["system:nodes"]);
        Api::new(self.admin.url(), &self.ca.pem(), Some(certificate), None)
    }

    /// Starts a machine, and waits until its node is Ready.
    pub fn join(&self, name: &str, kubelet_flags: &[&str]) -> Machine<'_> {
        let machine = self.boot(name, kubelet_flags);
        machine.wait_until_ready();
        machine
    }

    /// Starts a machine without waiting.
    pub fn boot(&self, name: &str, kubelet_flags: &[&str]) -> Machine<'_> {
        let config = kubeconfig(&self.ca, &format!("system:node:{name}"), &["system:nodes"]);
        self.sandbox.write(&format!("{name}.kubeconfig"), &config);
        self.machine_names().push(name.to_owned());
        let machine = self.machine(name);
        machine.boot(kubelet_flags);
        machine
    }

    #[track_caller]
    pub fn machine(&self, name: &str) -> Machine<'_> {
        let index = self.machine_names().iter().position(|known| known == name);
        let index = index.unwrap_or_else(|| panic!("no machine is named {name:?}"));
        Machine::new(self, name, index)
    }

    fn machine_names(&self) -> std::sync::MutexGuard<'_, Vec<String>> {
        self.machines.lock().expect("no holder panics")
    }

    /// Gives an OCI archive's image to every machine, now and later. All have [`workload::IMAGE`].
    pub fn load(&self, archive: &Path) {
        let archive = File::open(archive).expect("the archive exists");
        self.sandbox.run_with_input(&["load"], archive.into());
    }

    /// Starts the registry that the machines pull from, and gives a way to it from loopback.
    pub fn start_registry(&self) -> Listener {
        self.sandbox.run(&["registry"]);
        let tunnel = self.sandbox.tunnel(CONTROL_PLANE, 5000);
        let api = Api::new(&format!("http://{}", tunnel.address()), "", None, None);
        eventually("the registry answers", || api.get("/v2/").is_ok());
        tunnel
    }

    /// The pods that match a label selector, terminating ones too.
    pub fn pods(&self, namespace: &str, selector: &str) -> Vec<Value> {
        let pods = paths::pods(namespace);
        self.admin.list(&format!("{pods}?labelSelector={selector}"))
    }

    /// Waits until exactly `count` pods match, and all are [`workload::is_ready`].
    #[track_caller]
    pub fn wait_for_ready_pods(&self, namespace: &str, selector: &str, count: usize) -> Vec<Value> {
        eventually_some(&format!("{count} pods of {selector} are ready"), || {
            let pods = self.pods(namespace, selector);
            (pods.len() == count && pods.iter().all(workload::is_ready)).then_some(pods)
        })
    }

    fn print_state(&self) {
        eprintln!("{}", self.sandbox.log_tails());
        for arguments in [
            &["get", "nodes,pods", "-A", "-o", "wide"][..],
            &["get", "events", "-A", "--field-selector=type=Warning"],
            &[
                "logs",
                "-n",
                crate::NAMESPACE,
                "-l",
                SERVER_PODS,
                "--prefix",
            ],
        ] {
            let arguments = [arguments, &["--request-timeout=10s"]].concat();
            eprintln!("{:?}", self.admin.kubectl(&arguments));
        }
    }
}

impl Drop for RealCluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_state();
        }
    }
}

/// For a program on the cluster's own network.
fn kubeconfig(ca: &Ca, user: &str, groups: &[&str]) -> String {
    let url = format!("https://{CONTROL_PLANE}:6443");
    let api = Api::new(&url, &ca.pem(), Some(ca.client(user, groups)), None);
    fs::read_to_string(api.kubeconfig()).expect("it was just written")
}
