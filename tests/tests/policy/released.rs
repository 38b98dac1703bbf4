//! The JSON of the first release, which scripts read: fields may be added, and none may change.
//!
//! `tests/fixtures/v1-status` has what that release's binaries wrote in these same set-ups.

use nodestamp_shared::fleet::status::Status;
use nodestamp_tests::{
    Action, Api, Installation, NAMESPACE, Proxy, Run, Setup, eventually_eq, fixtures, paths,
    programs,
};
use serde_json::{Value, json};

use crate::stage::*;

/// `typo` is held, `role` fails on its node, and `wait` has a gate that cannot lift.
const POLICY: &str = "version: 1
rollout: {maxNodes: 2, evictionInterval: 10ms}
nodes:
  - name: typo
    match: {selector: pool=gpu}
    taints: {present: ['gpu:NoExecute']}
    labels: {absent: [legacy]}
  - name: role
    match: {names: [refused]}
    labels: {present: {node-role.kubernetes.io/web: ''}}
  - name: wait
    match: {names: [gated]}
    gate: {taint: 'readiness.k8s.io/agent:NoSchedule', until: [{daemonSet: default/agent}]}
  - name: trial
    mode: audit
    match: {names: [gpu-1]}
    taints: {present: ['trial:PreferNoSchedule']}
  - name: boundary
    match: {selector: pool=web}
    labels: {present: {tier: gold}}
    protect: {labels: [pci], allow: {groups: [platform]}}
secrets:
  - name: owned
    match: {namespaces: [released]}
    labels: {present: {owner: shop}}
";

/// Their values differ from run to run, so only their presence is compared.
const VOLATILE: &[&str] = &["leader", "since", "certificateExpiry"];

/// The hint of the problem `held` now names `policy approve`.
const REWORDED: &[&str] = &[
    "status/problems/0/hint",
    "check/warnings/0/hint",
    "check/warnings/1/hint",
];

