use nodestamp_tests::{Api, Installation, RECORD, Setup, fixtures, paths};
use serde_json::json;

use crate::stage::*;

fn rules() -> String {
    policy(&[
        "{name: gpu, taints: {present: ['dedicated=gpu:NoSchedule']}, labels: {present: {tier: gold}}}",
        &format!(
            "{{name: wait, gate: {{taint: '{GATE}', until: [{{condition: AgentReady=True}}]}}}}"
        ),
    ])
}

fn records(admin: &Api) -> usize {
    let nodes = admin.list(paths::NODES);
    nodes
        .iter()
        .filter(|node| node["metadata"]["annotations"][RECORD].is_string())
        .count()
}

#[test]
fn uninstall_and_release_leave_no_gate_record_or_webhook_configuration() {
    let setup = Setup {
        values: json!({"policy": rules()}),
        ..Setup::default()
    };
    let site = Installation::start(setup.with_args(&["--shutdown-delay=0s"]));
    let admin = site.admin();
    add_nodes(admin, 2);
    add_node(admin, "self-gated", &[], &[GATE]);
    settled(admin).stdout_has("3 nodes waiting");
    run(admin, "policy release")
        .exits(1)
        .stderr_has("a server is enforcing");
    assert_eq!((nodes_with(admin, GATE), records(admin)), (3, 3));

    site.replica(0).stop();
    site.uninstall();
    run(admin, "policy release").succeeds();
    assert_eq!((nodes_with(admin, DEDICATED), records(admin)), (3, 0));
    assert_eq!(nodes_with(admin, GATE), 0);
    for kind in [
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ] {
        assert!(
            admin
                .list(&format!("/apis/admissionregistration.k8s.io/v1/{kind}"))
                .is_empty()
        );
    }
    run(admin, "policy release --exit-code")
        .succeeds()
        .stdout_has("0 changed, 3 unchanged");

    // No server has seen this one, so only the policy tells that its taint is a gate.
    add_node(
        admin,
        "late",
        &[],
        &[GATE, "readiness.k8s.io/nodestamp:NoSchedule"],
    );
    run(admin, "policy release").succeeds();
    assert_eq!(
        admin.taints("late"),
        [GATE],
        "the join guard needs no policy"
    );
    run(admin, &format!("policy release -f {}", file(rules()))).succeeds();
    assert_eq!(nodes_with(admin, GATE), 0);
}

#[test]
fn while_paused_remove_takes_only_what_was_added_and_asks_before_deleting_daemon_set_pods() {
    let site = Installation::with_policy(&rules());
    let admin = site.admin();
    add_node(admin, "ours", &[], &["theirs:NoSchedule"]);
    add_node(admin, "hand-made", &[("tier", "gold")], &[DEDICATED]);
    let namespace = admin.new_namespace("gold");
    add_daemon_set(
        admin,
        &namespace,
        &fixtures::daemon_set("agent", &[("tier", "gold")]),
        "ours",
    );
    site.set_paused(true);
    let paused = || run(admin, "status -o json").json()["server"]["paused"] == true;
    nodestamp_tests::eventually("the leader says that it is paused", paused);

    run(admin, "policy release --remove")
        .exits(1)
        .stderr_has("its DaemonSet no longer selects the node");
    assert_eq!(records(admin), 2);
    run(admin, "policy release --remove --max-evictions 1").succeeds();
    assert_eq!(admin.taints("ours"), ["theirs:NoSchedule"]);
    assert_eq!(admin.taints("hand-made"), [DEDICATED]);
    assert_eq!(
        ["ours", "hand-made"].map(|node| admin.label(node, "tier")),
        [None, Some("gold".into())]
    );
    assert_eq!(records(admin), 0);
}

#[test]
fn an_unreadable_record_stops_remove_but_not_a_plain_release() {
    let site = serverless();
    let admin = site.admin();
    let mut node = node("n1", &[], &[]);
    node["metadata"]["annotations"][RECORD] = "{".into();
    admin.create(paths::NODES, &node).succeeds();
    run(admin, "policy release --remove")
        .exits(1)
        .stderr_has("cannot tell what to remove");
    assert_eq!(records(admin), 1);
    run(admin, "policy release").succeeds();
    assert_eq!(records(admin), 0);
}
