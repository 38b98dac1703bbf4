use nodestamp_tests::{Installation, NAMESPACE, Setup, paths};
use serde_json::{Value, json};

use crate::stage::*;

const GUARD: &str = "readiness.k8s.io/nodestamp:NoSchedule";

#[test]
fn nodes_at_the_join_guard_are_named_until_sync_opens_them() {
    let site = serverless();
    let admin = site.admin();
    site.store_policy(&dedicated()).succeeds();
    add_node(admin, "guarded", &[], &[GUARD]);
    add_node(admin, "open", &[], &[]);
    trouble(admin, &["unreachable", "no-leader", "join-guard"])
        .stdout_has("1 node at the join guard\n  node/guarded\n");

    run(admin, "policy sync --yes").succeeds();
    assert_eq!(admin.taints("guarded"), [DEDICATED]);
    trouble(admin, &["unreachable", "no-leader"]);
}

#[test]
fn a_gate_that_the_pods_do_not_tolerate_is_a_warning_and_no_problem() {
    let gate =
        format!("{{name: agent, gate: {{taint: '{GATE}', until: [{{condition: Up=True}}]}}}}");
    let site = Installation::start(Setup::policy(&policy(&[&gate])));
    let admin = site.admin();
    let tolerate = |tolerations: Value| {
        let spec = json!({"replicas": 2, "template": {"spec": {"tolerations": tolerations}}});
        let deployment = paths::deployment(NAMESPACE, "nodestamp");
        admin
            .merge_patch(&deployment, &json!({"spec": spec}))
            .succeeds();
    };
    tolerate(json!([{"key": "other", "operator": "Exists"}]));
    settled(admin)
        .stdout_has("warning: the server's pods do not tolerate a gate")
        .stdout_has(GATE)
        .stdout_has("nodestamp is healthy");
    let warnings = || run(admin, "status -o json").succeeds().json()["warnings"].take();
    assert_eq!(warnings()[0]["id"], "untolerated-gate");

    tolerate(json!([{"key": "readiness.k8s.io/agent", "operator": "Exists"}]));
    assert_eq!(warnings(), json!([]));
}
