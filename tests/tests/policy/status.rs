use nodestamp_tests::installation::{MUTATING_WEBHOOKS, POLICY_PATH};
use nodestamp_tests::{Action, Api, Installation, NAMESPACE, Proxy, Setup, fixtures, paths};
use serde_json::{Value, json};

use crate::{recovery::user_with, stage::*};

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
        .stdout_has("fails closed")
        .stdout_has("2 in line")
        .stdout_has("valid until")
        .stdout_has("nodestamp is healthy");
    assert_eq!(output.stderr, "");
    assert_eq!(admin.get(POLICY_PATH).succeeds(), stored);
    assert_eq!(versions(admin).len(), 2);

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
    add_joined_nodes(admin, 2);
    let rule = policy(&["{name: out, taints: {present: ['out:NoExecute']}}"]);
    site.set_policy(
        &(rule + "rollout: {evict: taint, evictionInterval: 1h, allow: [closed, stranded]}"),
    );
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
        ..Setup::policy(&policy(&[
            "{name: role, match: {names: [refused]}, labels: {present: {node-role.kubernetes.io/a: ''}}}",
            &format!(
                "{{name: wait, match: {{names: [gated]}}, gate: {{taint: '{GATE}', until: [{{daemonSet: default/agent}}]}}}}"
            ),
        ]))
    };
    let site = Installation::start(setup.with_args(&["--cert-lifetime=24h"]));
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
    site.spawn_replica(proxy.api(), &[]);
    let output = trouble(admin, &["failing", "stuck-gate", "certificate"])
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

fn warnings(api: &Api) -> Vec<Value> {
    let found = run(api, "status -o json").succeeds().json()["warnings"].take();
    (found.as_array().unwrap().iter().map(|it| it["id"].clone())).collect()
}

#[test]
fn what_a_user_may_not_check_is_said_and_is_no_problem() {
    let site = Installation::with_policy(&dedicated());
    let (cluster, admin) = (site.cluster(), site.admin());
    settled(admin);
    let viewer = user_with(&site, &["nodestamp-viewer"]);
    assert_eq!(warnings(&viewer), ["unproven"]);
    run(&viewer, "status").stdout_has("who may create nodes");
    run(&viewer, "uses label pool").succeeds();

    cluster.grant("reader", &["get"], &["configmaps", "leases"]);
    let reader = cluster.user("reader", &[]);
    assert_eq!(warnings(&reader), ["unproven", "unchecked"]);
    run(&reader, "status").stdout_has("whether a workload is Pending: pods is forbidden");

    // They may look into a namespace, which is not the server's.
    let namespace = admin.new_namespace("ml");
    for command in ["status", "pause", "resume"] {
        let output = run(&reader, &format!("{command} -n {namespace}")).exits(1);
        assert_eq!(output.stdout, "");
        output.stderr_has("cannot tell where nodestamp is installed");
    }
    run(&cluster.user("stranger", &[]), "status")
        .exits(1)
        .stderr_has("is forbidden");
}

#[test]
fn a_held_edit_ends_a_wait_at_once_and_an_approved_one_does_not() {
    let site = Installation::with_policy(&dedicated());
    let admin = site.admin();
    add_joined_nodes(admin, 5);
    site.set_policy("version: 2");
    // A wait that sat this out would run into the harness's deadline.
    run(admin, "status --wait --timeout 1h")
        .exits(1)
        .stdout_has("held");
    run(admin, "policy approve --rule gpu").succeeds();
    settled(admin);
}

#[test]
fn a_workload_that_is_pending_for_a_rules_taint_is_named_with_it() {
    let rule =
        "{name: gpu, match: {selector: pool=gpu}, taints: {present: ['dedicated=gpu:NoSchedule']}}";
    let site = Installation::with_policy(&policy(&[rule]));
    let admin = site.admin();
    add_pool(admin, "gpu", 1);
    add_pool(admin, "web", 1);
    add_pod(admin, "anywhere", "", &json!({}));
    add_pod(
        admin,
        "nowhere",
        "",
        &json!({"nodeSelector": {"pool": "none"}}),
    );
    settled(admin);

    add_pod(
        admin,
        "train",
        "",
        &json!({"nodeSelector": {"pool": "gpu"}}),
    );
    trouble(admin, &["pending"]).stdout_has("1 workload cannot start").stdout_has(
        "statefulset default/train would fit node/gpu0 but for the taint dedicated=gpu:NoSchedule (rule gpu)",
    );
}

#[test]
fn replicas_on_one_node_are_a_warning_once_another_would_take_one() {
    let site = Installation::with_policy("version: 2");
    let admin = site.admin();
    admin.ensure_namespace(NAMESPACE);
    add_pool(admin, "first", 1);
    for name in ["replica-a", "replica-b"] {
        let mut pod = fixtures::pod(name, "first0");
        pod["metadata"]["labels"] = json!({"app.kubernetes.io/name": "nodestamp"});
        admin.create(&paths::pods(NAMESPACE), &pod).succeeds();
        fixtures::set_pod_ready(admin, NAMESPACE, name, true);
    }
    settled(admin);
    assert_eq!(warnings(admin), [""; 0]);
    add_pool(admin, "second", 1);
    assert_eq!(warnings(admin), ["replicas-together"]);
    let pods = format!("{}?gracePeriodSeconds=0", paths::pods(NAMESPACE));
    admin.delete(&pods).succeeds();
}
