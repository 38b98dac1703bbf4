//! What the commands say of a window before it opens or ends.

use nodestamp_tests::{Installation, fixtures};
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

#[test]
fn plan_shows_the_end_of_a_window_unless_that_only_reopens_nodes() {
    let site = serverless();
    let admin = site.admin();
    add_nodes(admin, 5);
    let plan = |rule: &str, flags: &str| {
        let policy = file(policy(&[rule]));
        run(admin, &format!("policy plan -f {policy} {flags}"))
    };
    let standing = policy(&["{name: ssd, labels: {present: {disk: ssd}}}"]);
    site.store_policy(&standing).succeeds();
    run(admin, "policy sync --yes").succeeds();
    let namespace = admin.new_namespace("agents");
    let set = fixtures::daemon_set("trim", &[("disk", "ssd")]);
    add_daemon_set(admin, &namespace, &set, "n00");

    let ending =
        "{name: ssd, active: {until: 2040-01-05T06:00:00Z}, labels: {present: {disk: ssd}}}";
    plan(ending, "--exit-code")
        .succeeds()
        .stdout_has("0 of 5 nodes would change")
        .stdout_has("at 2040-01-05T06:00:00Z rule ssd ends\n  - label disk=ssd (5 nodes)")
        .stdout_has(&format!("  ! deselected: daemonset {namespace}/trim"));
    let document = plan(ending, "--fail-on deselected -o json").exits(1).json();
    let end = &document["windows"][0];
    assert_eq!(end["event"], "end");
    assert_eq!(end["consequences"][0]["id"], "deselected");
    plan(ending, "-o markdown")
        .succeeds()
        .stdout_has("no change; the end of a window has consequences");

    let maintenance = "{name: ssd, labels: {present: {disk: ssd}}},
  {name: work, active: {from: 2040-01-05T02:00:00Z, until: 2040-01-05T06:00:00Z}, taints: {present: ['work:NoSchedule']}}";
    let document = plan(maintenance, "--fail-on any -o json").succeeds().json();
    assert_eq!(document["windows"].as_array().unwrap().len(), 1);
    assert_eq!(document["windows"][0]["event"], "start");
}

#[test]
fn plan_prints_the_hold_that_awaits_an_end_given_to_a_standing_label() {
    let ssd = |more| {
        format!("version: 2\nnodes: [{{name: ssd, labels: {{present: {{disk: ssd}}}}{more}}}]")
    };
    let site = Installation::with_policy(&ssd(""));
    let admin = site.admin();
    add_nodes(admin, 5);
    settled(admin);
    let ending = file(ssd(", active: {until: 2040-01-05T06:00:00Z}"));
    run(admin, &format!("policy plan -f {ending} --fail-on held"))
        .exits(1)
        .stdout_has("at 2040-01-05T06:00:00Z rule ssd ends")
        .stdout_has("held then: rule ssd, too-many-nodes: id ");
}