fn fixture(name: &str) -> Value {
    let path = programs::repository().join(format!("tests/fixtures/v1-status/{name}.json"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Each place at which `today` lacks or changes something of `released`.
fn breaks(released: &Value, today: &Value, path: &str) -> Vec<String> {
    match (released, today) {
        (Value::Object(fields), Value::Object(todays)) => fields
            .iter()
            .flat_map(|(key, value)| match todays.get(key) {
                Some(today) => breaks(value, today, &format!("{path}/{key}")),
                None => vec![format!("{path}/{key} is gone")],
            })
            .collect(),
        (Value::Array(items), Value::Array(todays)) if items.len() == todays.len() => (0..items
            .len())
            .flat_map(|index| breaks(&items[index], &todays[index], &format!("{path}/{index}")))
            .collect(),
        _ if released == today || REWORDED.contains(&path) => Vec::new(),
        _ => vec![format!("{path} was {released}, and is {today}")],
    }
}

/// Without what depends on the run, or on the version of Kubernetes.
fn steady(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| *item = steady(item.take())),
        Value::Object(fields) => {
            for (key, field) in fields {
                *field = match field.take() {
                    Value::String(_) if VOLATILE.contains(&key.as_str()) => "...".into(),
                    object if key == "object" && object.is_object() => json!({
                        "kind": object["kind"],
                        "name": object["metadata"]["name"],
                        "labels": object["metadata"]["labels"],
                        "annotations": object["metadata"]["annotations"],
                        "taints": fixtures::taints(&object),
                    }),
                    other => steady(other),
                };
            }
        }
        _ => {}
    }
    value
}

fn changes_since_release(name: &str, today: Value) -> Vec<String> {
    breaks(&steady(fixture(name)), &steady(today), name)
}

const NONE: [&str; 0] = [];

#[track_caller]
fn assert_as_released(name: &str, output: nodestamp_tests::Output, code: i32) {
    assert_eq!(changes_since_release(name, output.exits(code).json()), NONE);
}

fn populate(admin: &Api) {
    add_node(admin, "gpu-1", &[("pool", "gpu"), ("legacy", "yes")], &[]);
    add_node(admin, "gpu-2", &[("pool", "gpu")], &[]);
    add_node(admin, "gpu-3", &[("pool", "gpu")], &[]);
    add_node(admin, "web", &[("pool", "web"), ("tier", "gold")], &[]);
    add_node(admin, "gated", &[], &[GATE]);
    add_node(admin, "refused", &[], &[]);
    admin.ensure_namespace("released");
    admin
        .create(&paths::pods("released"), &fixtures::pod("trainer", "gpu-2"))
        .succeeds();
    admin
        .create(
            &paths::secrets("released"),
            &fixtures::secret("db", &[("a", "1")]),
        )
        .succeeds();
}

fn installed() -> Installation {
    let site = Installation::start(Setup {
        replicas: 0,
        ..Setup::policy(POLICY)
    });
    populate(site.admin());
    site
}

#[test]
fn the_released_status_opens_whole() {
    let released = fixture("stored-status");
    let status: Status = serde_json::from_value(released.clone()).unwrap();
    assert_eq!(breaks(&released, &json!(status), ""), NONE);
    assert_eq!(status.hold.unwrap().rules, ["typo"]);
    assert_eq!((status.nodes.failing, status.gates.len()), (1, 1));
}

#[test]
fn the_stored_status_and_the_json_of_status_keep_their_released_fields() {
    let site = installed();
    let admin = site.admin();
    let proxy = Proxy::start(&site.server_identity(), |request| {
        let refusal =
            json!({"kind": "Status", "status": "Failure", "code": 403, "message": "not this one"});
        match request.method == "PATCH" && request.path.contains("/nodes/refused") {
            true => Action::Answer(403, refusal),
            false => Action::Pass,
        }
    });
    site.spawn_replica(proxy.api(), &[]);
    let stored = || {
        let map = admin
            .get(&paths::configmap(NAMESPACE, "nodestamp-status"))
            .body;
        serde_json::from_str(map["data"]["status.json"].as_str().unwrap_or("{}")).unwrap()
    };
    eventually_eq(|| changes_since_release("stored-status", stored()), NONE);
    eventually_eq(
        || changes_since_release("status", run(admin, "status -o json").exits(1).json()),
        NONE,
    );
}

#[test]
fn the_json_of_the_commands_that_use_a_cluster_keeps_its_released_fields() {
    let site = installed();
    let check = |name, line: &str, code| {
        assert_as_released(
            name,
            run(site.admin(), &format!("policy {line} -o json")),
            code,
        );
    };
    check("plan", "plan", 0);
    check("explain", "explain gpu-1", 0);
    check("explain-gated", "explain gated", 0);
    check("explain-protected", "explain web", 0);
    check("sync-refused", "sync", 1);
    check("sync", "sync --yes", 0);
    check("explain-synced", "explain gpu-1", 0);
    check("release", "release --remove --yes", 0);
}

#[test]
fn the_json_of_check_and_simulate_keeps_its_released_fields() {
    let check = |name, line: &str, code| {
        assert_as_released(name, offline(&format!("policy {line} -o json")), code);
    };
    let policy = file(POLICY);
    check("check", &format!("check {policy}"), 0);
    let misspelt = Run::nodestamp()
        .args(["policy", "check", "-", "-o", "json"])
        .stdin("version: 1\nnods: []\n");
    assert_as_released("check-invalid", misspelt.output(), 2);

    let joining = file(node("gpu-1", &[("pool", "gpu"), ("legacy", "yes")], &[]));
    let line = format!("simulate -f {policy} --object {joining} --as system:node:gpu-1");
    check("simulate", &line, 0);
    let [old, new] =
        ["no", "yes"].map(|pci| file(node("web", &[("pool", "web"), ("pci", pci)], &[])));
    let line = format!("simulate -f {policy} --old {old} --object {new} --as dana");
    check("simulate-denied", &line, 1);
}
