//! nodestamp as users run it: the real chart, and the built server as the chart's service account.
//!
//! ```no_run
//! use nodestamp_tests::{Installation, Kubelet, Setup};
//!
//! let policy = "{version: 1, nodes: [{name: all, taints: {present: ['a=b:NoSchedule']}}]}";
//! let site = Installation::start(Setup { replicas: 2, ..Setup::policy(policy) });
//! Kubelet::join(site.cluster(), "n1", &[]);
//! assert_eq!(site.admin().taints("n1"), ["a=b:NoSchedule"]);
//! ```

mod forwarder;
mod pool;
mod release;
mod replica;

use std::sync::Arc;
use std::time::Duration;

pub use replica::Replica;
use serde_json::{Value, json};

use crate::{
    Api, Cluster, Options, Output, Response, eventually, eventually_some, paths, programs, within,
};

pub const NAMESPACE: &str = "nodestamp-system";
pub const RECORD: &str = "nodestamp.io/record";
pub const SERVER_USER: &str = "system:serviceaccount:nodestamp-system:nodestamp";
pub const POLICY_PATH: &str = "/api/v1/namespaces/nodestamp-system/configmaps/nodestamp-policy";
pub const MUTATING_WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/nodestamp";
pub const VALIDATING_WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/nodestamp";

const FIRST_JUDGEMENT: Duration = Duration::from_secs(5);

/// The chart's directory.
pub fn chart() -> String {
    programs::repository()
        .join("deploy/helm/nodestamp")
        .display()
        .to_string()
}

#[derive(Clone)]
pub struct Setup {
    /// Stored before any replica starts.
    pub policy: Option<String>,
    pub replicas: usize,
    /// Server flags, as `--name=value`. Each replaces the Deployment's flag of that name.
    pub args: Vec<String>,
    /// Chart values.
    pub values: Value,
    /// Have the API server call the Service's cluster IP (HTTP/1.1) instead of `webhook.url`.
    pub through_service: bool,
    pub cluster: Options,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            policy: None,
            replicas: 1,
            args: Vec::new(),
            values: json!({}),
            through_service: false,
            cluster: Options::default(),
        }
    }
}

impl Setup {
    pub fn policy(text: &str) -> Self {
        Self {
            policy: Some(text.to_owned()),
            ..Self::default()
        }
    }

    pub fn with_args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    pub fn with_controllers(mut self) -> Self {
        self.cluster.controllers = true;
        self
    }

    fn has_default_release(&self) -> bool {
        // A server keeps the certificates that it finds, however long it would have made them.
        let sets_lifetime = self.args.iter().any(|it| it.contains("-lifetime="));
        self.values == json!({}) && !self.through_service && !sets_lifetime
    }
}

/// A cluster that one test has to itself, with no nodes at first. Hold one at a time.
///
/// Control planes come from a pool, and with the default values even helm is skipped.
pub struct Installation {
    site: Option<pool::Site>,
    args: Vec<String>,
    _slot: pool::Slot,
}

impl Installation {
    /// One replica, and this policy.
    pub fn with_policy(text: &str) -> Self {
        Self::start(Setup::policy(text))
    }

    /// Returns once every replica is ready and, if there is one, the API server reaches it.
    pub fn start(setup: Setup) -> Self {
        let slot = pool::Slot::wait();
        let mut this = Self {
            site: Some(pool::take(&setup)),
            args: setup.args.clone(),
            _slot: slot,
        };
        if let Some(policy) = &setup.policy {
            this.store_policy(policy).succeeds();
        }
        if setup.replicas > 0 {
            let identity = this.server_identity();
            let replicas: Vec<_> = (0..setup.replicas)
                .map(|_| this.spawn_replica(&identity, &[]))
                .collect();
            replicas
                .iter()
                .for_each(|replica| replica.wait_until_ready());
            this.wait_until_reached();
            // A node that joined earlier would make the first policy an edit, and its end a revert.
            let is_settled = |replica: &Arc<Replica>| {
                replica.metric("nodestamp_policy_loaded", &[]) == 0.0 || is_judged(replica)
            };
            // Some tests keep the server from judging.
            within(FIRST_JUDGEMENT, || {
                replicas.iter().all(is_settled).then_some(())
            });
        }
        let fingerprint = setup
            .has_default_release()
            .then(|| release::fingerprint(this.admin()));
        this.site
            .as_mut()
            .expect("present until dropped")
            .fingerprint = fingerprint;
        this
    }

    fn site(&self) -> &pool::Site {
        self.site.as_ref().expect("present until dropped")
    }

    pub fn cluster(&self) -> &Cluster {
        &self.site().cluster
    }

    pub fn admin(&self) -> &Api {
        self.cluster().admin()
    }

    /// The chart's service account.
    pub fn server_identity(&self) -> Api {
        self.cluster().service_account(NAMESPACE, "nodestamp")
    }

    /// Where the API server calls the webhooks.
    pub fn address(&self) -> std::net::SocketAddr {
        self.site().release.forwarder.address()
    }

