//! Objects as real clients send them, and readers for what comes back.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{Api, paths};

/// The time, as the API server writes it.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

pub fn string_map(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().copied().collect()
}

/// A node as a kubelet registers it, with `labels` beside the usual ones. It reports Ready.
pub fn node(name: &str, labels: &[(&str, &str)]) -> Value {
    let usual = [
        ("kubernetes.io/arch", "amd64"),
        ("kubernetes.io/hostname", name),
        ("kubernetes.io/os", "linux"),
        ("node.kubernetes.io/instance-type", "standard-8"),
        ("topology.kubernetes.io/region", "north"),
        ("topology.kubernetes.io/zone", "north-1"),
    ];
    let resources =
        json!({"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": string_map(&[&usual, labels].concat()),
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {"providerID": format!("test:///north-1/{name}")},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [
                condition("MemoryPressure", "False"),
                condition("DiskPressure", "False"),
                condition("PIDPressure", "False"),
                condition("Ready", "True"),
            ],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "nodeInfo": {
                "architecture": "amd64",
                "operatingSystem": "linux",
                "osImage": "Debian GNU/Linux 12",
                "kernelVersion": "6.1.0",
                "containerRuntimeVersion": "containerd://2.0.0",
                "kubeletVersion": "v1.30.0",
            },
        },
    })
}

/// A node condition, reported just now.
pub fn condition(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "reason": "Reported", "lastHeartbeatTime": now(), "lastTransitionTime": now()})
}

/// `key[=value]:Effect` as an object.
pub fn taint(text: &str) -> Value {
    let (pair, effect) = text.rsplit_once(':').expect("a taint has an effect");
    match pair.split_once('=') {
        Some((key, value)) => json!({"key": key, "value": value, "effect": effect}),
        None => json!({"key": pair, "effect": effect}),
    }
}

/// A node's taints in order, as `key[=value]:Effect`.
pub fn all_taints(node: &Value) -> Vec<String> {
    let text = |taint: &Value| {
        let [key, value, effect] =
            ["key", "value", "effect"].map(|field| taint[field].as_str().unwrap_or_default());
        let equals = if value.is_empty() { "" } else { "=" };
        format!("{key}{equals}{value}:{effect}")
    };
    node["spec"]["taints"]
        .as_array()
        .into_iter()
        .flatten()
        .map(text)
        .collect()
}

/// [`all_taints`] but `node.kubernetes.io/*`, which Kubernetes moves by itself.
pub fn taints(node: &Value) -> Vec<String> {
    all_taints(node)
        .into_iter()
        .filter(|taint| !taint.starts_with("node.kubernetes.io/"))
        .collect()
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "example.invalid/idle"}], "automountServiceAccountToken": false})
}

/// A pod bound to `node`. With an empty `node` it is left to the scheduler.
pub fn pod(name: &str, node: &str) -> Value {
    let mut spec = pod_spec();
    spec["nodeName"] = node.into();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

/// A DaemonSet that tolerates every taint. Its pods have the label `app=NAME`.
pub fn daemon_set(name: &str, node_selector: &[(&str, &str)]) -> Value {
    let mut spec = pod_spec();
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    spec["nodeSelector"] = string_map(node_selector);
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
        },
    })
}

/// Reports a pod as running, and as Ready or not.
#[track_caller]
pub fn set_pod_ready(api: &Api, namespace: &str, name: &str, ready: bool) {
    let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
    let patch = json!({"status": {"phase": "Running", "conditions": [condition]}});
    api.strategic_patch(&format!("{}/status", paths::pod(namespace, name)), &patch)
        .succeeds();
}

/// An Opaque Secret.
pub fn secret(name: &str, data: &[(&str, &str)]) -> Value {
    let data: Value = data
        .iter()
        .map(|(key, value)| (*key, BASE64_STANDARD.encode(value)))
        .collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": "Opaque", "data": data})
}

/// The bytes of a base64 field, such as `secret["data"]["key"]`. Empty where it is absent.
pub fn decoded(field: &Value) -> Vec<u8> {
    BASE64_STANDARD
        .decode(field.as_str().unwrap_or_default())
        .expect("the field is base64")
}
