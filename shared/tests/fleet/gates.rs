//! Gates that time alone opens.

use crate::world::*;

#[test]
fn an_inherited_pod_opens_the_gate_a_minute_after_the_kubelet_is_ready_with_no_further_news() {
    let mut world = World::new(
        "{version: 1, nodes: [{name: wait, gate: {taint: 'g:NoSchedule', until: [{daemonSet: a/agent}]}}]}",
    );
    world.agents_ready_since = world.now;
    world.pass(10);
    world.join("n", "");
    world.pass(90);
    world.report_ready("n");
    world.pass(600);
    assert_eq!(world.sent, ["160 n - taint g:NoSchedule"]);
}
