//! Workloads whose pods really run, and readers for their state.
//!
//! Each pod has the label `app=NAME`, and is Ready while the file [`READY_FILE`] exists in it. Its
//! container makes that file as it starts, and ends at once on SIGTERM.

use serde_json::{Value, json};

use crate::Api;

/// On every machine. It has sh, sleep, cat, test, touch, rm, true, false, wget and httpd.
pub const IMAGE: &str = "local/busybox:1";
pub const READY_FILE: &str = "/tmp/ready";

/// A pod's `metadata` and `spec`, whose container runs the shell command `start` and then idles.
pub fn template(name: &str, start: &str) -> Value {
    let script = format!("trap 'exit 0' TERM; {start}; sleep 2147483647 & wait");
    // Fetching the file spares the probe a process for each try.
    let script = format!("httpd -p 8080 -h /; {script}");
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 5,
            "containers": [{
                "name": "main",
                "image": IMAGE,
                "command": ["sh", "-c", script],
                "readinessProbe": {
                    "httpGet": {"path": READY_FILE, "port": 8080},
                    "periodSeconds": 1,
                    "timeoutSeconds": 10,
                },
            }],
        },
    })
}

fn ready_template(name: &str) -> Value {
    template(name, &format!("touch {READY_FILE}"))
}

pub fn pod(name: &str) -> Value {
    let mut pod = ready_template(name);
    pod["metadata"]["name"] = name.into();
    pod
}

pub fn deployment(name: &str, replicas: usize) -> Value {
    let mut deployment = controller(name, ready_template(name));
    deployment["spec"]["replicas"] = replicas.into();
    deployment
}

/// A PodDisruptionBudget for the pods with the label `app=APP`.
pub fn budget(name: &str, app: &str, min_available: usize) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    json!({"metadata": {"name": name}, "spec": spec})
}

/// A DaemonSet that tolerates every taint. Its pods are not Ready until [`set_ready`] says so.
pub fn unready_daemon_set(name: &str) -> Value {
    let mut template = template(name, "true");
    template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    controller(name, template)
}

fn controller(name: &str, template: Value) -> Value {
    let selector = json!({"matchLabels": {"app": name}});
    json!({"metadata": {"name": name}, "spec": {"selector": selector, "template": template}})
}

/// Makes a running pod's readiness probe pass or fail from now on.
#[track_caller]
pub fn set_ready(api: &Api, pod: &Value, ready: bool) {
    let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
    let program = if ready { "touch" } else { "rm" };
    api.kubectl(&[
        "exec",
        "-n",
        namespace,
        name(pod),
        "--",
        program,
        READY_FILE,
    ])
    .succeeds();
}

/// Whether a pod or a node has the condition Ready, and is not being deleted.
pub fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    object["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// The node that a pod is bound to; empty while it has none.
pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_default()
}
