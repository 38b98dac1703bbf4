use nodestamp_tests::{
    Cluster, Kubelet, Options, eventually, eventually_eq, fixtures, paths, unique,
};
use serde_json::json;

#[test]
fn a_kubelet_is_held_to_node_restriction() {
    let kubelet = Kubelet::join(Cluster::shared(), &unique("node"), &[]);
    kubelet.heartbeat().succeeds();
    let patch = json!({"spec": {"taints": [fixtures::taint("a=b:NoSchedule")]}});
    let message = kubelet
        .api
        .merge_patch(&paths::node(&kubelet.name), &patch)
        .refused(403);
    assert!(
        message.contains("not allowed to modify taints"),
        "{message}"
    );
}

#[test]
fn a_user_has_its_groups_and_only_the_granted_rights() {
    let cluster = Cluster::shared();
    let user = cluster.user("reader", &["red", "blue"]);
    user.kubectl(&["auth", "whoami"])
        .succeeds()
        .stdout_has("red")
        .stdout_has("blue");
    user.get(paths::NODES).refused(403);
    cluster.grant("reader", &["list"], &["nodes"]);
    user.get(paths::NODES).succeeds();
}

#[test]
fn a_service_account_token_names_the_account() {
    let account = Cluster::shared().service_account("default", "default");
    account
        .kubectl(&["auth", "whoami"])
        .succeeds()
        .stdout_has("system:serviceaccount:default:default");
}

#[test]
fn warnings_are_read_as_plain_text() {
    let object = json!({"metadata": {"name": unique("map")}, "typo": 1});
    let response = Cluster::shared()
        .admin()
        .create(&paths::configmaps("default"), &object);
    assert_eq!(response.warnings, [r#"unknown field "typo""#]);
}

#[test]
fn pods_are_scheduled_writes_are_audited_and_data_survives_a_restart() {
    let cluster = Cluster::start(&Options {
        audit: true,
        ..Options::with_controllers()
    });
    let admin = cluster.admin();
    let kubelet = Kubelet::join(&cluster, "worker", &[]);
    admin
        .create(&paths::pods("default"), &fixtures::pod("web", ""))
        .succeeds();
    eventually_eq(
        || admin.get(&paths::pod("default", "web")).succeeds()["spec"]["nodeName"].take(),
        "worker",
    );
    fixtures::set_pod_ready(&kubelet.api, "default", "web", true);
    eventually("the node's Lease is held", || {
        admin
            .get(&paths::lease("kube-node-lease", "worker"))
            .is_ok()
    });
    assert!(cluster.audit_log().contains("system:node:worker"));

    cluster.stop_api_server();
    assert_eq!(admin.get(paths::NODES).code, 0);
    cluster.start_api_server();
    assert_eq!(admin.list(paths::NODES).len(), 1);
}
