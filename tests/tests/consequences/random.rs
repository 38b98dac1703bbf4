//! Seeded random nodes, placements and changes, on a cluster whose scheduler and controllers run.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use nodestamp_tests::{Api, Cluster, Kubelet, eventually, fixtures, paths};
use serde_json::{Value, json};

use crate::stage::*;

pub const NODES: [&str; 5] = ["n0", "n1", "n2", "n3", "n4"];
/// The labels that nodes may have, each with its values.
pub const LABELS: [(&str, &[&str]); 4] = [
    ("pool", &["a", "b"]),
    ("rack", &["r1", "r2"]),
    ("size", &["1", "2", "10", "big"]),
    (ZONE, &["east", "west"]),
];
const TAINT_KEYS: [&str; 2] = ["k1", "k2"];
const TAINT_VALUES: [&str; 2] = ["", "x"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

/// The cluster, for one test at a time.
pub struct World {
    pub admin: &'static Api,
    _turn: MutexGuard<'static, ()>,
}

impl World {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static KUBELETS: LazyLock<[Kubelet; 5]> = LazyLock::new(|| {
            NODES.map(|name| Kubelet::join(Cluster::shared_with_controllers(), name, &[]))
        });
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let admin = Cluster::shared_with_controllers().admin();
        admin.ensure_namespace(SHOP);
        for kubelet in KUBELETS.iter() {
            eventually("the node is ready", || {
                let taints = fixtures::all_taints(&admin.node(&kubelet.name));
                !taints.iter().any(|taint| taint.contains("not-ready"))
            });
        }
        Self { admin, _turn: turn }
    }

    /// Gives every node new labels and taints, and cordons a few.
    pub fn shuffle_nodes(&self, rng: &mut Rng) {
        for node in NODES {
            let label = |(key, values): (&'static str, &[&'static str])| {
                (key, (rng.u8(..5) > 0).then(|| pick(rng, values)))
            };
            let mut labels: Value = LABELS.map(label).into_iter().collect();
            labels["topology.kubernetes.io/region"] = Value::Null;
            let taints = Vec::from_iter(rng.bool().then(|| fixtures::taint(&taint(rng))));
            self.set_node(node, &labels, &taints, rng.u8(..8) == 0);
        }
    }

    pub fn set_node(&self, node: &str, labels: &Value, taints: &[Value], cordoned: bool) {
        let spec = json!({"taints": taints, "unschedulable": cordoned});
        let patch = json!({"metadata": {"labels": labels}, "spec": spec});
        self.admin
            .merge_patch(&paths::node(node), &patch)
            .succeeds();
    }

    /// Makes a change with the CLI, and returns its report.
    pub fn change(&self, line: &str) -> Value {
        let output = command(self.admin, &format!("{line} --yes -o json")).output();
        let report = output.succeeds().json();
        assert_eq!(report["consequencesKnown"], true, "{line}");
        report
    }

    /// Writes a label that nothing random selects, after all other writes to nodes. Whoever has
    /// seen it has seen those.
    pub fn mark(&self, value: &str) {
        let patch = json!({"metadata": {"labels": {"mark": value}}});
        self.admin
            .merge_patch(&paths::node(NODES[0]), &patch)
            .succeeds();
    }

    pub fn pods(&self) -> Vec<Value> {
        self.admin.list(&paths::pods(SHOP))
    }
}

/// `count` seeds from `PLACEMENT_SEED` on, or from 1.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let first = std::env::var("PLACEMENT_SEED").map_or(1, |seed| seed.parse().unwrap());
    first..first + count
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn some_nodes(rng: &mut Rng) -> String {
    let mut nodes = NODES;
    rng.shuffle(&mut nodes);
    nodes[..rng.usize(2..=4)].join(" ")
}

/// A command line that sets or removes a label.
pub fn label_change(rng: &mut Rng) -> String {
    let (nodes, (key, values)) = (some_nodes(rng), pick(rng, &LABELS));
    match rng.bool() {
        true => format!("label node {nodes} {key}-"),
        false => format!("label node {nodes} {key}={}", pick(rng, values)),
    }
}

/// A command line that sets a taint, or cordons.
pub fn closing_change(rng: &mut Rng) -> String {
    let cordon = r#"[{"op":"add","path":"/spec/unschedulable","value":true}]"#;
    match rng.u8(..4) {
        0 => format!("patch node {} -p {cordon}", some_nodes(rng)),
        _ => format!("taint {} {}", some_nodes(rng), taint(rng)),
    }
}

/// A command line that sets a `NoExecute` taint.
pub fn evicting_change(rng: &mut Rng) -> String {
    let (nodes, key) = (some_nodes(rng), pick(rng, &TAINT_KEYS));
    format!("taint {nodes} {key}=x:NoExecute")
}

fn taint(rng: &mut Rng) -> String {
    let (key, effect) = (pick(rng, &TAINT_KEYS), pick(rng, &EFFECTS));
    match pick(rng, &TAINT_VALUES) {
        "" => format!("{key}:{effect}"),
        value => format!("{key}={value}:{effect}"),
    }
}

fn toleration(rng: &mut Rng) -> Value {
    let effect = pick(rng, &["", "", "NoSchedule", "NoExecute"]);
    match rng.u8(..10) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        2..=5 => json!({"key": pick(rng, &TAINT_KEYS), "operator": "Exists", "effect": effect}),
        _ => {
            json!({"key": pick(rng, &TAINT_KEYS), "value": pick(rng, &TAINT_VALUES), "effect": effect})
        }
    }
}

pub fn expression(rng: &mut Rng) -> Value {
    let (key, values) = pick(rng, &LABELS);
    match pick(rng, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
        operator @ ("In" | "NotIn") => {
            json!({"key": key, "operator": operator, "values": [pick(rng, values), pick(rng, values)]})
        }
        operator @ ("Gt" | "Lt") => {
            json!({"key": "size", "operator": operator, "values": [pick(rng, &["1", "2", "9"])]})
        }
        operator => json!({"key": key, "operator": operator}),
    }
}

fn term(rng: &mut Rng) -> Value {
    let operator = pick(rng, &["In", "NotIn"]);
    let by_name =
        json!([{"key": "metadata.name", "operator": operator, "values": [pick(rng, &NODES)]}]);
    match rng.u8(..10) {
        0 => json!({}),
        1 => json!({"matchFields": by_name}),
        2 => json!({"matchFields": by_name, "matchExpressions": [expression(rng)]}),
        3 => json!({"matchExpressions": [expression(rng), expression(rng)]}),
        _ => json!({"matchExpressions": [expression(rng)]}),
    }
}

/// A pod's spec with tolerations, and perhaps a node selector and a node affinity.
pub fn placement(rng: &mut Rng) -> Value {
    let tolerations: Vec<_> = (0..rng.u8(..4)).map(|_| toleration(rng)).collect();
    let mut spec = pod_spec(json!({"tolerations": tolerations}));
    if rng.u8(..3) == 0 {
        let (key, values) = pick(rng, &LABELS);
        spec["nodeSelector"] = json!({key: pick(rng, values)});
    }
    if rng.bool() {
        let terms: Vec<_> = (0..rng.u8(1..=2)).map(|_| term(rng)).collect();
        spec["affinity"]["nodeAffinity"] =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    }
    spec
}
