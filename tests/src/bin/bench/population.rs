//! A cluster with work on it: nodes in pools, and Deployments that each select one pool.

use nodestamp_tests::{Api, Options, paths};
use serde_json::{Value, json};

use crate::job;

pub const NAMESPACE: &str = "shop";
pub const POOL: &str = "example.com/pool";
pub const POOL_SIZE: usize = 25;

/// Where nodes take pods as soon as they are created, since no controller would open them.
pub fn options() -> Options {
    Options {
        api_server_flags: vec!["--disable-admission-plugins=TaintNodesByCondition".into()],
        ..Options::default()
    }
}

pub fn pool_of(node: usize) -> String {
    format!("pool-{}", node / POOL_SIZE)
}

pub fn node(index: usize) -> Value {
    let mut node = job::node(&job::node_name(index));
    node["metadata"]["labels"][POOL] = pool_of(index).into();
    node["spec"]["taints"] = Value::Null;
    node
}

/// There is one for each `slot` in each pool.
fn deployment_name(node: usize, slot: usize) -> String {
    format!("{}-app-{slot}", pool_of(node))
}

fn pod_spec(node: usize, slot: usize) -> Value {
    let port = json!({"name": "http", "containerPort": 8080, "protocol": "TCP"});
    let probe = json!({"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10});
    let stay = |key: &str| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    json!({
        "nodeSelector": {POOL: pool_of(node)},
        "tolerations": [stay("node.kubernetes.io/not-ready"), stay("node.kubernetes.io/unreachable")],
        "automountServiceAccountToken": false,
        "containers": [{
            "name": "main",
            "image": format!("example.invalid/shop/app-{slot}:1.42.0"),
            "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "region-1"}],
            "ports": [port],
            "readinessProbe": probe,
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        }],
    })
}

pub fn deployment(node: usize, slot: usize) -> Value {
    let labels = json!({"app": deployment_name(node, slot)});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(node, slot)});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": deployment_name(node, slot), "namespace": NAMESPACE},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    })
}

/// The node's pod of the Deployment in this slot, as it is once it runs.
pub fn pod(node: usize, slot: usize) -> Value {
    const HASH: &str = "7c9f8d6b54";
    const TIME: &str = "2026-01-05T02:00:00Z";
    let app = deployment_name(node, slot);
    let uid = format!("{node:08x}-{slot:04x}-4000-8000-000000000000");
    let set = format!("{:08x}-{slot:04x}-4000-9000-000000000000", node / POOL_SIZE);
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{HASH}"), "uid": set, "controller": true});
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": TIME});
    let mut spec = pod_spec(node, slot);
    spec["nodeName"] = job::node_name(node).into();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("{app}-{HASH}-{node:05}"),
            "namespace": NAMESPACE,
            "uid": uid,
            "creationTimestamp": TIME,
            "labels": {"app": app, "pod-template-hash": HASH},
            "ownerReferences": [owner],
        },
        "status": {
            "phase": "Running",
            "conditions": (["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition)),
            "containerStatuses": [{
                "name": "main",
                "image": spec["containers"][0]["image"],
                "containerID": format!("containerd://{node:032x}{slot:032x}"),
                "ready": true,
                "restartCount": 0,
                "state": {"running": {"startedAt": TIME}},
            }],
            "podIP": "10.0.0.1",
            "qosClass": "Burstable",
            "startTime": TIME,
        },
        "spec": spec,
    })
}

/// A Deployment of the node's own that fits every node, and its one pod.
pub fn unselective(node: usize) -> [Value; 2] {
    let (mut deployment, mut pod) = (deployment(node, node), pod(node, node));
    deployment["spec"]["template"]["spec"]["nodeSelector"] = Value::Null;
    pod["spec"]["nodeSelector"] = Value::Null;
    [deployment, pod]
}

pub fn create(api: &Api, collection: &str, objects: impl Iterator<Item = Value>) {
    let bodies = objects.map(|object| (collection.to_owned(), object.to_string()));
    job::send_all(api, "POST", "application/json", bodies);
}

pub fn create_nodes(api: &Api, count: usize) {
    api.ensure_namespace(NAMESPACE);
    create(api, paths::NODES, (0..count).map(node));
}
