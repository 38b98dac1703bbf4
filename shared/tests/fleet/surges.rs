//! Drains that keep each workload at its floor, and surges that something interrupts.

use nodestamp_shared::{model::taint::Effect, workloads::Placement};

use crate::world::*;

const TAINT: &str = "gpu:NoExecute";
const DEDICATE: &str = "{version: 2, nodes: [{name: gpu, match: {selector: pool=gpu}, taints: {present: ['gpu:NoExecute']}}]}";

/// 3 GPU nodes and a spare one, with these workloads' replicas spread over the former.
fn fleet(workloads: &[(&str, &str, usize)]) -> World {
    let mut world = World::new("version: 2");
    world.join_many("gpu", 3, "pool=gpu");
    world.join("spare", "");
    for (kind, name, replicas) in workloads {
        for number in 0..*replicas {
            (world.pods).run(
                kind,
                name,
                &format!("gpu{}", number % 3),
                Placement::default(),
            );
        }
    }
    world.pass(3600);
    world
}

fn fewest_ready(world: &World, name: &str) -> Option<usize> {
    let evicted = world
        .pods
        .evicted
        .iter()
        .filter(|it| it.pod.owner.name == name);
    evicted.map(|it| it.ready - usize::from(it.pod.ready)).min()
}

fn waits_for(world: &World) -> String {
    let drains = world.fleet.report().drains;
    Vec::from_iter(drains.into_iter().flat_map(|it| it.waits_for)).join("; ")
}

#[test]
fn a_deployment_never_falls_below_what_its_own_rollout_or_its_budget_keeps() {
    for (replicas, budget, floor) in [
        (1, 0, 1),
        (1, 1, 1),
        (2, 0, 2),
        (3, 2, 3),
        (8, 0, 6),
        (8, 8, 8),
    ] {
        let mut world = fleet(&[("Deployment", "web", replicas)]);
        world.pods.budgets.insert("web".into(), budget);
        world.store_policy(DEDICATE);
        world.pass(60);
        assert_eq!((world.count(TAINT), world.holds()), (3, vec![]));
        assert_eq!(
            fewest_ready(&world, "web"),
            Some(floor),
            "{replicas} {budget}"
        );
        assert_eq!(
            (world.pods.evicted.len(), world.pods.all.len()),
            (replicas, replicas)
        );
    }
}

#[test]
fn in_a_large_cluster_a_cache_that_is_behind_costs_time_and_no_pod() {
    let mut world = fleet(&[("Deployment", "web", 3), ("StatefulSet", "db", 3)]);
    world.pods.is_crowded = true;
    // It never shows a new pod, and shows the old ones Ready after they have gone.
    world.pods.stale = Some(world.pods.all.clone());
    world.store_policy(DEDICATE);
    world.pass(10);
    assert_eq!((world.pods.evicted.len(), world.pods.surging()), (1, 1));
    world.pass(120);
    assert_eq!(world.count(TAINT), 3);
    let fewest = ["web", "db"].map(|name| fewest_ready(&world, name));
    assert_eq!((fewest, world.pods.evicted.len()), ([Some(3), Some(2)], 6));
}

#[test]
fn workloads_move_side_by_side_and_one_that_is_stuck_delays_no_other() {
    let mut world = fleet(&[
        ("StatefulSet", "a", 3),
        ("StatefulSet", "b", 3),
        ("StatefulSet", "stuck", 3),
    ]);
    world.pods.budgets.insert("stuck".into(), 3);
    world.store_policy(DEDICATE);
    world.pass(8);
    assert_eq!(
        [fewest_ready(&world, "a"), fewest_ready(&world, "stuck")],
        [Some(2), None]
    );
    assert_eq!(world.pods.evicted.len(), 6);
    assert!(waits_for(&world).contains("the budget stuck never allows"));
    assert!(
        waits_for(&world).contains("it would violate its budget"),
        "the request is still sent"
    );
}

#[test]
fn the_workload_with_the_longest_chain_of_moves_goes_first() {
    let mut world = fleet(&[("StatefulSet", "a", 2), ("StatefulSet", "b", 3)]);
    world.store_policy(DEDICATE);
    world.pass(1);
    let order = Vec::from_iter(world.pods.evicted.iter().map(|it| &*it.pod.owner.name));
    assert_eq!(order, ["b", "a"]);
}

#[test]
fn in_a_flood_the_workloads_with_further_moves_have_one_round_to_themselves() {
    let names = Vec::from_iter((0..40).map(|number| format!("single-{number}")));
    let singles = names.iter().map(|name| ("Deployment", name.as_str(), 1));
    let mut world = fleet(&Vec::from_iter(singles.chain([("Deployment", "web", 2)])));
    world.store_policy(DEDICATE);
    world.settle();
    let surging = |world: &World| {
        let pods = (world.pods.all.iter()).filter(|pod| pod.mobility.surge.is_some());
        Vec::from_iter(pods.map(|pod| pod.owner.name.to_string()))
    };
    assert_eq!(surging(&world), ["web"]);
    world.pass(1);
    assert_eq!(surging(&world).len(), 41);
}

