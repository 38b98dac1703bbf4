//! A canary value is in nothing that nodestamp produces.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodestamp_tests::{Installation, NAMESPACE, Options, Setup, eventually_some, fixtures, paths};
use serde_json::{Value, json};

use crate::support::*;

const CANARY: &str = "canary-7f3a9c1e5b2d8046-canary";
const POLICY: &str = "version: 1
secrets:
  - name: all
    labels: {present: {tier: prod}}
    annotations: {present: {owner: ops}, absent: [debug]}
    redactLastApplied: true
    trailingNewline: warn
    invalidTls: deny
    protect: {data: true, delete: true}
";

/// As it is, and in base64 at each of the three offsets that it can have in a longer text.
fn holds_canary(text: &str) -> bool {
    let encoded = |skip: usize| BASE64_STANDARD.encode(&CANARY[skip..skip + 24]);
    text.contains(CANARY) || (0..3).any(|skip| text.contains(&encoded(skip)))
}

#[test]
fn a_value_is_in_no_patch_annotation_warning_denial_event_log_or_metric() {
    let site = Installation::start(Setup {
        cluster: Options {
            audit: true,
            ..Options::default()
        },
        ..Setup::policy(POLICY).with_args(&["--log-level=trace"])
    });
    let (admin, secrets) = (site.admin(), paths::secrets("default"));
    let line = format!("{CANARY}\n");
    let mut produced = Vec::new();

    for (name, paused) in [("enforced", false), ("audited", true)] {
        site.set_paused(paused);
        let path = paths::secret("default", name);
        let mut manifest = fixtures::secret(name, &[("encoded", &line)]);
        manifest["stringData"] = json!({"plain": CANARY});
        let applied = kubectl_apply(admin, &manifest, &[])
            .succeeds()
            .stderr_has("ends in a newline");
        produced.push(("kubectl's warnings", applied.stderr));
        let metadata = admin.get(&path).succeeds()["metadata"].to_string();
        assert_eq!(holds_canary(&metadata), paused, "the stored metadata");

        let mut tls = fixtures::secret("tls", &[("tls.crt", CANARY), ("tls.key", CANARY)]);
        tls["type"] = "kubernetes.io/tls".into();
        let annotate = json!({"metadata": {"annotations": {"debug": CANARY, "owner": CANARY}}});
        for answer in [
            admin.merge_patch(&path, &annotate),
            admin.merge_patch(&path, &json!({"stringData": {"plain": line}})),
            admin.create(&secrets, &tls),
            admin.delete(&path),
        ] {
            let denial = if answer.is_ok() { "" } else { &answer.text };
            let said = answer.warnings.concat() + denial;
            assert_has(&said, "all");
            produced.push(("an answer", said));
        }
    }

    // The log has the requests, values and all. Our part of it is in the annotations and the status.
    let audit_log = eventually_some("the last request is in the audit log", || {
        Some(site.cluster().audit_log()).filter(|log| log.contains("would deny this: the Secret"))
    });
    assert!(holds_canary(&audit_log));
    let entries = audit_log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let ours: String = entries
        .map(|entry| format!("{}{}\n", entry["annotations"], entry["responseStatus"]))
        .collect();
    for part in [
        "patch.webhook.admission.k8s.io",
        "last-applied-configuration",
        "secrets.nodestamp.io/audit",
    ] {
        assert!(ours.contains(part), "{part} is not in the audit log");
    }
    let has_both = |line: &str| {
        line.contains(r#"/audit":"audit: rule \"all\" would add label tier=prod"#)
            && line.contains(r#"/audit-validate":"audit: rule \"all\" would deny this"#)
    };
    assert!(
        ours.lines().any(has_both),
        "no write has the findings of both webhooks"
    );
    settle(&site);
    let replica = site.replica(0);
    assert_has(&replica.log(), "reviewed");
    produced.extend([
        ("the audit log", ours),
        ("the server's log", replica.log()),
        ("the API server's log", site.cluster().api_server_log()),
        ("the metrics", replica.metrics()),
        (
            "the Events",
            admin.get("/api/v1/events").succeeds().to_string(),
        ),
        (
            "the status",
            admin
                .get(&paths::configmaps(NAMESPACE))
                .succeeds()
                .to_string(),
        ),
    ]);
    for (place, text) in produced {
        assert!(!holds_canary(&text), "the value is in {place}: {text}");
    }
}
