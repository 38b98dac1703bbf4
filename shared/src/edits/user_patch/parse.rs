//! Reading a patch, and refusing what the API server would guess at.

use json_patch::{PatchOperation, jsonptr::Pointer};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{MAX_OPERATIONS, numbered};
use crate::input::{
    invalid::{Invalid, did_you_mean, suggest},
    yaml,
};

const OPS: &[&str] = &["add", "remove", "replace", "move", "copy", "test"];

/// Reads a list of operations from JSON or YAML. Several YAML documents run one after another.
pub fn parse(text: &str) -> Result<Vec<PatchOperation>, Invalid> {
    let mut entries = Vec::new();
    for document in yaml::documents::<Value>(text).map_err(yaml::without_content)? {
        match document {
            Value::Array(list) => entries.extend(list),
            Value::Object(single) if single.contains_key("op") => entries.push(single.into()),
            _ => {
                return Err(Invalid::new("the patch is not a list of RFC 6902 operations")
                    .hint(r#"write [{"op": "add", "path": "/a/b", "value": 1}]; merge patches are not supported"#));
            }
        }
    }
    if entries.is_empty() {
        return Err(Invalid::new("the patch has no operations"));
    }
    if entries.len() > MAX_OPERATIONS {
        let count = entries.len();
        let message =
            format!("the patch has {count} operations, and the limit is {MAX_OPERATIONS}");
        return Err(Invalid::new(message).hint("split it"));
    }
    let check = |(index, entry): (usize, &Value)| {
        operation(entry)
            .map_err(|error| numbered(index, entry["op"].as_str(), entry["path"].as_str(), error))
    };
    entries.iter().enumerate().map(check).collect()
}

fn operation(entry: &Value) -> Result<PatchOperation, Invalid> {
    let Value::Object(fields) = entry else {
        return Err(Invalid::new("it is not a map of op, path and value"));
    };
    let known = ["op", "path", "value", "from"];
    if let Some(field) = fields.keys().find(|field| !known.contains(&field.as_str())) {
        // `{value:text}` without its space is one key, and holds the value.
        let name = field
            .split(|c: char| !c.is_alphabetic())
            .next()
            .unwrap_or_default();
        return Err(match did_you_mean(name, &known) {
            Some(hint) if name == field => {
                Invalid::new(format!("unknown field {field:?}")).hint(hint)
            }
            Some(_) => Invalid::new(format!("unknown field that starts with {name:?}"))
                .hint("put a space after ':'"),
            None => Invalid::new("it has an unknown field").hint(suggest(name, &known)),
        });
    }
    let op = text_field(fields, "op")?;
    let needs = match op {
        "add" | "replace" | "test" => "value",
        "move" | "copy" => "from",
        "remove" => "path",
        _ => return Err(Invalid::new(format!("unknown op {op:?}")).hint(suggest(op, OPS))),
    };
    let path = pointer_field(fields, "path")?;
    if !fields.contains_key(needs) {
        return Err(missing(needs));
    }
    if let Some(extra) = ["value", "from"]
        .iter()
        .find(|f| **f != needs && fields.contains_key(**f))
    {
        let hint = match (op, *extra) {
            ("remove", "value") => "to remove only a certain value, put a test operation first",
            _ => "remove it",
        };
        return Err(Invalid::new(format!("{op} takes no {extra:?}")).hint(hint));
    }
    if needs == "from" {
        let from = pointer_field(fields, "from")?;
        if op == "move" && path != from && path.starts_with(from) {
            return Err(Invalid::new("a value cannot be moved into itself"));
        }
    }
    PatchOperation::deserialize(entry).map_err(|_| Invalid::new("it is not an RFC 6902 operation"))
}

fn missing(field: &str) -> Invalid {
    Invalid::new(format!("{field:?} is missing"))
}

fn text_field<'a>(fields: &'a Map<String, Value>, name: &str) -> Result<&'a str, Invalid> {
    let value = fields.get(name).ok_or_else(|| missing(name))?;
    value
        .as_str()
        .ok_or_else(|| Invalid::new(format!("{name:?} is not text")))
}

fn pointer_field<'a>(fields: &'a Map<String, Value>, name: &str) -> Result<&'a Pointer, Invalid> {
    let text = text_field(fields, name)?;
    Pointer::parse(text).map_err(|_| match text.starts_with('/') {
        true => Invalid::new(format!("{name:?} has a '~' that is not ~0 or ~1"))
            .hint("in a key, write '~' as ~0 and '/' as ~1"),
        false => {
            let fixed = if text.contains('/') {
                text.to_owned()
            } else {
                text.replace('.', "/")
            };
            Invalid::new(format!("{name:?} does not start with '/'"))
                .hint(format!("write /{fixed}"))
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_yaml_and_several_documents_read_alike() {
        let expected =
            json!([{"op": "add", "path": "/a", "value": "no"}, {"op": "remove", "path": "/b"}]);
        for text in [
            &expected.to_string(),
            "# why\n---\n- op: add\n  path: /a\n  value: no\n\n- {op: remove, path: /b}\n",
            "op: add\npath: /a\nvalue: no\n---\n- op: remove\n  path: /b\n---\n",
        ] {
            assert_eq!(json!(parse(text).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn a_file_mode_is_octal_as_it_is_for_kubectl() {
        let patch = parse("{op: add, path: /defaultMode, value: 0644}").unwrap();
        assert_eq!(json!(patch)[0]["value"], json!(420));
    }

    #[test]
    fn what_pasting_leaves_behind_is_named() {
        for (text, hint) in [
            ("```yaml\n- op: remove\n  path: /a\n```\n", "``` lines"),
            ("// why\n[{\"op\": \"remove\", \"path\": \"/a\"}]", "not //"),
            ("- op:\u{a0}remove\n  path: /a\n", "no-break spaces"),
            ("- op: remove\n\tpath: /a\n", "not tabs"),
        ] {
            let error = parse(text).unwrap_err().one_line();
            assert!(error.contains(hint), "{error}");
        }
    }

    #[test]
    fn a_malformed_operation_is_named_with_its_cause() {
        for (operation, expected) in [
            (
                "{op: add, patch: /a, value: 1}",
                r#"(add): unknown field "patch" (hint: did you mean "path"?)"#,
            ),
            (
                "{op: add, path: a.b, value: 1}",
                "does not start with '/' (hint: write /a/b)",
            ),
            ("{op: add, path: /a~b, value: 1}", "not ~0 or ~1"),
            ("{op: add, path: /a}", r#"(add /a): "value" is missing"#),
            ("{op: test, path: /a}", r#""value" is missing"#),
            ("{op: copy, path: /a}", r#""from" is missing"#),
            (
                "{op: remove, path: /a, value: 1}",
                "put a test operation first",
            ),
            ("{op: move, from: /a, path: /a/b}", "moved into itself"),
            (
                "{op: replce, path: /a, value: 1}",
                r#"did you mean "replace"?"#,
            ),
            (
                "{op: add, path: /a, value:hunter2}",
                r#"starts with "value""#,
            ),
            ("7", "not a map"),
        ] {
            let text = format!("[{{op: remove, path: /x}}, {operation}]");
            let error = parse(&text).unwrap_err().one_line();
            assert!(
                error.starts_with("operation 2") && error.contains(expected),
                "{error}"
            );
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
