//! Audit mode and a pause: report everything, change and deny nothing.

use nodestamp_tests::{Installation, Kubelet, eventually_eq, fixtures, paths};
use serde_json::{Value, json};

use crate::support::*;

const TAINT: &str = "a:NoSchedule";
const RULES: &str = "
nodes:
  - {name: stamp, taints: {present: ['a:NoSchedule']}}
  - {name: guard, protect: {labels: [zone], allow: {groups: [ops]}}}
secrets:
  - name: vault
    labels: {present: {tier: prod}}
    trailingNewline: deny
    protect: {data: true, delete: true, allow: {groups: [ops]}}
";
const DOOMED: &str = "{name: doomed, labels: {present: {doomed: x}}}";

/// Starts with a node that has a label from a rule which is not among [`RULES`].
fn with_an_old_node() -> Installation {
    let site = Installation::with_policy(&format!("{{version: 1, nodes: [{DOOMED}]}}"));
    add_nodes(&site, &["old"], &[]);
    site
}

#[track_caller]
fn assert_only_reports(site: &Installation) {
    let admin = site.admin();
    let created = admin.create(paths::NODES, &fixtures::node("new", &[]));
    assert_eq!(
        created.warnings,
        [r#"nodestamp: audit: rule "stamp" would add taint a:NoSchedule"#]
    );
    let node = created.succeeds();
    assert_eq!(
        (fixtures::taints(&node).len(), record(&node)),
        (0, Value::Null)
    );
    let moved = relabel(admin, &paths::node("new"), json!({"zone": "b"}));
    assert_has(
        &moved.warnings.concat(),
        r#"audit: rule "guard" would deny this: label zone is protected"#,
    );
    assert_eq!(label(&moved.succeeds(), "zone"), Some("b"));

    let path = paths::secret("default", "db");
    let created = admin.create(
        &paths::secrets("default"),
        &fixtures::secret("db", &[("k", "v\n")]),
    );
    let warnings = created.warnings.concat();
    assert_has(
        &warnings,
        r#"audit: rule "vault" would add label tier=prod"#,
    );
    assert_has(&warnings, r#"would deny this: the value of "k""#);
    assert_eq!(label(&created.succeeds(), "tier"), None);
    for answer in [
        admin.merge_patch(&path, &json!({"stringData": {"k": "w"}})),
        admin.delete(&path),
    ] {
        assert_has(
            &answer.warnings.concat(),
            "is protected, and only group ops may",
        );
        answer.succeeds();
    }

    assert!(!settle(site).enforcing);
    assert_eq!(tainted(site, TAINT), NOTHING);
    assert_eq!(admin.label("old", "doomed").as_deref(), Some("x"));
    for rule in ["stamp", "guard", "vault"] {
        assert!(site.metric("nodestamp_audit_findings_total", &[("rule", rule)]) > 0.0);
    }
}

#[track_caller]
fn assert_enforces(site: &Installation) {
    eventually_eq(|| tainted(site, TAINT), ["new", "old"]);
    assert_eq!(site.admin().label("old", "doomed"), None);
    let moved = relabel(site.admin(), &paths::node("new"), json!({"zone": "c"}));
    assert_has(&moved.refused(403), r#"rule "guard""#);
}

#[test]
fn a_policy_in_audit_only_reports() {
    let site = with_an_old_node();
    site.set_policy(&format!("version: 1\nmode: audit{RULES}"));
    assert_only_reports(&site);
    site.set_policy(&format!("version: 1{RULES}"));
    assert_enforces(&site);
}

#[test]
fn a_paused_policy_only_reports_also_after_a_restart() {
    let site = with_an_old_node();
    site.set_paused(true);
    site.set_policy(&format!("version: 1{RULES}"));
    while_down(&site, || ());
    assert_only_reports(&site);
    site.set_paused(false);
    assert_enforces(&site);
}

#[test]
fn a_rule_in_audit_keeps_what_it_added_while_the_others_enforce() {
    let site = with_an_old_node();
    site.set_policy(
        "version: 1
nodes:
  - {name: doomed, mode: audit, match: {names: [new]}, labels: {present: {doomed: x}}}
  - {name: stamp, taints: {present: ['a:NoSchedule']}}
",
    );
    assert_eq!(Kubelet::join(site.cluster(), "new", &[]).born_with, [TAINT]);
    settle(&site);
    assert_eq!(tainted(&site, TAINT), ["new", "old"]);
    let doomed = |node| site.admin().label(node, "doomed");
    assert_eq!((doomed("old"), doomed("new")), (Some("x".to_owned()), None));
}
