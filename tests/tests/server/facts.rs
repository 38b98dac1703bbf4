//! Rules on what nodes report, annotations and expiries.

use nodestamp_tests::{Installation, Kubelet, eventually, eventually_eq, fixtures, paths};
use serde_json::{Value, json};

use crate::{support::*, tap::*};

const SICK: &str = "sick:NoSchedule";

fn quarantine(lasting: &str) -> String {
    format!(
        "{{name: sick, match: {{conditions: [{{type: Deadlock, for: {lasting}}}]}},
          taints: {{present: ['{SICK}']}}, rollout: {{maxNodes: 2}}}}"
    )
}

fn v2(rules: &[&str]) -> String {
    format!("{{version: 2, nodes: [{}]}}", rules.join(", "))
}

/// Nodes that have finished joining, and so are counted and held.
fn joined(site: &Installation, count: usize) -> Vec<Kubelet> {
    let join = |name: &String| {
        let kubelet = Kubelet::join(site.cluster(), name, &[]);
        retaint(site.admin(), name, &[]).succeeds();
        kubelet
    };
    numbered(count).iter().map(join).collect()
}

fn annotation(site: &Installation, node: &str, key: &str) -> Value {
    site.admin().node(node)["metadata"]["annotations"][key].take()
}

#[test]
fn a_condition_that_flaps_or_is_missing_costs_no_write_and_a_heartbeat_no_review() {
    let facts = "{name: big, match: {capacity: {cpu: '>8'}}, annotations: {present: {big: 'yes'}}}";
    let site = without_replicas(&v2(&[&quarantine("1h"), facts]));
    let tap = Tap::start(&site, &[]);
    site.wait_until_reached();
    let kubelets = joined(&site, 2);

    let reviews = || site.metric("nodestamp_reviews_total", &[("kind", "node")]);
    let before = reviews();
    for status in ["True", "False", "True", "False", "True"] {
        kubelets[0].set_condition("Deadlock", status).succeeds();
        kubelets[1].heartbeat().succeeds();
    }
    assert!(before > 0.0 && reviews() == before);
    settle(&site);
    assert_eq!(tap.writes().len(), 0);

    // Nothing but the server's clock tells it that the time has come.
    site.set_policy(&v2(&[&quarantine("3s")]));
    kubelets[0].set_condition("Deadlock", "True").succeeds();
    eventually_eq(|| tainted(&site, SICK), ["n00"]);
}

#[test]
fn one_sick_node_is_closed_and_reopened_and_a_spreading_condition_stops_at_max_nodes() {
    let site = Installation::with_policy(&v2(&[&quarantine("0s")]));
    let kubelets = joined(&site, 6);
    let report = |range: std::ops::Range<usize>, status| {
        for kubelet in &kubelets[range] {
            kubelet.set_condition("Deadlock", status).succeeds();
        }
    };
    for count in 1..=2 {
        report(count - 1..count, "True");
        eventually_eq(|| tainted(&site, SICK).len(), count);
    }
    report(2..5, "True");
    status_when(&site, |status| status.nodes.held == 3);
    assert_eq!(tainted(&site, SICK), ["n00", "n01"]);

    let approve = ["policy", "approve", "--rule", "sick"];
    site.admin().nodestamp(&approve).succeeds();
    eventually_eq(|| tainted(&site, SICK).len(), 5);
    report(0..5, "False");
    eventually_eq(|| tainted(&site, SICK), NOTHING);

    report(5..6, "True");
    eventually_eq(|| tainted(&site, SICK), ["n05"]);
    report(5..6, "False");
    eventually_eq(|| tainted(&site, SICK), NOTHING);
    assert_eq!(settle(&site).nodes.held, 0);
}

#[test]
fn an_edit_that_reads_new_facts_reaches_the_nodes_that_are_there_and_sync_agrees() {
    let site = Installation::with_policy(&v2(&[]));
    let mut node = fixtures::node("n1", &[]);
    node["metadata"]["annotations"] = json!({"rack": "r12", "old.example.com/a": "1"});
    node["spec"]["providerID"] = "aws:///north-1/i-0a".into();
    node["status"]["nodeInfo"]["kubeletVersion"] = "v1.33.2+k3s1".into();
    let kubelet = site.cluster().kubelet("n1");
    kubelet.create(paths::NODES, &node).succeeds();
    add_nodes(&site, &["n2"], &[]);
    settle(&site);

    site.set_policy(&v2(&[
        "{name: big, match: {annotations: {rack: 'r1*'}, providerID: 'aws://*',
          nodeInfo: {kubeletVersion: '>=1.33'}, capacity: {memory: '>=32Gi'}},
        annotations: {present: {owner: 'Team ML'}, absent: ['old.example.com/*']}}",
    ]));
    eventually_eq(|| annotation(&site, "n1", "owner"), "Team ML");
    assert_eq!(annotation(&site, "n1", "old.example.com/a"), Value::Null);
    assert_eq!(annotation(&site, "n2", "owner"), Value::Null);
    let run = |line: &str| site.admin().nodestamp(&Vec::from_iter(line.split(' ')));
    run("policy plan --exit-code").succeeds();
    run("policy explain n1").stdout_has("annotation owner=Team ML");

    let theirs = json!({"metadata": {"annotations": {"owner": "me"}}});
    kubelet.merge_patch(&paths::node("n1"), &theirs).succeeds();
    eventually_eq(|| annotation(&site, "n1", "owner"), "Team ML");

    // The next server keeps no annotation for its policy's sake, and still finds the recorded one.
    while_down(&site, || drop(site.store_policy(&v2(&[])).succeeds()));
    eventually_eq(|| annotation(&site, "n1", "owner"), Value::Null);
    assert_eq!(record(&site.admin().node("n1")), Value::Null);
}

#[test]
fn keys_expire_with_a_server_or_by_sync_and_only_for_those_who_may_change_them() {
    let protection = "{name: p, protect: {taints: [pci], allow: {groups: ['system:masters']}}}";
    let site = Installation::with_policy(&v2(&[protection]));
    add_nodes(&site, &["n1"], &[]);
    settle(&site);
    let run = |line: &str| site.admin().nodestamp(&Vec::from_iter(line.split(' ')));

    run("taint n1 pci:NoSchedule").succeeds();
    let developer = editor(&site, &[]);
    let refused = developer.nodestamp(&["taint", "n1", "pci:NoSchedule", "--expires=1h"]);
    refused.exits(1).stderr_has("may change when it expires");

    let set = run("taint n1 work:NoSchedule --expires 1h").succeeds();
    assert_eq!(set.stdout, "node/n1 changed\n  + taint work:NoSchedule\n");
    assert!(!set.stderr.contains("warning"), "{}", set.stderr);
    run("policy explain n1").stdout_has("expires at");
    run("label node n1 debug=on --expires 8s").succeeds();
    run("annotate node n1 note=soon --expires 8s").succeeds();
    eventually("the label and the annotation go", || {
        site.admin().label("n1", "debug").is_none() && annotation(&site, "n1", "note").is_null()
    });

    while_down(&site, || {
        let set = run("taint n1 work:NoSchedule --expires 1s").succeeds();
        set.stderr_has("no server that knows of expiries is running");
        eventually("sync removes the taint", || {
            run("policy sync").succeeds();
            site.admin().taints("n1") == ["pci:NoSchedule"]
        });
        run("label node n1 late=1 --expires 1s").succeeds();
    });
    eventually_eq(|| record(&site.admin().node("n1")), Value::Null);
    assert_eq!(site.admin().label("n1", "late"), None);
}
