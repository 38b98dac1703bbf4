//! What the commands say of a window before it opens.

use serde_json::json;

use crate::stage::*;

const RULE: &str =
    "{name: work, active: {from: 2040-01-05T02:00:00Z}, labels: {absent: [serving]}}";

#[test]
fn plan_prints_the_ids_that_a_future_window_needs_and_simulate_can_look_ahead() {
    let nodes = (0..8).map(|number| node(&format!("n{number}"), &[("serving", "yes")], &[]));
    let objects = file(json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(nodes)}));
    let plan = |policy: &str, flags: &str| {
        offline(&format!(
            "policy plan -f {} --objects {objects} {flags}",
            file(policy)
        ))
    };
    let unapproved = policy(&[RULE]);
    let document = plan(&unapproved, "--exit-code -o json").succeeds().json();
    assert_eq!(document["holds"], json!([]));
    let id = document["windows"][0]["holds"][0]["id"].as_str().unwrap();
    plan(&unapproved, "--fail-on held")
        .exits(1)
        .stdout_has("rule work matches 8 nodes")
        .stdout_has("at 2040-01-05T02:00:00Z the window of rule work opens\n  - label serving=yes (8 nodes)")
        .stdout_has(&format!("held then: rule work, too-many-nodes: id {id}"));
    let approved = format!("{unapproved}rollout: {{approved: ['{id}']}}\n");
    plan(&approved, "--fail-on held").succeeds();

    let (policy, object) = (
        file(unapproved),
        file(node("n", &[("serving", "yes")], &[])),
    );
    let changes = |flags: &str| {
        let line = format!("policy simulate -f {policy} --object {object} {flags}");
        offline(&line).succeeds().stdout.contains("with changes")
    };
    assert!(!changes("") && changes("--at 2040-01-05T03:00:00+01:00"));
}
