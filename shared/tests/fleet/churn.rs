//! Holds while nodes and pods come and go: none is missed, and none is a false alarm.

use nodestamp_shared::model::taint::Effect;
use nodestamp_shared::workloads::{Owner, Placement, Template};

use crate::holds::{edit, fleet, v2, with_rollout};
use crate::world::*;

const GPU: &str = "{name: gpu, match: {selector: pool=gpu}, taints: {present: ['gpu:NoSchedule']}}";
const TAINT: &str = "gpu:NoSchedule";
const SICK: &str = "{name: sick, match: {conditions: [{type: Sick, status: 'True'}]}, taints: {present: ['sick:NoSchedule']}}";
const DRAIN: &str =
    "{name: out, match: {names: [web0, web1, web2, web3]}, taints: {present: ['out:NoExecute']}}";
const NONE: [&str; 0] = [];

fn on_gpu() -> Placement {
    Placement::default().selecting("pool", "gpu")
}

#[test]
fn a_version_1_policy_is_held_for_closing_the_cluster_unless_it_says_guard_nodes() {
    let everywhere = "nodes: [{name: gpu, taints: {present: ['gpu:NoSchedule']}}]";
    let mut world = fleet(&[]);
    edit(
        &mut world,
        &format!("{{version: 1, rollout: {{maxNodes: 20}}, {everywhere}}}"),
    );
    assert_eq!(world.holds(), ["gpu closed", "gpu stranded"]);
    edit(
        &mut world,
        &format!("{{version: 1, rollout: {{maxNodes: 20, guard: nodes}}, {everywhere}}}"),
    );
    assert_eq!((world.count(TAINT), world.holds()), (20, vec![]));
}

#[test]
fn an_id_in_the_policy_does_not_approve_the_next_deletion_of_the_same_rule() {
    let tag = "{name: tag, labels: {present: {tag: x}}}";
    let mut world = fleet(&[tag]);
    edit(&mut world, &v2(&[]));
    let first = world.hold().id;
    let approving = |ids: &str, rules| with_rollout(&v2(rules), &format!("approved: [{ids}]"));
    edit(&mut world, &approving(&format!("'{first}'"), &[]));
    assert_eq!(world.count("tag=x"), 0);

    let tagged = [tag];
    edit(&mut world, &approving(&format!("'{first}'"), &tagged));
    world.pass(25 * 3600);
    edit(&mut world, &approving(&format!("'{first}'"), &[]));
    assert_eq!((world.count("tag=x"), world.holds().len()), (20, 1));
    let both = format!("'{first}', '{}'", world.hold().id);
    edit(&mut world, &approving(&both, &[]));
    assert_eq!(world.count("tag=x"), 0);
}

#[test]
fn a_revert_ends_the_hold_on_a_rule_that_only_followed_from_the_edit() {
    let first = "{name: first, rollout: {maxNodes: 100%}, labels: {present: {tier: a}}}";
    let second = "{name: second, match: {selector: tier=a}, labels: {present: {tag: x}}}";
    let mut world = fleet(&[first, second]);
    edit(
        &mut world,
        &v2(&[&first.replace("tier: a", "tier: b"), second]),
    );
    assert!(world.holds().contains(&"second too-many-nodes".into()));
    world.delete("web0");
    edit(&mut world, &v2(&[first, second]));
    assert_eq!((world.count("tag=x"), world.holds()), (19, vec![]));
}

#[test]
fn a_cron_job_between_its_runs_is_protected_until_it_is_suspended() {
    let mut world = fleet(&[]);
    let nightly = Owner::new("CronJob", "shop", "nightly");
    let template = Template::new(nightly.clone(), on_gpu());
    world.pods.templates.insert(nightly.clone(), template);
    edit(&mut world, &v2(&[GPU]));
    world.pass(600);
    assert_eq!(world.holds(), ["gpu stranded"]);

    world.pods.templates.get_mut(&nightly).unwrap().is_suspended = true;
    world.pass(11);
    assert_eq!((world.count(TAINT), world.holds()), (4, vec![]));
}

