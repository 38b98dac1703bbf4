use std::thread;

use nodestamp_tests::real::{RealCluster, SERVER_PODS, workload};
use nodestamp_tests::{NAMESPACE, eventually, eventually_eq, eventually_some, paths, unique};
use serde_json::json;

use crate::support::{DEDICATED, IN_GPU_POOL, POLICY, join_and_leave, nodes_of_replicas};

#[test]
fn a_rolling_upgrade_leaves_no_joining_node_unstamped_and_the_replicas_apart() {
    let cluster = RealCluster::with_nodes(2);
    cluster.install(POLICY, &json!({}));
    let mut joins = Vec::new();
    thread::scope(|scope| {
        let upgrade = scope.spawn(|| {
            cluster
                .upgrade(&json!({"podLabels": {"turn": "2"}}))
                .succeeds();
            cluster.wait_for_rollout();
            for pod in cluster.wait_for_ready_pods(NAMESPACE, SERVER_PODS, 2) {
                assert_eq!(pod["metadata"]["labels"]["turn"], "2");
            }
        });
        while !upgrade.is_finished() {
            joins.push(join_and_leave(&cluster, &unique("gpu")));
        }
    });
    let unstamped = joins
        .iter()
        .filter(|taints| **taints != [DEDICATED])
        .count();
    println!("{unstamped} of {} joins were unstamped", joins.len());
    assert!(unstamped == 0 && joins.len() > 20);
    assert_eq!(nodes_of_replicas(&cluster), ["node-1", "node-2"]);
}

#[test]
fn a_drained_node_and_a_dedicated_one_get_no_replica() {
    let cluster = RealCluster::with_nodes(2);
    let admin = cluster.admin();
    cluster.install(POLICY, &json!({}));
    cluster.join("gpu-1", &[IN_GPU_POOL]);
    assert_eq!(nodes_of_replicas(&cluster), ["node-1", "node-2"]);

    admin.kubectl(&["cordon", "node-1"]).succeeds();
    let status = admin.nodestamp(&["status", "--wait"]).succeeds();
    status
        .stdout_has("warning: a replica runs on a cordoned node")
        .stdout_has("on node/node-1");

    // Either empty node would suit the spreading better than node-2 does.
    admin
        .kubectl(&["drain", "node-1", "--timeout=120s"])
        .succeeds();
    assert_eq!(nodes_of_replicas(&cluster), ["node-2"]);
    let status = admin
        .nodestamp(&["status", "--wait", "-o", "json"])
        .succeeds();
    assert_eq!(status.json()["warnings"], json!([]));
}

#[test]
fn when_the_leaders_machine_is_cut_off_the_other_replica_leads() {
    let cluster = RealCluster::with_nodes(2);
    let admin = cluster.admin();
    cluster.install(POLICY, &json!({}));
    let replicas = cluster.wait_for_ready_pods(NAMESPACE, SERVER_PODS, 2);
    let leader = || {
        let lease = admin.get(&paths::lease(NAMESPACE, "nodestamp")).succeeds();
        let holder = lease["spec"]["holderIdentity"].as_str()?;
        replicas
            .iter()
            .find(|pod| holder.starts_with(workload::name(pod)))
    };
    let first = eventually_some("a replica leads", leader);
    let machine = cluster.machine(workload::node_of(first));
    machine.cut_off();
    eventually("the other replica leads", || {
        leader().is_some_and(|pod| pod != first)
    });

    // Only the reconciler may give a role, so this shows a leader at work.
    let role = "  - {name: role, labels: {present: {node-role.kubernetes.io/worker: ''}}}\n";
    cluster
        .upgrade(&json!({"policy": format!("{POLICY}{role}")}))
        .succeeds();
    for node in ["node-1", "node-2"] {
        eventually_eq(
            || admin.label(node, "node-role.kubernetes.io/worker"),
            Some(String::new()),
        );
    }

    machine.reconnect();
    admin.nodestamp(&["status", "--wait"]).succeeds();
    assert_ne!(leader(), Some(first));
}
