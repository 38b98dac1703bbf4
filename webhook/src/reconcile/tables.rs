//! Which node is written when, on a paused clock.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use nodestamp_shared::{model::node::Node, policy::Policy};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{fleet::Fleet, write::Outcome};
use crate::telemetry::metrics::Metrics;

/// The writes of the first minute, as `SECONDS NODE CHANGES`. `lost` is a node that never answers.
fn writes(policy: &str, nodes: &[&str]) -> Vec<String> {
    let (start, metrics) = (Instant::now(), Metrics::new());
    let policy = Policy::load(&format!("{{version: 1, {policy}}}")).unwrap();
    let mut fleet = Fleet::new(Arc::new(policy), &metrics, start);
    let object = |name: &&str| {
        let metadata = json!({"name": name, "uid": name, "labels": {"old": "1"}});
        (name.to_string(), json!({"metadata": metadata, "spec": {}}))
    };
    let mut stored: BTreeMap<String, Value> = nodes.iter().map(object).collect();
    for node in stored.values() {
        fleet.observe(Node::deserialize(node).unwrap(), start);
    }
    fleet.end_list();

    let (mut now, mut log) = (start, Vec::new());
    while now < start + Duration::from_secs(60) {
        while let Some(job) = fleet.next_job(now) {
            let changes = job.plan.clone().without_bookkeeping().changes;
            let changes: Vec<_> = changes.iter().map(ToString::to_string).collect();
            let seconds = (now - start).as_secs();
            log.push(format!("{seconds} {} {}", job.node, changes.join(", ")));
            let node = stored.get_mut(&job.node).unwrap();
            let outcome = if job.node == "lost" {
                Outcome::Unknown("no answer".into())
            } else {
                nodestamp_shared::edits::user_patch::apply(node, &job.plan.patch).unwrap();
                Outcome::Stored(Node::deserialize(&*node).unwrap())
            };
            fleet.finished(&job, outcome, now);
        }
        let Some(wake) = fleet.next_wake() else { break };
        now = wake;
    }
    log
}

#[test]
fn each_kind_of_change_is_made_when_it_should_be() {
    let table: &[(&str, &[&str], &[&str])] = &[
        (
            "nodes: [{name: r, taints: {present: ['t:NoSchedule']}}]",
            &["a", "b"],
            &["0 a + taint t:NoSchedule", "0 b + taint t:NoSchedule"],
        ),
        (
            "nodes: [{name: r, labels: {absent: [old]}}]",
            &["a", "b"],
            &["0 a - label old=1", "0 b - label old=1"],
        ),
        (
            "nodes: [{name: r, labels: {absent: [old]}}]",
            &["a", "b", "c", "d"],
            &[],
        ),
        (
            "rollout: {maxNodes: 0}, nodes: [{name: r, labels: {absent: [old], present: {new: x}}}]",
            &["a"],
            &["0 a + label new=x"],
        ),
        (
            "nodes: [{name: r, taints: {present: ['t:NoExecute']}}]",
            &["a", "b"],
            &["10 a + taint t:NoExecute", "20 b + taint t:NoExecute"],
        ),
        (
            "nodes: [{name: r, taints: {present: ['t:NoExecute']}, labels: {absent: [old], present: {new: x}}}]",
            &["a"],
            &[
                "0 a + label new=x",
                "10 a + taint t:NoExecute, - label old=1",
            ],
        ),
        (
            "rollout: {evictionInterval: 18s}, nodes: [{name: r, taints: {present: ['t:NoExecute']}}]",
            &["lost", "z"],
            &[
                "18 lost + taint t:NoExecute",
                "36 z + taint t:NoExecute",
                "54 lost + taint t:NoExecute",
            ],
        ),
        (
            "mode: audit, nodes: [{name: r, labels: {absent: [old]}}]",
            &["a"],
            &[],
        ),
    ];
    for (policy, nodes, expected) in table {
        assert_eq!(writes(policy, nodes), *expected, "{policy}");
    }
}
