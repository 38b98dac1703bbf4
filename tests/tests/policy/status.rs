use nodestamp_tests::installation::{MUTATING_WEBHOOKS, POLICY_PATH};
use nodestamp_tests::{Action, Installation, NAMESPACE, Proxy, Setup, fixtures, paths};
use serde_json::json;

use crate::stage::*;

#[test]
fn a_healthy_install_exits_0_and_the_probes_store_nothing() {
    let site = Installation::with_policy(&dedicated());
    let admin = site.admin();
    add_nodes(admin, 2);
    let stored = admin.get(POLICY_PATH).succeeds();
    let digest =
        offline(&format!("policy check {} -o json", file(dedicated()))).json()["digest"].take();
    settled(admin);
    let output = run(admin, "status")
        .succeeds()
        .stdout_has(&format!("{}, as stored", digest.as_str().unwrap()))
        .stdout_has("reached by the API server")
        .stdout_has("fails open")
        .stdout_has("2 in line")
        .stdout_has("valid until")
        .stdout_has("nodestamp is healthy");
    assert_eq!(output.stderr, "");
    assert_eq!(admin.get(POLICY_PATH).succeeds(), stored);
    assert_eq!(versions(admin).len(), 2);

    site.cluster()
        .grant("viewer", &["get"], &["configmaps", "leases"]);
    trouble(&site.cluster().user("viewer", &[]), &["unproven"]).stdout_has("who may create nodes");

    admin.delete(POLICY_PATH).succeeds();
    trouble(admin, &["no-policy"]).stdout_has("the last good one is in force");
    site.store_policy(&dedicated()).succeeds();
    admin.delete(MUTATING_WEBHOOKS).succeeds();
    trouble(admin, &["incomplete", "unreachable"])
        .stdout_has("lacks its MutatingWebhookConfiguration")
        .stdout_has("/mutate unreachable, /validate reached");
}

#[test]
fn with_every_replica_down_the_webhook_is_unreachable_and_wait_sees_it_return() {
    let site = Installation::start(Setup::policy(&dedicated()).with_args(&["--lease-duration=3s"]));
    let admin = site.admin();
    settled(admin);
    site.kill_replicas();
    add_nodes(admin, 3);
    trouble(admin, &["unreachable", "no-leader"])
        .stdout_has("the webhook is unreachable")
        .stdout_has("kubectl -n nodestamp-system get pods");
    run(admin, "status --wait --timeout 1ms")
        .exits(1)
        .stdout_has("unreachable");

    let waiting = command(admin, "status --wait --timeout 90s").spawn();
    site.start_replica();
    waiting.wait().succeeds().stdout_has("3 in line");
    assert_eq!(nodes_with(admin, DEDICATED), 3);

    site.uninstall();
    trouble(admin, &["not-installed"]).stdout_has("nodestamp is not installed");
}

#[test]
fn nodes_that_wait_for_their_turn_are_no_problem_but_time_a_wait_out() {
    let site = Installation::with_policy("version: 1");
    let admin = site.admin();
    add_nodes(admin, 2);
    let rule = policy(&["{name: out, taints: {present: ['out:NoExecute']}}"]);
    site.set_policy(&(rule + "rollout: {evictionInterval: 1h}"));
    nodestamp_tests::eventually("they wait", || {
        run(admin, "status").stdout.contains("2 waiting")
    });
    run(admin, "status").succeeds();
    run(admin, "status --wait --timeout 1s")
        .exits(4)
        .stderr_has("2 nodes not yet in line");
}

#[test]
fn a_stuck_gate_a_failing_node_and_an_expiring_certificate_each_say_what_to_do() {
    let setup = Setup {
        replicas: 0,
        values: json!({"protection": {"failClosed": true}}),
        ..Setup::policy(&policy(&[
            "{name: role, match: {names: [refused]}, labels: {present: {node-role.kubernetes.io/a: ''}}}",
            &format!(
                "{{name: wait, match: {{names: [gated]}}, gate: {{taint: '{GATE}', until: [{{daemonSet: default/agent}}]}}}}"
            ),
        ]))
    };
    let site = Installation::start(setup);
    let admin = site.admin();
    add_node(admin, "gated", &[], &[GATE]);
    admin
        .create(paths::NODES, &fixtures::node("refused", &[]))
        .succeeds();
    let proxy = Proxy::start(&site.server_identity(), |request| {
        match request.method == "PATCH" && request.path.contains("/nodes/refused") {
            true => Action::Answer(
                403,
                json!({"kind": "Status", "status": "Failure", "code": 403, "message": "not this one \u{1b}[2J"}),
            ),
            false => Action::Pass,
        }
    });
    site.spawn_replica(proxy.api(), &["--cert-lifetime=24h"]);
    let output = trouble(admin, &["failing", "stuck-gate", "certificate"])
        .stdout_has("fails closed")
        .stdout_has("not this one")
        .stdout_has("node/gated, rule wait: the DaemonSet default/agent does not exist")
        .stdout_has("nodestamp policy explain NODE")
        .stdout_has("the webhook's certificate expires at");
    assert!(!output.stdout.contains('\u{1b}'));
}

#[test]
fn a_leader_whose_clock_is_wrong_is_known_by_its_renewals() {
    let site = serverless();
    let admin = site.admin();
    let renew = |second: u32| {
        let time = format!(
            "2001-01-01T00:{:02}:{:02}.000000Z",
            second / 60 % 60,
            second % 60
        );
        let spec =
            json!({"holderIdentity": "far-behind", "leaseDurationSeconds": 15, "renewTime": time});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "nodestamp"}, "spec": spec});
        admin
            .apply(&paths::lease(NAMESPACE, "nodestamp"), &lease)
            .succeeds();
    };
    renew(0);
    let mut status = command(admin, "status").spawn();
    let mut second = 0;
    nodestamp_tests::eventually("status ends", || {
        second += 1;
        renew(second);
        !status.is_running()
    });
    status
        .wait()
        .exits(1)
        .stdout_has("the leader far-behind has published no status");
}
