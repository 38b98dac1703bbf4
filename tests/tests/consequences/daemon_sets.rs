//! The real DaemonSet controller as the oracle for `deselected`.

use std::collections::BTreeSet;

use fastrand::Rng;
use nodestamp_tests::{eventually, eventually_eq, eventually_some, fixtures, paths, unique};
use serde_json::{Value, json};

use crate::random::*;
use crate::stage::*;

const DAEMON_SETS: usize = 14;

fn add(world: &World, name: &str, spec: Value) {
    let mut set = fixtures::daemon_set(name, &[]);
    set["spec"]["template"]["spec"] = spec;
    world
        .admin
        .create(&paths::daemonsets(SHOP), &set)
        .succeeds();
}

/// Waits until the controller has seen every write to nodes, and has then been through every
/// DaemonSet. It deletes pods before it reports the generation that it saw.
fn let_the_controller_catch_up(world: &World) {
    let (admin, mark) = (world.admin, unique("mark"));
    let probes = paths::daemonsets("default");
    world.mark(&mark);
    admin
        .create(&probes, &fixtures::daemon_set(&mark, &[("mark", &mark)]))
        .succeeds();
    eventually("the controller has seen the nodes", || {
        let probe = admin.get(&format!("{probes}/{mark}")).succeeds();
        probe["status"]["desiredNumberScheduled"] == 1
    });
    delete_now(admin, &probes);
    for set in admin.list(&paths::daemonsets(SHOP)) {
        let patch = json!({"spec": {"minReadySeconds": set["metadata"]["generation"]}});
        (admin.merge_patch(&paths::daemonset(SHOP, name(&set)), &patch)).succeeds();
    }
    let is_seen =
        |set: &Value| set["status"]["observedGeneration"] == set["metadata"]["generation"];
    eventually("the controller has been through all", || {
        admin.list(&paths::daemonsets(SHOP)).iter().all(is_seen)
    });
}

/// The pods that are not being deleted, by name, once each has its node.
fn staying(world: &World) -> BTreeSet<String> {
    let_the_controller_catch_up(world);
    eventually_some("every pod has its node", || {
        let mut pods = world.pods();
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let are_bound = pods.iter().all(|pod| pod["spec"]["nodeName"].is_string());
        are_bound.then(|| pods.iter().map(|pod| name(pod).to_owned()).collect())
    })
}

fn remove_all(world: &World) {
    delete_now(world.admin, &paths::daemonsets(SHOP));
    let_the_controller_catch_up(world);
    delete_now(world.admin, &paths::pods(SHOP));
}

#[test]
fn the_pods_said_to_be_deleted_are_those_that_the_controller_deletes() {
    let world = World::new();
    let (mut deleted_in_all, mut deselected_in_all) = (0, 0);
    for seed in seeds(2) {
        let rng = &mut Rng::with_seed(seed);
        world.shuffle_nodes(rng);
        let_the_controller_catch_up(&world);
        for number in 0..DAEMON_SETS {
            add(&world, &format!("s{seed}d{number}"), placement(rng));
        }
        let mut before = staying(&world);
        for change in [label_change, label_change, label_change, evicting_change] {
            let line = change(rng);
            let report = world.change(&line);
            let after = staying(&world);
            let deleted = Vec::from_iter(&before - &after);
            let mut named = evicted(&report);
            named.retain(|pod| !pod.starts_with("mark"));
            assert_eq!(named, deleted, "seed {seed}, {line}");
            if line.starts_with("label") {
                let set_of =
                    |pod: &String| format!("deselected DaemonSet {}", &pod[..pod.len() - 6]);
                let sets: BTreeSet<_> = deleted.iter().map(set_of).collect();
                let mut named = summary(&report);
                named.retain(|it| it.contains("DaemonSet"));
                assert_eq!(named, Vec::from_iter(sets), "seed {seed}, {line}");
                deselected_in_all += deleted.len();
            }
            deleted_in_all += deleted.len();
            before = after;
        }
        remove_all(&world);
    }
    println!("{deleted_in_all} deleted, {deselected_in_all} of them for a label");
    assert!(
        deselected_in_all >= 3 && deleted_in_all > deselected_in_all,
        "the changes test too little"
    );
}

#[test]
fn a_pod_that_tolerates_only_through_its_runtime_class_is_listed_and_deleted() {
    let world = World::new();
    for node in NODES {
        world.set_node(node, &json!({}), &[], false);
    }
    let scheduling = json!({"tolerations": [{"key": "repair", "operator": "Exists"}]});
    let class =
        json!({"metadata": {"name": "sandbox"}, "handler": "sandbox", "scheduling": scheduling});
    (world
        .admin
        .create("/apis/node.k8s.io/v1/runtimeclasses", &class))
    .succeeds();
    let_the_controller_catch_up(&world);
    let spec =
        json!({"runtimeClassName": "sandbox", "nodeSelector": {"kubernetes.io/hostname": "n1"}});
    add(&world, "sandboxed", pod_spec(spec));
    eventually_eq(|| staying(&world).len(), 1);

    let taint = |max| {
        let line = format!("taint n1 repair:NoExecute --max-evictions {max}");
        command(world.admin, &line).output()
    };
    (taint(0).exits(1)).stderr_has("deselected: daemonset shop/sandboxed deletes 1 pod");
    taint(1).succeeds();
    assert_eq!(staying(&world).len(), 0);
    remove_all(&world);
}
