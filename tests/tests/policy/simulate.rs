use nodestamp_tests::{Installation, RECORD, fixtures, paths};
use serde_json::{Value, json};

use crate::stage::*;

const POLICY: &str = "version: 1
nodes:
  - name: gpu
    taints: {present: ['dedicated=gpu:NoSchedule']}
    labels: {present: {tier: gold, node-role.kubernetes.io/gpu: ''}}
  - name: boundary
    protect: {labels: [pci], allow: {groups: [platform]}}
secrets:
  - name: guarded
    protect: {delete: true, allow: {groups: ['system:serviceaccounts:ops']}}
";

fn simulate(flags: &str) -> nodestamp_tests::Output {
    offline(&format!("policy simulate -f {} {flags}", file(POLICY)))
}

#[test]
fn it_predicts_what_the_api_server_stores_and_warns() {
    let site = Installation::with_policy(POLICY);
    let admin = site.admin();
    let gist = |node: &Value| {
        let metadata = &node["metadata"];
        (
            fixtures::taints(node),
            metadata["labels"].clone(),
            metadata["annotations"][RECORD].clone(),
        )
    };
    let sent = fixtures::node("n1", &[]);
    for (api, user) in [
        (&site.cluster().kubelet("n1"), "system:node:n1"),
        (admin, "admin"),
    ] {
        let predicted = simulate(&format!("--object {} --as {user} -o json", file(&sent)))
            .succeeds()
            .json();
        let stored = api
            .create(&format!("{}?dryRun=All", paths::NODES), &sent)
            .succeeds();
        assert_eq!(gist(&predicted["object"]), gist(&stored));
        let role = &stored["metadata"]["labels"]["node-role.kubernetes.io/gpu"];
        assert_eq!(role.is_string(), user == "admin");
    }

    let old = admin.create(paths::NODES, &sent).succeeds();
    let mut new = old.clone();
    new["metadata"]["labels"]["tier"] = "tin".into();
    let predicted = simulate(&format!(
        "--old {} --object {} -o json",
        file(&old),
        file(&new)
    ))
    .succeeds()
    .json();
    let answer = admin.put(&paths::node("n1"), &new);
    assert_eq!(predicted["warnings"], json!(answer.warnings));
    assert_eq!(answer.warnings.len(), 1);
    assert_eq!(gist(&predicted["object"]), gist(&answer.succeeds()));
}

#[test]
fn the_text_names_each_changes_rule() {
    let output = simulate(&format!(
        "--object {} --as system:node:n1",
        file(node("n1", &[], &[]))
    ));
    assert_eq!(
        output.succeeds().stdout,
        "create node/n1: allowed, with changes\n  + taint dedicated=gpu:NoSchedule (rule gpu)\n  + label tier=gold (rule gpu)\n"
    );
}

#[test]
fn a_denial_exits_1_and_depends_on_who_writes() {
    let [old, new] = [&[][..], &[("pci", "yes")]].map(|labels| file(node("n1", labels, &[])));
    let update = format!("--old {old} --object {new} --as dana");
    for flags in ["", "--subresource status"] {
        simulate(&format!("{update} {flags}"))
            .exits(1)
            .stdout_has("update node/n1: denied\n  ! rule \"boundary\"");
    }
    simulate(&format!("{update} --as-group platform")).succeeds();

    let delete = format!("--old {}", file(fixtures::secret("db", &[])));
    simulate(&delete)
        .exits(1)
        .stdout_has("delete secret/db -n default: denied");
    simulate(&format!("{delete} --as system:serviceaccount:ops:deployer")).succeeds();
    simulate(&format!("{delete} -n kube-system"))
        .succeeds()
        .stderr_has("no rule applies");
}

#[test]
fn objects_that_make_no_one_request_are_refused() {
    let [a, b] = ["a", "b"].map(|name| node(name, &[], &[]));
    simulate(&format!("--old {} --object {}", file(&a), file(&b)))
        .exits(2)
        .stderr_has("--old is node/a, and --object is node/b");
    simulate(&format!("--object {}", file(json!([a, b]))))
        .exits(2)
        .stderr_has("it has 2 nodes and Secrets");
}
