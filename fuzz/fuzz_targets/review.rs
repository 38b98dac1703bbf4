//! Every review gets a well-formed answer. `/mutate` never denies, and its patch applies to the
//! object: one that did not would fail the write even under `failurePolicy: Ignore`.
#![no_main]

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::Patch;
use nodestamp_fuzz::{NOW, POLICIES};
use nodestamp_shared::{
    admission::{Context, Decision, Review},
    policy::Policy,
};
use serde_json::Value;

/// Its rules match every node and Secret.
static BROAD: LazyLock<Policy> = LazyLock::new(|| {
    let text = r#"
version: 1
nodes:
  - name: all
    labels: {present: {a: "1", "role.example.com/${example.com/pool}": ""}, absent: ["beta.kubernetes.io/*"]}
    taints: {present: ["a=1:NoSchedule", "b:NoExecute"], absent: ["*"]}
    gate: {taint: "gate:NoSchedule", until: [{condition: Ready=True}]}
    protect: {labels: ["example.com/*"], taints: [b]}
  - name: noted
    active: {from: 2020-01-01T00:00:00Z}
    match: {except: {annotations: {example.com/skip: "*"}}}
    annotations: {present: {note: "${example.com/pool}"}, absent: ["old.example.com/*"]}
secrets:
  - name: every
    labels: {present: {a: "1"}}
    annotations: {present: {b: "2"}, absent: ["example.com/*"]}
    redactLastApplied: true
    trailingNewline: warn
    invalidTls: deny
    protect: {data: true, delete: true}
"#;
    Policy::load(text).unwrap()
});

fn answer(decision: &Decision) -> Value {
    let mut body: Value = serde_json::from_slice(&decision.response()).unwrap();
    for warning in body["response"]["warnings"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let warning = warning.as_str().unwrap();
        assert!(warning.len() < 256 && !warning.contains(char::is_control));
    }
    body["response"].take()
}

/// serde also reads a struct from a list, which no API server sends.
fn has_maps_where_due(object: &Value) -> bool {
    let mut taints = object["spec"]["taints"].as_array().into_iter().flatten();
    object["metadata"].is_object() && !object["spec"].is_array() && taints.all(Value::is_object)
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let error = Review::parse(body).err();
    assert_eq!(Review::parse_abridged(body, &mut Vec::new()).err(), error);
    if error.is_some() {
        return;
    }
    let review = || Review::parse(body).unwrap();
    let sent: Value = serde_json::from_slice(body).unwrap_or_default();
    let request = &sent["request"];
    for policy in POLICIES.iter().chain([&*BROAD]) {
        let context = Context {
            policy: Some(policy),
            server: Some("server"),
            config_map: Some(("nodestamp-system", "nodestamp-policy")),
            now: NOW.parse().unwrap(),
        };
        assert!(answer(&review().validate(&context))["patch"].is_null());
        let mutated = answer(&review().mutate(&context));
        let mut scratch = Vec::new();
        let abridged = Review::parse_abridged(body, &mut scratch).unwrap();
        assert_eq!(answer(&abridged.mutate(&context)), mutated);
        assert_eq!(mutated["allowed"], true);
        assert!(!request.is_object() || mutated["uid"] == request["uid"]);
        if let Some(patch) = mutated["patch"].as_str()
            && has_maps_where_due(&request["object"])
        {
            let patch: Patch =
                serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut request["object"].clone(), &patch).unwrap();
        }
    }
});
