use base64::{Engine, prelude::BASE64_STANDARD};
use nodestamp_shared::policy::Policy;
use serde_json::{Value, json};

use crate::support::*;

fn policy(rules: &str) -> Policy {
    Policy::load(&format!("version: 1\nsecrets: [{rules}]")).unwrap()
}

fn secret(value: &str) -> Value {
    json!({"metadata": {"name": "db", "namespace": "prod-1"}, "type": "Opaque", "data": {"k": BASE64_STANDARD.encode(value)}})
}

#[test]
fn every_part_of_a_match_must_hold() {
    let policy = policy(
        "{name: r, match: {namespaces: [prod-*], names: [d*], types: [Opaque], selector: '!skip'}, labels: {present: {a: b}}}",
    );
    let matches = |change: Value| {
        let mut secret = secret("");
        json_patch::merge(&mut secret, &change);
        !mutate(&policy, &review("Secret", ADMIN, &Value::Null, &secret))
            .plan
            .is_empty()
    };
    assert!(
        matches(json!({})) && matches(json!({"metadata": {"name": null, "generateName": "db-"}}))
    );
    for metadata in [
        json!({"namespace": "dev"}),
        json!({"name": "x"}),
        json!({"labels": {"skip": ""}}),
    ] {
        assert!(!matches(json!({"metadata": metadata})));
    }
    assert!(!matches(json!({"type": "other"})));
}

#[test]
fn a_pattern_skips_wanted_keys_and_kubectls_annotation() {
    let policy = policy(
        "{name: a, annotations: {present: {keep: x}}}, {name: b, annotations: {absent: ['*']}}",
    );
    let mut secret = secret("");
    secret["metadata"]["annotations"] = json!({"keep": "x", "junk": "canary", "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    assert_eq!(
        lines(
            &mutate(&policy, &review("Secret", ADMIN, &Value::Null, &secret))
                .plan
                .changes
        ),
        ["- annotation junk"]
    );
}

#[test]
fn a_check_judges_only_new_values_by_its_severity_and_mode() {
    let problem = "the value of \"k\" is one line that ends in a newline";
    let judge = |rule: &str, old: &Value| {
        let decision = validate(
            &policy(&format!("{{name: r, {rule}}}")),
            &review("Secret", ADMIN, old, &secret("x\n")),
        );
        (
            decision.denials.concat(),
            decision.shown_warnings().concat(),
        )
    };
    assert_eq!(
        judge("trailingNewline: deny", &secret("y")),
        (format!("rule \"r\": {problem}"), String::new())
    );
    assert_eq!(
        judge("trailingNewline: warn", &Value::Null),
        (String::new(), format!("nodestamp: rule \"r\": {problem}"))
    );
    assert_eq!(
        judge("trailingNewline: deny, mode: audit", &Value::Null),
        (
            String::new(),
            format!("nodestamp: audit: rule \"r\" would deny this: {problem}")
        )
    );
    assert_eq!(
        judge("trailingNewline: deny", &secret("x\n")),
        Default::default()
    );
}

#[test]
fn a_pair_that_cannot_be_shown_to_match_is_denied() {
    let policy = policy("{name: r, invalidTls: deny}");
    for (certificate, key, denial) in [
        ("version1", "version1", None),
        ("rsa1024", "rsa1024", None),
        ("version1", "P-256", Some("is not the key")),
        ("rsa2048", "rsa1024", Some("is not the key")),
        ("ed448", "ed448.other", Some("cannot be checked")),
    ] {
        let file = |name: &str, end| BASE64_STANDARD.encode(fixture(&format!("tls/{name}.{end}")));
        let mut secret = secret("");
        secret["type"] = "kubernetes.io/tls".into();
        secret["data"] = json!({"tls.crt": file(certificate, "crt"), "tls.key": file(key, "key")});
        let denials = validate(&policy, &review("Secret", ADMIN, &Value::Null, &secret)).denials;
        assert_eq!(
            denials.len(),
            usize::from(denial.is_some()),
            "{certificate} {key}"
        );
        assert!(
            denials.concat().contains(denial.unwrap_or_default()),
            "{denials:?}"
        );
    }
}
