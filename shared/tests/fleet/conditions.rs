//! Rules and gates on a node's conditions, as time passes.

use crate::world::*;

const SICK: &str = "sick:NoSchedule";
const QUARANTINE: &str = "{name: sick, match: {conditions: [{type: Deadlock, for: 5m}]},
    taints: {present: ['sick:NoSchedule']}, labels: {present: {sick: 'true'}}, rollout: {maxNodes: 3}}";
const NONE: [&str; 0] = [];

fn fleet(rule: &str) -> World {
    let mut world = World::new(&format!("{{version: 2, nodes: [{rule}]}}"));
    world.join_many("n", 50, "pool=web");
    world.pass(3600);
    world.sent.clear();
    world
}

fn spread(world: &mut World, nodes: std::ops::Range<usize>, status: &str) {
    nodes.for_each(|number| world.set_condition(&format!("n{number}"), "Deadlock", status));
}

#[test]
fn a_condition_closes_a_node_only_once_it_has_lasted() {
    let mut world = fleet(QUARANTINE);
    for status in ["True", "False"].repeat(10) {
        world.set_condition("n0", "Deadlock", status);
        world.pass(299);
    }
    world.set_condition("n0", "Deadlock", "True");
    world.pass(200);
    world.restart();
    world.pass(99);
    assert_eq!(world.sent, NONE);
    world.pass(1);
    assert_eq!(world.count(SICK), 1);
}

#[test]
fn a_condition_that_spreads_slowly_stops_at_max_nodes_and_recovery_is_never_held() {
    let mut world = fleet(QUARANTINE);
    for number in 0..10 {
        spread(&mut world, number..number + 1, "True");
        world.pass(3600);
        world.restart();
    }
    assert_eq!(world.count(SICK), 3);
    assert_eq!(world.holds(), ["sick too-many-nodes"]);

    spread(&mut world, 0..3, "False");
    world.pass(1);
    assert_eq!((world.count(SICK), world.count("sick=true")), (0, 0));
    assert_eq!(world.holds(), ["sick too-many-nodes"]);
    spread(&mut world, 3..10, "False");
    world.pass(1);
    assert_eq!(world.holds(), NONE);
}

#[test]
fn after_an_approved_rollout_one_sick_node_is_closed_and_reopened_at_once() {
    let mut world = fleet(QUARANTINE);
    spread(&mut world, 0..40, "True");
    world.pass(300);
    world.approve("sick");
    world.pass(1);
    assert_eq!(world.count(SICK), 40);
    spread(&mut world, 0..40, "False");
    world.pass(0);
    assert_eq!(world.count(SICK), 0);

    for _ in 0..8 {
        spread(&mut world, 45..46, "True");
        world.pass(300);
        assert_eq!(world.count(SICK), 1);
        spread(&mut world, 45..46, "False");
        world.pass(0);
        assert_eq!(world.count(SICK), 0);
    }
    assert_eq!(world.holds(), NONE);
}

#[test]
fn a_hold_does_not_end_while_it_is_unknown_whether_its_rule_matches() {
    let mut world = fleet(QUARANTINE);
    spread(&mut world, 0..10, "True");
    world.pass(300);
    spread(&mut world, 0..10, "False");
    spread(&mut world, 0..1, "True");
    world.pass(200);
    assert_eq!(world.holds(), ["sick too-many-nodes"]);
    spread(&mut world, 0..1, "False");
    world.pass(1);
    assert_eq!(world.holds(), NONE);
}

#[test]
fn a_condition_that_an_edit_adds_does_not_open_a_pool_unheld() {
    let rule =
        |matches| format!("{{name: web, match: {{{matches}}}, taints: {{present: ['{SICK}']}}}}");
    let mut world = fleet(&rule("selector: pool=web"));
    let edited = rule("selector: pool=web, conditions: [{type: Redy}]");
    world.store_policy(&format!("{{version: 2, nodes: [{edited}]}}"));
    world.pass(60);
    assert_eq!(world.count(SICK), 50);
    assert!(world.holds().contains(&"web opened".to_owned()));
}

#[test]
fn a_gate_lifts_once_a_condition_has_been_absent_for_long_enough() {
    let mut world = fleet(
        "{name: g, gate: {taint: 'g:NoSchedule', until: [{condition: Broken!=True, for: 2m}]}}",
    );
    assert_eq!(world.count("g:NoSchedule"), 0);
    world.join("quiet", "");
    world.join("broken", "");
    world.set_condition("broken", "Broken", "True");
    world.pass(119);
    assert_eq!(world.count("g:NoSchedule"), 2);
    let report = world.fleet.report().status;
    assert_eq!(report.gates[0].waits_for, ["condition Broken!=True for 2m"]);
    world.pass(1);
    assert_eq!(world.count("g:NoSchedule"), 1);

    world.set_condition("broken", "Broken", "False");
    world.pass(119);
    assert_eq!(world.count("g:NoSchedule"), 1);
    world.pass(1);
    assert_eq!(world.count("g:NoSchedule"), 0);
}

#[test]
fn expiries_fall_due_by_the_clock_and_are_never_held() {
    let mut world = fleet("");
    for (number, name) in world.names().iter().enumerate() {
        world.taint_for(name, "work:NoSchedule", 3600 * (1 + number as u64 % 2));
    }
    world.pass(3599);
    assert_eq!(world.sent, NONE);
    world.pass(1);
    assert_eq!(world.count("work:NoSchedule"), 25);

    // No server runs when the others fall due, and the next one starts paused.
    world.now += std::time::Duration::from_secs(7200);
    world.set_paused(true);
    world.restart();
    world.pass(0);
    assert_eq!(
        (world.count("work:NoSchedule"), world.holds().len()),
        (0, 0)
    );
}
