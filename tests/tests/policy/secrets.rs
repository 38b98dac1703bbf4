use base64::prelude::{BASE64_STANDARD, Engine};
use nodestamp_tests::{Installation, Output, Run, Setup, fixtures, paths};
use serde_json::json;

use crate::stage::*;

const CANARY: &str = "canary-4f9c1e77b2";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const POLICY: &str = "version: 1
secrets:
  - name: hygiene
    redactLastApplied: true
    trailingNewline: deny
    labels: {present: {tier: production}}
    annotations: {absent: [debug]}
";

/// It has the value in `data`, in `stringData` and in an annotation.
fn manifest(namespace: &str) -> String {
    let mut secret = fixtures::secret("db", &[("password", &format!("{CANARY}\n"))]);
    secret["stringData"] = json!({"token": CANARY});
    secret["metadata"]["namespace"] = namespace.into();
    secret["metadata"]["annotations"] = json!({"debug": CANARY});
    secret.to_string()
}

#[track_caller]
fn clean(output: Output) -> Output {
    let printed = format!("{output:?}");
    // Whole groups of three bytes, so that what follows the value makes no difference.
    let encoded = (0..3).map(|skip| BASE64_STANDARD.encode(&CANARY[skip..skip + 12]));
    for form in encoded.chain([CANARY.to_owned()]) {
        assert!(!printed.contains(&form), "{printed}");
    }
    output
}

#[test]
fn plan_lists_and_sync_mends_existing_secrets_and_neither_shows_a_value() {
    let site = Installation::start(Setup {
        replicas: 0,
        values: json!({"secrets": {"excludeNamespaces": ["kube-system", "vault"]}}),
        ..Setup::policy(POLICY)
    });
    let admin = site.admin();
    for namespace in ["shop", "kube-system", "vault"] {
        admin.ensure_namespace(namespace);
        let apply = Run::kubectl().identity(admin).args(["apply", "-f", "-"]);
        apply.stdin(manifest(namespace)).output().succeeds();
    }
    let stored = |namespace| admin.get(&paths::secret(namespace, "db")).succeeds();
    let before = ["shop", "kube-system", "vault"].map(stored);
    assert!(
        before[0]["metadata"]["annotations"][LAST_APPLIED]
            .to_string()
            .contains(CANARY)
    );

    clean(run(admin, "policy plan"))
        .succeeds()
        .stdout_has(
            "secret/db -n shop\n  + label tier=production (rule hygiene)\n  - annotation debug",
        )
        .stdout_has(&format!("~ annotation {LAST_APPLIED}"))
        .stdout_has("! the value of \"password\" is one line that ends in a newline")
        .stdout_has("1 of 1 Secret would change");
    let saved = file(
        admin
            .kubectl(&["get", "secrets", "-n", "shop", "-o", "yaml"])
            .succeeds()
            .stdout,
    );
    for flags in ["--full", "-o json", "-o yaml"] {
        let live = clean(run(admin, &format!("policy plan -v {flags}"))).succeeds();
        let line = format!("policy plan -f {} --objects {saved} {flags}", file(POLICY));
        assert_eq!(clean(offline(&line)).succeeds().stdout, live.stdout);
    }
    for format in ["text", "json", "yaml", "patch", "name"] {
        for mode in ["client", "server"] {
            clean(run(
                admin,
                &format!("policy sync -v --dry-run={mode} -o {format} --exit-code"),
            ))
            .exits(3);
        }
    }
    assert_eq!(stored("shop"), before[0]);

    clean(run(admin, "policy sync -v -o json")).succeeds();
    let after = stored("shop");
    assert_eq!(after["data"], before[0]["data"]);
    assert_eq!(after["metadata"]["labels"], json!({"tier": "production"}));
    let annotations = &after["metadata"]["annotations"];
    let copy: serde_json::Value = annotations[LAST_APPLIED].as_str().unwrap().parse().unwrap();
    assert_eq!(
        json!([copy["data"], copy["stringData"], annotations["debug"]]),
        json!([{"password": ""}, {"token": ""}, null])
    );
    assert_eq!(["kube-system", "vault"].map(stored), before[1..]);
    clean(run(admin, "policy plan --exit-code"))
        .succeeds()
        .stdout_has("ends in a newline");
}

#[test]
fn simulate_shows_no_value_whether_it_allows_or_denies() {
    let mut secret: serde_json::Value = manifest("shop").parse().unwrap();
    secret["metadata"]["annotations"][LAST_APPLIED] = manifest("shop").into();
    let object = file(secret);
    let lenient = POLICY.replace("deny", "warn");
    let audit = format!("{POLICY}mode: audit");
    for (policy, code) in [(POLICY, 1), (&lenient, 0), (&audit, 0)] {
        for format in ["text", "json", "yaml", "patch", "name"] {
            let line = format!(
                "policy simulate -f {} --object {object} -o {format}",
                file(policy)
            );
            let output = clean(offline(&line)).exits(code);
            assert!(
                format!("{output:?}").contains("ends in a newline"),
                "{output:?}"
            );
        }
    }
}