#[test]
fn a_hold_ends_when_its_workload_is_mended_or_deleted_and_not_when_a_node_comes() {
    for is_deleted in [false, true] {
        let mut world = fleet(&[]);
        world.run_pod("train", "gpu0", on_gpu());
        let by_name = GPU.replace("selector: pool=gpu", "names: ['gpu*']");
        edit(&mut world, &v2(&[&by_name]));
        world.join("another", "pool=gpu");
        world.pass(600);
        world.restart();
        world.pass(600);
        assert_eq!(world.holds(), ["gpu stranded"]);

        world.pods.delete_workload("train");
        if !is_deleted {
            world.run_pod(
                "train",
                "gpu0",
                on_gpu().tolerating("gpu", Effect::NoSchedule),
            );
        }
        world.pass(11);
        assert_eq!((world.count(TAINT), world.holds()), (4, vec![]));
    }
}

#[test]
fn a_stateful_set_whose_pod_is_terminating_is_still_protected() {
    let mut world = fleet(&[]);
    world.pods.run("StatefulSet", "db", "gpu0", on_gpu());
    world.pods.all.last_mut().unwrap().terminating = true;
    edit(&mut world, &v2(&[GPU]));
    assert_eq!(world.holds(), ["gpu stranded"]);
}

#[test]
fn a_hold_outlasts_its_pool_being_replaced_while_no_leader_ran() {
    let mut world = fleet(&[]);
    world.run_pod("train", "gpu0", on_gpu());
    edit(&mut world, &v2(&[GPU]));
    (0..4).for_each(|number| world.delete(&format!("gpu{number}")));
    world.restart();
    world.pass(600);
    world.join("next", &format!("pool=gpu {NOT_READY}"));
    world.update("next", &format!("-{NOT_READY}"));
    world.pass(600);
    assert_eq!(
        (world.count(TAINT), world.holds()),
        (0, vec!["gpu stranded".into()])
    );
}

#[test]
fn an_edit_to_a_pool_at_zero_is_judged_by_the_pods_that_wait_for_it() {
    let spot = GPU.replace("gpu", "spot");
    let waiting = Placement::default().selecting("pool", "spot");
    let mut world = fleet(&[]);
    world.run_pod("batch", "", waiting.clone());
    edit(&mut world, &v2(&[&spot]));
    assert_eq!(world.holds(), ["spot stranded"]);
    world.join("spot0", "pool=spot");
    world.pass(60);
    assert_eq!(
        (world.count("spot:NoSchedule"), world.pods.ready("batch")),
        (0, 1)
    );

    let mut world = fleet(&[]);
    world.run_pod("batch", "", waiting.tolerating("spot", Effect::NoSchedule));
    edit(&mut world, &v2(&[&spot]));
    assert_eq!(world.holds(), NONE);
}

#[test]
fn a_node_that_joins_before_an_edit_is_judged_gets_it_only_if_it_is_let_through() {
    for (is_harmful, tainted) in [(true, 0), (false, 5)] {
        let mut world = fleet(&[]);
        if is_harmful {
            world.run_pod("train", "gpu0", on_gpu());
        }
        world.store_policy(&v2(&[GPU]));
        world.join("new", &format!("pool=gpu {NOT_READY}"));
        assert_eq!(world.count(TAINT), 0);
        world.pass(1);
        assert_eq!(world.count(TAINT), tainted);
    }
}

#[test]
fn a_joining_node_is_no_place_to_go_if_the_edit_would_close_it_too() {
    let gate = "{name: gate, match: {selector: pool=new}, gate: {taint: 'starting:NoSchedule', until: [{condition: Ready=True}]}}";
    let everywhere = "{name: gpu, rollout: {maxNodes: 30}, taints: {present: ['gpu:NoSchedule']}}";
    let mut world = fleet(&[gate]);
    world.join("new", "pool=new");
    world.pass(1);
    // Its gate is about to lift when the edit is judged.
    world.store_policy(&v2(&[gate, everywhere]));
    world.report_ready("new");
    world.pass(1);
    assert_eq!(world.holds(), ["gpu closed", "gpu stranded"]);
    assert_eq!(
        (world.count(TAINT), world.count("starting:NoSchedule")),
        (0, 0)
    );
}

