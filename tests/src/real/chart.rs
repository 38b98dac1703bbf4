//! nodestamp on a real cluster: the shipped image and the chart.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use super::RealCluster;
use crate::installation::chart;
use crate::{NAMESPACE, Output, Run, programs, scratch_dir, scratch_file};

/// The label selector of the server's pods.
pub const SERVER_PODS: &str = "app.kubernetes.io/name=nodestamp";

/// The statically linked debug server that `make test-pods` builds.
pub fn static_server() -> PathBuf {
    let server = programs::built("nodestamp").with_file_name("static/nodestamp-webhook");
    assert!(
        server.is_file(),
        "{} is not built: run `make server PROFILE=dev` first",
        server.display()
    );
    server
}

/// The image that the chart's default values name.
static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let archive = scratch_dir("image").join("nodestamp.tar");
    Run::new(programs::repository().join("deploy/image/build"))
        .args([concat!("nodestamp:", env!("CARGO_PKG_VERSION"))])
        .args([&archive, &static_server()])
        .output()
        .succeeds();
    archive
});

impl RealCluster {
    /// Installs the chart, and waits until `nodestamp status` passes and every replica is ready.
    #[track_caller]
    pub fn install(&self, policy: &str, values: &Value) {
        self.start_install(policy, values);
        self.wait_for_rollout();
        self.admin.nodestamp(&["status", "--wait"]).succeeds();
    }

    /// Loads the image and runs `helm install`, without waiting.
    #[track_caller]
    pub fn start_install(&self, policy: &str, values: &Value) {
        self.load(&IMAGE);
        let policy = format!("policy={}", scratch_file("policy.yaml", policy));
        let flags = ["--create-namespace", "--set-file", &policy];
        self.helm("install", &flags, values).succeeds();
    }

    /// `helm upgrade` with these values on top of the release's, without waiting.
    pub fn upgrade(&self, values: &Value) -> Output {
        self.helm("upgrade", &["--reset-then-reuse-values"], values)
    }

    /// Waits until every replica is of the Deployment's newest template, and ready.
    #[track_caller]
    pub fn wait_for_rollout(&self) {
        let status = ["rollout", "status", "deployment/nodestamp"];
        let flags = ["-n", NAMESPACE, "--timeout=150s"];
        self.admin.kubectl(&[status, flags].concat()).succeeds();
    }

    fn helm(&self, verb: &str, flags: &[&str], values: &Value) -> Output {
        let values = scratch_file("values.json", values.to_string());
        let release = [verb, "nodestamp", &chart(), "-n", NAMESPACE, "-f", &values];
        // Fetching the API server's OpenAPI document would take longer than all the rest.
        let quick = ["--disable-openapi-validation"];
        self.admin.helm(&[&release[..], &quick, flags].concat())
    }
}
