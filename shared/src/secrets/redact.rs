//! Taking a Secret's values out of objects, patches and the API server's messages.

use std::collections::HashMap;

use json_patch::PatchOperation;
use serde_json::Value;

use crate::secrets::last_applied;
use crate::{
    input::printable::shorten,
    secrets::value::{REDACTED, SecretValue},
};

/// A stretch of text this long that also occurs in a value is taken for a piece of it.
const PIECE: usize = 8;
const MAX_MESSAGE_BYTES: usize = 2048;

/// Replaces each value in a Secret, and each annotation that holds a copy of one.
pub fn redact_object(secret: &mut Value) {
    let known = Scrubber::new(secret, &Value::Null);
    if let Some(Value::Object(annotations)) = secret.pointer_mut("/metadata/annotations") {
        for annotation in annotations.values_mut() {
            if annotation
                .as_str()
                .is_some_and(|text| known.is_copied_in(text))
            {
                *annotation = REDACTED.into();
            }
        }
    }
    hide_below(&mut Vec::new(), secret);
}

/// Replaces each value in the operations of a patch for a Secret.
pub fn redact_patch(patch: &mut [PatchOperation]) {
    for operation in patch {
        let mut path = operation
            .path()
            .tokens()
            .map(|t| t.decoded().into_owned())
            .collect();
        match operation {
            PatchOperation::Add(add) => hide_below(&mut path, &mut add.value),
            PatchOperation::Replace(replace) => hide_below(&mut path, &mut replace.value),
            PatchOperation::Test(test) => hide_below(&mut path, &mut test.value),
            _ => {}
        }
    }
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
    let safe = match path.first().map(String::as_str) {
        Some("apiVersion" | "kind" | "type" | "immutable") => true,
        Some("metadata") => !path.iter().any(|name| name == last_applied::ANNOTATION),
        _ => false,
    };
    if !safe && !value.is_null() {
        visit(value);
    }
}

/// Clears what the server says about one write to a Secret. It can repeat the request, the stored
/// Secret or, through a webhook or an admission policy, any part of either.
pub struct Scrubber {
    /// Each value as it is sent and as it decodes.
    values: Vec<Vec<u8>>,
}

impl Scrubber {
    /// `body` is the request: an object, or a list of patch operations.
    pub fn new(stored: &Value, body: &Value) -> Self {
        let mut values = Vec::new();
        let mut collect = |value: &mut Value| {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            match SecretValue::decode(&text) {
                Some(decoded) => values.push(decoded.0),
                None => values.push(SecretValue::from(text.as_str()).encode().into_bytes()),
            }
            values.push(text.into_bytes());
        };
        for object in [stored, body] {
            let copy = object["metadata"]["annotations"][last_applied::ANNOTATION].as_str();
            let copy: Value = serde_json::from_str(copy.unwrap_or_default()).unwrap_or_default();
            for data in [&object["data"], &copy["data"], &copy["stringData"]] {
                visit_values(&mut Vec::new(), &mut data.clone(), &mut collect);
            }
        }
        for operation in body.as_array().into_iter().flatten() {
            let path = operation["path"].as_str().unwrap_or_default();
            let mut path: Vec<_> = path.split('/').skip(1).map(str::to_owned).collect();
            visit_values(&mut path, &mut operation["value"].clone(), &mut collect);
        }
        values.retain(|value| !value.is_empty());
        Self { values }
    }

    fn is_copied_in(&self, text: &str) -> bool {
        let values = self.values.iter().filter(|value| value.len() >= PIECE);
        values
            .filter_map(|value| str::from_utf8(value).ok())
            .any(|value| text.contains(value))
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

    const VALUE: &str = "correct horse battery";

    fn secret() -> Value {
        let data = json!({"long": SecretValue::from(VALUE).encode(), "pin": "MTIzNA=="});
        let annotations = json!({
            last_applied::ANNOTATION: r#"{"stringData":{"old":"an older password"}}"#,
            "example.com/copy": format!("it was {VALUE}"),
            "example.com/owner": "shop",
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
            "example.com/owner": "shop",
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
            {"op": "add", "path": "/metadata/labels/a", "value": "b"},
        ]))
        .unwrap();
        redact_patch(&mut patch);
        let values: Vec<_> = patch.iter().map(|op| json!(op)["value"].take()).collect();
        let both = json!({"long": REDACTED, "pin": REDACTED});
        assert_eq!(
            values,
            [both, json!(REDACTED), json!({"long": REDACTED}), json!("b")]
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
            ("an older password, not base64!", "<redacted>, <redacted>"),
        ] {
            assert_eq!(scrubber.scrub(message), expected);
        }
    }
}
