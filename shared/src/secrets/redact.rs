//! Taking a Secret's values out of objects, patches and the API server's messages.
//!
//! Tools copy a Secret into its own annotations, escaped, encoded or compressed, and a copy outlives
//! the value that it was made of. No search could find them all, so only what is known to be safe
//! is shown.

use std::collections::HashMap;

use json_patch::{PatchOperation, jsonptr::Pointer};
use serde_json::Value;

use crate::{
    input::printable::shorten,
    secrets::value::{REDACTED, SecretValue},
};

/// A stretch of text this long that also occurs in a value is taken for a piece of it.
const PIECE: usize = 8;
const MAX_MESSAGE_BYTES: usize = 2048;

/// The members of `metadata` that hold only names, numbers and times.
const SAFE_METADATA: &[&str] = &[
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "uid",
];
/// Annotations that say whose a Secret is, and that their writers never fill from its data.
const SAFE_ANNOTATIONS: &[&str] = &[
    "argocd.argoproj.io/tracking-id",
    "cert-manager.io/alt-names",
    "cert-manager.io/certificate-name",
    "cert-manager.io/common-name",
    "cert-manager.io/issuer-group",
    "cert-manager.io/issuer-kind",
    "cert-manager.io/issuer-name",
    "kubernetes.io/service-account.name",
    "kubernetes.io/service-account.uid",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

/// Replaces each value in a Secret, and all else that could hold a copy of one. Keys stay.
pub fn redact_object(secret: &mut Value) {
    hide_below(&mut Vec::new(), secret);
}

/// Replaces each value in the operations of a patch for a Secret.
pub fn redact_patch(patch: &mut [PatchOperation]) {
    for operation in patch {
        let mut path = tokens(operation.path());
        match operation {
            PatchOperation::Add(add) => hide_below(&mut path, &mut add.value),
            PatchOperation::Replace(replace) => hide_below(&mut path, &mut replace.value),
            PatchOperation::Test(test) => hide_below(&mut path, &mut test.value),
            _ => {}
        }
    }
}

fn tokens(path: &Pointer) -> Vec<String> {
    path.tokens().map(|t| t.decoded().into_owned()).collect()
}

fn hide_below(path: &mut Vec<String>, value: &mut Value) {
    visit_values(path, value, &mut |value| *value = REDACTED.into());
}

/// Visits what may be a value. Going by what is known to be safe also covers a misspelt `/dta/key`.
fn visit_values(path: &mut Vec<String>, value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    if let Value::Object(members) = value {
        for (name, member) in members {
            path.push(name.clone());
            visit_values(path, member, visit);
            path.pop();
        }
        return;
    }
    if !is_safe(path) && !value.is_null() {
        visit(value);
    }
}

fn is_safe(path: &[String]) -> bool {
    let part = |depth: usize| path.get(depth).map(String::as_str);
    match (part(0), part(1), part(2)) {
        (Some("apiVersion" | "kind" | "type" | "immutable"), ..) => true,
        (Some("metadata"), Some("annotations"), Some(key)) => SAFE_ANNOTATIONS.contains(&key),
        (Some("metadata"), Some(member), _) => SAFE_METADATA.contains(&member),
        _ => false,
    }
}

/// Clears what the server says about one write to a Secret. It can repeat the request, the stored
/// Secret or, through a webhook or an admission policy, any part of either.
pub struct Scrubber {
    /// All that would be redacted, in each form in which a message may have it.
    values: Vec<Vec<u8>>,
}

impl Scrubber {
    /// `body` is the request: an object, or a list of patch operations.
    pub fn new(stored: &Value, body: &Value) -> Self {
        let mut scrubber = Self { values: Vec::new() };
        scrubber.learn(Vec::new(), stored);
        match body {
            Value::Array(operations) => {
                for operation in operations {
                    let path = Pointer::parse(operation["path"].as_str().unwrap_or_default());
                    let path = path.map(tokens).unwrap_or_default();
                    scrubber.learn(path, &operation["value"]);
                }
            }
            // The options of a delete.
            _ if body.get("preconditions").is_some() => {}
            object => scrubber.learn(Vec::new(), object),
        }
        scrubber.values.retain(|value| !value.is_empty());
        scrubber
    }

    fn learn(&mut self, mut path: Vec<String>, part: &Value) {
        visit_values(&mut path, &mut part.clone(), &mut |value| {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            match serde_json::from_str::<Value>(&text) {
                // Of a copied manifest only the values count, or "metadata" would be one of them.
                Ok(copy) if is_manifest(&copy) => self.learn(Vec::new(), &copy),
                _ => self.learn_text(text),
            }
        });
    }

    fn learn_text(&mut self, text: String) {
        let decoded = SecretValue::decode(&text).map(|decoded| decoded.0);
        let encoded = SecretValue::from(text.as_str()).encode();
        self.values.push(encoded.into_bytes());
        for plain in decoded.into_iter().chain([text.into_bytes()]) {
            let quoted = Value::from(String::from_utf8_lossy(&plain)).to_string();
            let escaped = &quoted.as_bytes()[1..quoted.len() - 1];
            if escaped != plain && str::from_utf8(&plain).is_ok() {
                self.values.push(escaped.to_vec());
            }
            self.values.push(plain);
        }
    }

    /// The message without quoted objects, values, or pieces of values.
    pub fn scrub(&self, message: &str) -> String {
        let message = shorten(without_dumps(message), MAX_MESSAGE_BYTES);
        let bytes = message.as_bytes();
        let mut pieces: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for (start, piece) in bytes.windows(PIECE).enumerate() {
            pieces.entry(piece).or_default().push(start);
        }
        let mut hidden = vec![false; bytes.len()];
        for value in &self.values {
            for piece in value.windows(PIECE) {
                for start in pieces.remove(piece).unwrap_or_default() {
                    hidden[start..start + PIECE].fill(true);
                }
            }
            // A short value counts only as a whole word, or "a" would take half the message.
            let word = value.trim_ascii();
            if (1..PIECE).contains(&word.len()) {
                let is_edge = |byte: Option<&u8>| !byte.is_some_and(u8::is_ascii_alphanumeric);
                for (start, found) in bytes.windows(word.len()).enumerate() {
                    let end = start + word.len();
                    if found == word && is_edge(bytes[..start].last()) && is_edge(bytes.get(end)) {
                        hidden[start..end].fill(true);
                    }
                }
            }
        }
        let mut clean = String::new();
        let mut hiding = false;
        for (index, c) in message.char_indices() {
            match (hidden[index], hiding) {
                (false, _) => clean.push(c),
                (true, false) => clean.push_str(REDACTED),
                (true, true) => {}
            }
            hiding = hidden[index];
        }
        clean
    }
}

fn is_manifest(value: &Value) -> bool {
    value["kind"] == "Secret" || value["data"].is_object() || value["stringData"].is_object()
}

/// Drops a printed object or byte list. The Secret in there may be newer than the one that was read,
/// so its values cannot be searched for.
pub fn without_dumps(message: &str) -> String {
    let start_in = |text: &str| {
        let starts = ["{", "map[", "[]byte"].map(|opening| text.find(opening));
        starts.into_iter().flatten().min()
    };
    let Some(start) = start_in(message) else {
        return message.to_owned();
    };
    let (before, dump) = message.split_at(start);
    let mut escaped = false;
    let closing_quote = dump.find(|c| {
        let closes = c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    });
    // The API server quotes its dump, and gives the cause after it. Any other has no certain end.
    let after = match closing_quote {
        Some(end) if before.ends_with("Invalid value: \"") => &dump[end..],
        _ => "",
    };
    let after = &after[..start_in(after).unwrap_or(after.len())];
    format!("{before}{REDACTED}{after}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::secrets::last_applied;

    const VALUE: &str = "correct horse battery";

    fn secret() -> Value {
        let data = json!({"long": SecretValue::from(VALUE).encode(), "pin": "MTIzNA=="});
        let annotations = json!({
            last_applied::ANNOTATION: r#"{"stringData":{"old":"an older password"}}"#,
            "example.com/copy": format!("was={VALUE}"),
            "example.com/previous": "x\"7",
            "kapp.k14s.io/original": r#"{"metadata":{},"stringData":{"p":"a\"b"}}"#,
            "meta.helm.sh/release-name": "shop",
        });
        json!({"kind": "Secret", "metadata": {"annotations": annotations}, "data": data})
    }

    #[test]
    fn an_object_keeps_its_keys_and_loses_every_copy_of_a_value() {
        let mut secret = secret();
        redact_object(&mut secret);
        let annotations = json!({
            last_applied::ANNOTATION: REDACTED,
            "example.com/copy": REDACTED,
            "example.com/previous": REDACTED,
            "kapp.k14s.io/original": REDACTED,
            "meta.helm.sh/release-name": "shop",
        });
        assert_eq!(secret["metadata"]["annotations"], annotations);
        assert_eq!(secret["data"], json!({"long": REDACTED, "pin": REDACTED}));
    }

    #[test]
    fn a_patch_loses_values_at_any_depth_and_under_a_misspelt_path() {
        let mut patch: Vec<PatchOperation> = serde_json::from_value(json!([
            {"op": "add", "path": "", "value": secret()["data"]},
            {"op": "test", "path": "/dta/long", "value": VALUE},
            {"op": "replace", "path": "/stringData", "value": {"long": [VALUE]}},
            {"op": "add", "path": "/metadata/anotations/a", "value": VALUE},
            {"op": "add", "path": "/metadata/labels/a", "value": "b"},
        ]))
        .unwrap();
        redact_patch(&mut patch);
        let values: Vec<_> = patch.iter().map(|op| json!(op)["value"].take()).collect();
        let both = json!({"long": REDACTED, "pin": REDACTED});
        assert_eq!(
            values,
            [
                both,
                json!(REDACTED),
                json!({"long": REDACTED}),
                json!(REDACTED),
                json!("b")
            ]
        );
    }

    #[test]
    fn a_message_loses_values_and_keeps_its_cause() {
        let scrubber = Scrubber::new(
            &secret(),
            &json!([{"path": "/data/new", "value": "not base64!"}]),
        );
        for (message, expected) in [
            (
                r#"Invalid value: "{\"data\":{\"x\":\"bmV3ZXI=\"}}": unknown field "dta""#,
                r#"Invalid value: "<redacted>": unknown field "dta""#,
            ),
            ("denied: map[x:bmV3ZXI=] is bad", "denied: <redacted>"),
            ("denied: correct horse bat", "denied: <redacted>"),
            ("denied:Y29ycmVjdCBob3JzZSBiYXR0ZXJ5.", "denied:<redacted>."),
            (
                "1234 is weak, 12345 is not",
                "<redacted> is weak, 12345 is not",
            ),
            (
                r#"metadata of shop: a"b, "x\"7""#,
                r#"metadata of shop: <redacted>, "<redacted>""#,
            ),
            ("an older password, not base64!", "<redacted>, <redacted>"),
        ] {
            assert_eq!(scrubber.scrub(message), expected);
        }
    }
}
