//! Kubelets that register, label their node and pass its gate, and nodes that leave.

use std::collections::VecDeque;

use fastrand::Rng;
use nodestamp_tests::{Response, eventually, fixtures, paths};
use serde_json::json;

use crate::checks::promise;
use crate::history::marks;
use crate::ledger::Answer;
use crate::policies::{GATE_CONDITION, POOL};
use crate::scenario::Scenario;

/// Beyond this many, the oldest leaves, so that the fleet does not grow in a soak.
const MOST_JOINED: usize = 10;

pub fn keep_joining(scenario: &Scenario, mut rng: Rng) {
    let mut joined = VecDeque::new();
    for number in (0..).take_while(|_| scenario.goes_on()) {
        let name = format!("joiner-{number:04}");
        if join(scenario, &name, &mut rng) {
            scenario.ledger.count("nodes joined");
            joined.push_back(name);
        }
        if joined.len() > MOST_JOINED
            && let Some(oldest) = joined.pop_front()
        {
            let path = paths::node(&oldest);
            scenario.until(|| matches!(scenario.site.admin().delete(&path).code, 200 | 404));
        }
    }
}

fn join(scenario: &Scenario, name: &str, rng: &mut Rng) -> bool {
    let (api, ledger) = (scenario.site.cluster().kubelet(name), &scenario.ledger);
    let node = fixtures::node(name, &[(POOL, "joining")]);
    if !insist(scenario, name, || api.create(paths::NODES, &node)) {
        return false;
    }
    for mark in marks(&node) {
        ledger.added(name, &mark, Answer::Acknowledged);
    }
    scenario.pause(rng, 0..500);

    let path = [paths::node(name), paths::node_status(name)][rng.usize(..2)].clone();
    let label = json!({"metadata": {"labels": {"example.com/booted": "yes"}}});
    if insist(scenario, name, || api.merge_patch(&path, &label)) {
        ledger.added(name, "label example.com/booted=yes", Answer::Acknowledged);
    }
    scenario.pause(rng, 0..1000);

    let ready = json!({"status": {"conditions": [fixtures::condition(GATE_CONDITION, "True")]}});
    let report = || api.strategic_patch(&paths::node_status(name), &ready);
    if insist(scenario, name, report) {
        let mark = format!("condition {GATE_CONDITION}");
        ledger.added(name, &mark, Answer::Acknowledged);
    }
    true
}

/// Sends until the write is stored, or refused. Only a restarting API server has an excuse.
fn insist(scenario: &Scenario, name: &str, send: impl Fn() -> Response) -> bool {
    let mut stored = false;
    eventually("the API server answers a kubelet", || {
        let before = scenario.api_server_run();
        let response = send();
        let restarting = before.is_none() || before != scenario.api_server_run();
        stored = response.is_ok() || response.body["reason"] == "AlreadyExists";
        let excused = response.code == 0 || (restarting && !response.text.contains("nodestamp"));
        if !stored && !excused {
            let evidence = format!("{name}: {}", response.text);
            scenario.ledger.broke(promise::NO_NODE_REFUSED, evidence);
        }
        stored || !excused
    });
    stored
}
