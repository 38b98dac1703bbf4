//! The gates that would stop the next node to join, where none waits yet.

use jiff::Timestamp;
use nodestamp_shared::fleet::gate_check::{GateCheck, GateProblem};
use nodestamp_shared::fleet::status::Status;
use nodestamp_shared::fleet::{DaemonSetNews, DaemonSets};
use nodestamp_shared::policy::Policy;
use nodestamp_shared::workloads::Placement;

use super::problem::Problem;
use crate::cluster::{Cluster, Kind, Target};

/// It reads no node, and says nothing of a DaemonSet that it cannot read.
pub async fn warning(
    cluster: &Cluster,
    policy: &Policy,
    server: Option<&Status>,
) -> Option<Problem> {
    let mut known = DaemonSets::default();
    for name in policy.daemon_sets() {
        let target = Target::new(Kind::of("DaemonSet"), &name.namespace, &name.name);
        if let Ok(set) = cluster.get(&target).await {
            let placement = set.map(|set| Placement::of(&set["spec"]["template"]["spec"]));
            known.learn(name.clone(), DaemonSetNews::Placement(placement));
        }
    }
    let is_stuck_gate = |problem: &GateProblem| {
        let mut gates = server.iter().flat_map(|server| &server.gates);
        gates.any(|gate| gate.rule == problem.rule && gate.problems.contains(&problem.message))
    };
    let mut problems = GateCheck::new(policy, &known, Timestamp::now()).finish();
    problems.retain(|problem| !is_stuck_gate(problem));
    let warning = Problem::new(
        "unliftable-gate",
        "a node that joins would be stuck at a gate",
        "install the DaemonSet with a toleration of the gate's taint, or correct the rule's `until`",
    );
    (!problems.is_empty()).then(|| warning.with(problems.iter().map(ToString::to_string)))
}
