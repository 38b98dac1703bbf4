//! What `plan` says of autoscalers and of agents, from saved objects.

use nodestamp_tests::fixtures;
use serde_json::{Value, json};

use crate::stage::*;

const TAINT: &str = "taints: {present: ['t:NoSchedule']}";
const GATE: &str = "gate: {taint: 't:NoSchedule', until: [{daemonSet: default/agent}]}";

fn plan(rules: &[&str], objects: &[Value]) -> String {
    let objects = file(json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    let line = format!("policy plan -f {} --objects {objects}", file(policy(rules)));
    offline(&line).succeeds().stdout
}

fn karpenters(taints: &[&str], record: Option<Value>) -> Value {
    let mut node = node(
        "n1",
        &[("karpenter.sh/nodepool", "a"), ("pool", "a")],
        taints,
    );
    if let Some(mut record) = record {
        record["version"] = 1.into();
        node["metadata"]["annotations"]["nodestamp.io/record"] = record.to_string().into();
    }
    node
}

#[test]
fn the_autoscaler_warning_is_not_given_for_a_taint_that_the_node_may_have_brought() {
    let recorded = || Some(json!({"taints": {"t:NoSchedule": {"value": "", "rule": "r"}}}));
    let passed = Some(json!({"passed": ["t:NoSchedule"]}));
    let has = &["t:NoSchedule"][..];
    for (rule, taints, record, warns) in [
        (TAINT.to_owned(), &[][..], None, true),
        (TAINT.to_owned(), has, recorded(), true),
        (TAINT.to_owned(), has, None, false),
        (format!("{TAINT}, adopt: true"), has, recorded(), false),
        (
            format!("{TAINT}, acknowledge: [autoscaler]"),
            &[],
            None,
            false,
        ),
        (GATE.to_owned(), &[], None, true),
        (GATE.to_owned(), has, None, false),
        (GATE.to_owned(), &[], passed, false),
    ] {
        let shown = plan(
            &[&format!("{{name: r, {rule}}}")],
            &[karpenters(taints, record)],
        );
        assert_eq!(
            shown.contains("to Karpenter too"),
            warns,
            "{rule} {taints:?}: {shown}"
        );
    }
}

#[test]
fn protecting_a_label_of_karpenters_nodes_warns_until_it_is_allowed() {
    let karpenter = "system:serviceaccount:kube-system:karpenter";
    for (user, warns) in [("someone", true), (karpenter, false)] {
        let rule =
            format!("{{name: r, protect: {{labels: [pool], allow: {{users: ['{user}']}}}}}}");
        let shown = plan(&[&rule], &[karpenters(&[], None)]);
        assert_eq!(shown.contains(karpenter), warns, "{shown}");
    }
}

#[test]
fn a_taint_that_the_plan_adds_and_the_agent_does_not_tolerate_is_reported() {
    let mut agent = fixtures::daemon_set("agent", &[]);
    agent["metadata"]["namespace"] = "default".into();
    agent["spec"]["template"]["spec"]["tolerations"] = json!([{"key": "t", "operator": "Exists"}]);
    let objects = [node("n1", &[], &["t:NoSchedule"]), agent];
    let gate = format!("{{name: wait, {GATE}}}");
    assert!(!plan(&[&gate], &objects).contains("cannot lift"));
    let shown = plan(
        &[
            &gate,
            "{name: gpu, taints: {present: ['dedicated:NoSchedule']}}",
        ],
        &objects,
    );
    assert!(
        shown.contains("default/agent does not tolerate dedicated:NoSchedule"),
        "{shown}"
    );
}