#[test]
fn a_pool_whose_first_node_is_joining_is_judged_like_one_at_zero() {
    let mut world = fleet(&[]);
    world.join("spot0", &format!("pool=spot {NOT_READY}"));
    world.run_pod("batch", "", Placement::default().selecting("pool", "spot"));
    edit(&mut world, &v2(&[&GPU.replace("gpu", "spot")]));
    assert_eq!(world.holds(), ["spot stranded"]);
    assert_eq!(world.count("spot:NoSchedule"), 0);
}

/// 4 of 20 nodes are in a drain that cannot go on.
fn in_mid_drain(rules: &[&str]) -> World {
    let mut world = fleet(rules);
    (world.pods.are_stuck, world.pods.is_forbidden) = (true, true);
    edit(&mut world, &v2(&[rules, &[DRAIN]].concat()));
    assert_eq!((world.count("out:NoSchedule"), world.holds()), (4, vec![]));
    world
}

fn finish(world: &mut World) {
    (world.pods.are_stuck, world.pods.is_forbidden) = (false, false);
    world.pass(120);
    assert_eq!((world.count("out:NoExecute"), world.holds()), (4, vec![]));
}

#[test]
fn a_drain_at_its_limit_and_a_quarantine_both_go_ahead() {
    let mut world = in_mid_drain(&[SICK]);
    world.set_condition("web9", "Sick", "True");
    world.pass(1);
    assert_eq!((world.count("sick:NoSchedule"), world.holds()), (1, vec![]));
    finish(&mut world);
}

#[test]
fn a_drain_goes_on_when_the_cluster_shrinks_even_under_a_new_leader() {
    let mut world =
        in_mid_drain(&["{name: tier, match: {selector: a}, labels: {present: {tier: a}}}"]);
    (11..16).for_each(|number| world.delete(&format!("web{number}")));
    world.update("web8", "a");
    world.pass(1);
    world.restart();
    finish(&mut world);
}

#[test]
fn empty_nodes_do_not_count_towards_the_limit() {
    let mut world =
        fleet(&["{name: spot, match: {selector: spot}, taints: {present: ['spot:NoExecute']}}"]);
    world.join_many("new", 6, "");
    world.pass(10);
    (0..6).for_each(|number| world.update(&format!("new{number}"), "spot"));
    world.pass(2);
    assert_eq!((world.count("spot:NoExecute"), world.holds()), (6, vec![]));
}

#[test]
fn a_quarantine_waits_for_no_workload_and_no_list_of_pods() {
    let mut world = fleet(&[SICK]);
    world.update("web0", "only=me");
    (world.pods).run(
        "Job",
        "once",
        "web0",
        Placement::default().selecting("only", "me"),
    );
    world.can_list = false;
    world.set_condition("web0", "Sick", "True");
    world.settle();
    assert_eq!((world.count("sick:NoSchedule"), world.holds()), (1, vec![]));
}

#[test]
fn a_slow_rollout_and_a_fast_one_take_turns() {
    let rule = |name: &str, interval: &str| {
        format!(
            "{{name: {name}, match: {{names: ['{name}*']}}, rollout: {{evictionInterval: {interval}}}, taints: {{present: ['{name}:NoExecute']}}}}"
        )
    };
    let mut world = fleet(&[]);
    world.pods.delete_workload("shop");
    world.join("open", "");
    edit(
        &mut world,
        &with_rollout(
            &v2(&[&rule("gpu", "45s"), &rule("web", "10s")]),
            "evict: taint",
        ),
    );
    world.pass(120);
    assert_eq!(
        [world.count("gpu:NoExecute"), world.count("web:NoExecute")],
        [3, 10]
    );
}

#[test]
fn swapping_the_taint_of_a_cluster_that_is_all_dedicated_closes_and_strands_nothing() {
    let all = |taint| {
        let rule = format!("{{name: all, taints: {{present: ['{taint}:NoSchedule']}}}}");
        with_rollout(&v2(&[&rule]), "maxNodes: 100%")
    };
    let mut world = World::new(&all("old"));
    world.join_many("n", 3, "");
    world.run_pod("nowhere", "", Placement::default());
    world.settle();
    edit(&mut world, &all("new"));
    assert_eq!((world.count("new:NoSchedule"), world.holds()), (3, vec![]));
}
