use nodestamp_tests::{Api, fixtures, paths};
use serde_json::json;

use crate::stage::*;

/// Three nodes, and pods that `POLICY` evicts in each of the ways that there are.
fn populate(admin: &Api) {
    admin.ensure_namespace("shop");
    add_node(admin, "a", &[("pool", "gpu"), ("legacy", "yes")], &[]);
    add_node(
        admin,
        "b",
        &[("pool", "gpu"), ("karpenter.sh/nodepool", "gpu")],
        &[],
    );
    add_node(admin, "c", &[("pool", "web"), ("tier", "gold")], &[]);
    let mut patient = fixtures::pod("patient", "b");
    patient["spec"]["tolerations"] = json!([{"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}]);
    for pod in [
        fixtures::pod("web", "a"),
        patient,
        fixtures::pod("safe", "c"),
    ] {
        admin.create(&paths::pods("shop"), &pod).succeeds();
    }
    fixtures::set_pod_ready(admin, "shop", "web", true);
    let budget = json!({"metadata": {"name": "web"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}});
    admin
        .create(
            "/apis/policy/v1/namespaces/shop/poddisruptionbudgets",
            &budget,
        )
        .succeeds();

    let mut by_affinity = fixtures::daemon_set("by-affinity", &[]);
    let term = json!({"matchExpressions": [{"key": "legacy", "operator": "Exists"}]});
    by_affinity["spec"]["template"]["spec"]["affinity"] = json!({"nodeAffinity":
        {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let by_selector = fixtures::daemon_set("by-selector", &[("legacy", "yes")]);
    for set in [
        by_affinity,
        by_selector,
        fixtures::daemon_set("everywhere", &[]),
    ] {
        add_daemon_set(admin, "shop", &set, "a");
    }
}

const POLICY: &str = "version: 1
nodes:
  - name: gpu
    match: {selector: pool=gpu}
    taints: {present: ['gpu:NoExecute']}
    labels: {absent: [legacy]}
  - name: tiers
    match: {selector: pool=web}
    labels: {present: {tier: gold, 'rack.example.com/${rack}': ''}}
  - name: trial
    mode: audit
    match: {names: [c]}
    taints: {present: ['trial:PreferNoSchedule']}
  - name: nobody
    match: {selector: pool=gpuu}
    labels: {present: {a: b}}
";

#[test]
fn it_shows_changes_evictions_and_warnings_and_the_same_from_saved_objects() {
    let site = serverless();
    let admin = site.admin();
    populate(admin);
    let before = versions(admin);
    let plan = format!("policy plan -f {}", file(POLICY));
    assert_eq!(
        run(admin, &plan).succeeds().stdout,
        include_str!("fixtures/plan.txt")
    );
    assert_eq!(versions(admin), before);

    let document = run(admin, &format!("{plan} -o json")).succeeds().json();
    assert_eq!(
        (&document["changed"], &document["held"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(document["nodes"][0]["evictions"][0]["deselected"], true);
    assert_eq!(
        document["nodes"][2]["notOurs"],
        json!([{"rule": "tiers", "entry": "label tier=gold"}])
    );

    for format in ["json", "yaml"] {
        let saved = admin.kubectl(&["get", "nodes,pods,daemonsets,pdb", "-A", "-o", format]);
        let saved = file(saved.succeeds().stdout);
        for flags in ["", "--full", "-o json"] {
            assert_eq!(
                offline(&format!("{plan} {flags} --objects {saved}"))
                    .succeeds()
                    .stdout,
                run(admin, &format!("{plan} {flags}")).succeeds().stdout
            );
        }
    }
    let nodes_only = file(admin.get(paths::NODES).succeeds());
    offline(&format!("{plan} --objects {nodes_only}"))
        .succeeds()
        .stdout_has("2 of 3 nodes would change; the evictions are not known");
}

#[test]
fn someone_who_cannot_list_pods_is_told_that_evictions_are_unknown() {
    let site = serverless();
    add_nodes(site.admin(), 1);
    site.cluster().grant("node-reader", &["list"], &["nodes"]);
    let reader = site.cluster().user("node-reader", &[]);
    let evicting = file(policy(&[
        "{name: out, taints: {present: ['out:NoExecute']}}",
    ]));
    run(&reader, &format!("policy plan -f {evicting}"))
        .succeeds()
        .stderr_has("pods is forbidden")
        .stdout_has("the evictions are not known");
    let secrets = file("{version: 1, secrets: [{name: all, redactLastApplied: true}]}");
    run(&reader, &format!("policy plan -f {secrets}"))
        .exits(1)
        .stderr_has("cannot list Secrets");
}