#[test]
fn a_single_replica_that_cannot_surge_is_held_and_moves_once_that_is_approved() {
    let mut world = fleet(&[("StatefulSet", "db", 1)]);
    world.store_policy(DEDICATE);
    world.pass(60);
    assert_eq!(world.holds(), ["gpu interrupted"]);
    world.approve("gpu");
    world.settle();
    world.restart();
    world.pass(60);
    assert_eq!((world.count(TAINT), world.pods.ready("db")), (3, 1));
}

#[test]
fn the_last_ready_pod_stays_until_another_is_ready() {
    let mut world = fleet(&[("StatefulSet", "db", 1)]);
    world
        .pods
        .run("StatefulSet", "db", "spare", Placement::default());
    world.pods.all[1].ready = false;
    world.store_policy(DEDICATE);
    world.pass(300);
    assert!(world.pods.evicted.is_empty() && waits_for(&world).contains("is not Ready"));
    world.pods.all[1].ready = true;
    world.pass(30);
    assert_eq!(
        (world.count(TAINT), fewest_ready(&world, "db")),
        (3, Some(1))
    );
}

#[test]
fn no_timeout_takes_the_next_pod_of_a_controller_that_states_no_number() {
    let mut world = fleet(&[("ReplicationController", "old", 2)]);
    world.store_policy(DEDICATE);
    world.settle();
    // Its controller is slow to make the replacement.
    world.pods.all.retain(|pod| pod.ready);
    world.pass(900);
    world.restart();
    world.pass(900);
    assert_eq!((world.pods.evicted.len(), world.pods.ready("old")), (1, 1));
}

#[test]
fn a_job_finishes_first() {
    let mut world = fleet(&[("Job", "import", 1)]);
    world.store_policy(DEDICATE);
    world.pass(300);
    assert!(world.pods.evicted.is_empty() && waits_for(&world).contains("it finishes first"));
    world.pods.delete_workload("import");
    world.pass(10);
    assert_eq!(world.count(TAINT), 3);
}

#[test]
fn a_pod_whose_last_other_node_goes_keeps_running() {
    let mut world = fleet(&[("StatefulSet", "db", 3)]);
    world.store_policy(DEDICATE);
    world.settle();
    world.pods.is_forbidden = true;
    world.pass(10);
    world.update("spare", "full:NoSchedule");
    world.pods.is_forbidden = false;
    world.pass(300);
    assert_eq!((world.pods.evicted.len(), world.pods.ready("db")), (1, 3));
    assert!(waits_for(&world).contains("keeps running: no other node would take it"));
}

#[test]
fn a_pause_or_a_revert_stops_the_evictions_that_are_queued() {
    for is_pause in [true, false] {
        let mut world = fleet(&[
            ("StatefulSet", "a", 2),
            ("StatefulSet", "b", 2),
            ("StatefulSet", "c", 2),
        ]);
        world.store_policy(DEDICATE);
        while world.pods.evicted.is_empty() {
            assert!(world.step());
        }
        match is_pause {
            true => world.set_paused(true),
            false => world.store_policy("version: 2"),
        }
        world.pass(60);
        assert_eq!(world.pods.evicted.len(), 1);
    }
}

#[test]
fn an_interrupted_surge_is_finished_or_handed_back() {
    for interruption in ["restart", "revert", "pause", "revert unseen"] {
        let mut world = fleet(&[("Deployment", "web", 1)]);
        world.pods.are_stuck = true;
        world.store_policy(DEDICATE);
        world.pass(5);
        assert_eq!((world.pods.surging(), world.pods.all.len()), (1, 2));
        if interruption.starts_with("revert") {
            world.store_policy("version: 2");
        }
        world.set_paused(interruption == "pause");
        if matches!(interruption, "restart" | "revert unseen") {
            world.restart();
        }
        world.pass(5);
        world.pods.are_stuck = false;
        world.pass(60);
        let node = if interruption == "restart" {
            "spare"
        } else {
            "gpu0"
        };
        let pods = Vec::from_iter(world.pods.all.iter().map(|it| (&*it.node, it.ready)));
        assert_eq!(pods, [(node, true)], "{interruption}");
        assert_eq!(
            (world.pods.surging(), world.pods.surges),
            (0, 1),
            "{interruption}"
        );
    }
}

#[test]
fn a_team_that_only_the_closing_taint_shuts_out_is_held_for_with_the_toleration_to_use() {
    let mut world = fleet(&[("Deployment", "web", 3)]);
    let team = Placement::default().selecting("pool", "gpu");
    world.run_pod("train", "gpu0", team.tolerating("gpu", Effect::NoExecute));
    world.store_policy(DEDICATE);
    world.pass(1);
    let message = world.hold().message;
    assert!(message.contains("none until the drain ends"), "{message}");
    assert!(
        message.contains("{key: gpu, operator: Exists}"),
        "{message}"
    );
}