    /// Starts one more replica, and waits until it is ready.
    pub fn start_replica(&self) -> Arc<Replica> {
        let replica = self.spawn_replica(&self.server_identity(), &[]);
        replica.wait_until_ready();
        replica
    }

    /// Starts one more replica without waiting. `identity` may be a [`crate::Proxy`]'s in front of
    /// [`Self::server_identity`]; `args` go after the [`Setup`]'s.
    pub fn spawn_replica(&self, identity: &Api, args: &[&str]) -> Arc<Replica> {
        let mut extra = self.args.clone();
        extra.extend(args.iter().map(ToString::to_string));
        extra.push(format!("--kubeconfig={}", identity.kubeconfig()));
        let replica = Arc::new(Replica::start(release::server_command(
            self.admin(),
            &extra,
        )));
        self.site()
            .release
            .forwarder
            .replicas()
            .push(replica.clone());
        replica
    }

    /// Every replica ever started, in that order, ended or not.
    pub fn replicas(&self) -> Vec<Arc<Replica>> {
        self.site().release.forwarder.replicas().clone()
    }

    pub fn replica(&self, index: usize) -> Arc<Replica> {
        self.replicas().swap_remove(index)
    }

    pub fn running_replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas()
            .into_iter()
            .filter(|replica| replica.is_running())
            .collect()
    }

    /// Waits until a running replica leads.
    #[track_caller]
    pub fn leader(&self) -> Arc<Replica> {
        eventually_some("a replica leads", || {
            self.running_replicas()
                .into_iter()
                .find(|replica| replica.metric("nodestamp_leader", &[]) == 1.0)
        })
    }

    pub fn kill_replicas(&self) {
        self.replicas().iter().for_each(|replica| replica.kill());
    }

    /// [`Replica::metric`], summed over the running replicas.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.running_replicas()
            .iter()
            .map(|replica| replica.metric(name, labels))
            .sum()
    }

    /// Whether dry-run writes come back answered by both `/mutate` and `/validate`.
    pub fn is_reached(&self) -> bool {
        let answered = |response: Response| {
            response
                .warnings
                .iter()
                .any(|text| text.contains("probe answered"))
        };
        let annotations = json!({"nodestamp.io/probe": "true"});
        let node = json!({"metadata": {"name": "nodestamp-probe", "annotations": annotations}});
        let mut policy = policy_configmap("version: 1");
        policy["metadata"]["annotations"] = annotations;
        answered(
            self.admin()
                .create(&format!("{}?dryRun=All", paths::NODES), &node),
        ) && answered(
            self.admin()
                .apply(&format!("{POLICY_PATH}?dryRun=All"), &policy),
        )
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        eventually("the API server reaches the webhook", || self.is_reached());
    }

    /// Writes the policy ConfigMap, without waiting. The webhook may refuse it.
    pub fn store_policy(&self, text: &str) -> Response {
        self.admin().apply(POLICY_PATH, &policy_configmap(text))
    }

    /// Stores the policy, and waits until every running replica has it in force and knows how the
    /// leader has judged it.
    #[track_caller]
    pub fn set_policy(&self, text: &str) {
        self.store_policy(text).succeeds();
        self.wait_for_policy(text);
        for replica in self.running_replicas() {
            eventually("the policy is judged", || is_judged(&replica));
        }
    }

    #[track_caller]
    pub fn wait_for_policy(&self, text: &str) {
        for replica in self.running_replicas() {
            crate::eventually_eq(|| replica.admin().get("/policy").text, text);
        }
    }

    /// Pauses or resumes, and waits until every running replica knows.
    #[track_caller]
    pub fn set_paused(&self, paused: bool) {
        let patch =
            json!({"metadata": {"annotations": {"nodestamp.io/paused": paused.then_some("true")}}});
        self.admin().merge_patch(POLICY_PATH, &patch).succeeds();
        for replica in self.running_replicas() {
            crate::eventually_eq(
                || replica.metric("nodestamp_paused", &[]),
                f64::from(paused),
            );
        }
    }

    /// `helm upgrade` to these values. Running replicas keep their arguments.
    pub fn upgrade(&self, values: &Value) -> Output {
        self.site().release.upgrade(self.admin(), values)
    }

    /// Ends the control plane too, where it holds too much to be emptied for the next test.
    pub fn discard(mut self) {
        self.kill_replicas();
        self.site = None;
    }

    /// Kills the replicas, and runs `helm uninstall`.
    pub fn uninstall(&self) {
        self.kill_replicas();
        release::uninstall(self.admin());
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if self.site.is_some() {
            self.kill_replicas();
        }
        let Some(site) = self.site.take() else { return };
        site.release.forwarder.replicas().clear();
        if !std::thread::panicking() {
            pool::give_back(site);
        }
    }
}

/// A paused leader judges nothing.
fn is_judged(replica: &Replica) -> bool {
    let is_set = |gauge| replica.metric(gauge, &[]) == 1.0;
    is_set("nodestamp_policy_judged") || is_set("nodestamp_paused")
}

fn policy_configmap(text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "nodestamp-policy"}, "data": {"policy.yaml": text}})
}
