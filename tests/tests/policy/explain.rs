use nodestamp_tests::Installation;

use crate::stage::*;

const POLICY: &str = "version: 1
nodes:
  - name: gpu
    match: {selector: pool=gpu}
    taints: {present: ['dedicated=gpu:NoSchedule']}
    labels: {present: {tier: gold}}
  - name: web
    match: {selector: pool=web}
    labels: {present: {edge: 'true'}}
  - name: trial
    mode: audit
    labels: {present: {trial: 'on'}}
    protect: {labels: [tier]}
  - name: wait
    gate: {taint: 'readiness.k8s.io/agent:NoSchedule', until: [{daemonSet: default/agent}]}
  - name: fixed
    protect: {labels: [pool], allow: {groups: [platform]}}
";

#[test]
fn every_entry_has_its_reason_and_every_other_rule_its_mismatch() {
    let site = Installation::with_policy(POLICY);
    let admin = site.admin();
    add_node(admin, "n1", &[("pool", "gpu"), ("tier", "gold")], &[]);
    let output = run(admin, "policy explain node/n1").succeeds();
    let lines: Vec<_> = output
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    for line in [
        "taint dedicated=gpu:NoSchedule rule gpu",
        "taint readiness.k8s.io/agent:NoSchedule gate wait, waiting for daemonSet default/agent",
        "label kubernetes.io/os=linux the system's",
        "label pool=gpu someone else's; protected by rule fixed",
        "label tier=gold rule gpu; not recorded, so it stays if the rule goes; changes are only audited by rule trial",
        "label trial=on missing; rule trial wants it (audit)",
        "rule web does not match: it needs pool=web, and the value is \"gpu\"",
        "the gate wait cannot lift: the DaemonSet default/agent does not exist",
    ] {
        assert!(
            lines.iter().any(|found| found == line),
            "no {line:?} in {output:?}"
        );
    }
    let document = run(admin, "policy explain n1 -o json").succeeds().json();
    assert_eq!(document["unmatched"][0]["rule"], "web");
    run(
        admin,
        &format!("policy explain n1 -f {}", file("version: 1")),
    )
    .succeeds()
    .stdout_has("added by rule gpu, which no longer wants it");
    run(admin, "policy explain n2")
        .exits(1)
        .stderr_has("node/n2: not found");
}

#[test]
fn a_saved_node_is_explained_with_no_cluster() {
    let rules = "{version: 2, nodes: [{name: big, match: {capacity: {memory: '>=256Gi'}}},
        {name: small, match: {capacity: {cpu: '<=8'}}, annotations: {present: {size: small}}}]}";
    let files = format!(
        "-f {} --objects {}",
        file(rules),
        file(node("n1", &[], &[]))
    );
    offline(&format!("policy explain n1 {files}"))
        .succeeds()
        .stdout_has("missing; rule small wants it")
        .stdout_has("it needs capacity memory>=256Gi, and the node reports \"32Gi\"");
    let absent = offline(&format!("policy explain n2 {files}"));
    absent.exits(1).stderr_has("node/n2: not among the objects");
}

#[test]
fn a_plan_agrees_that_a_condition_has_yet_to_last_and_does_not_fail_on_it() {
    let rules = "{version: 2, nodes: [{name: sick, match: {conditions: [{type: Sick, for: 1h}]}}]}";
    let mut sick = node("n1", &[], &[]);
    sick["status"]["conditions"] = [nodestamp_tests::fixtures::condition("Sick", "True")].into();
    let files = format!("-f {} --objects {}", file(rules), file(sick));
    offline(&format!("policy explain n1 {files}")).stdout_has("rule sick does not match");
    offline(&format!("policy plan {files} --fail-on no-match"))
        .succeeds()
        .stdout_has("rule sick matches 0 nodes");
}
