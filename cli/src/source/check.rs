//! Refusing a saved object that would be misread.

use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::taint::{Effect, Taint};
use nodestamp_shared::model::untyped::{is_core, map_of};
use nodestamp_shared::secrets::limits;
use nodestamp_shared::secrets::value::SecretValue;
use serde::Deserialize;
use serde_json::Value;

use super::object::{node, secret};
use super::split::Entry;
use crate::cluster::drop_managed_fields;

pub const HINT: &str = "give the output of `kubectl get -o json` or `-o yaml`";

/// `number` is the object's place in its file.
pub fn has_type(number: usize, entry: &Entry) -> Result<(), Invalid> {
    let missing = match (entry.kind, entry.api_version) {
        ("", _) => "kind",
        (_, "") => "apiVersion",
        (kind, version) => {
            return check_spelling(kind, version).map_err(|hint| {
                Invalid::new(format!("object {number} has a misspelt kind or apiVersion"))
                    .hint(hint)
            });
        }
    };
    let object: Value = serde_json::from_str(entry.json).unwrap_or_default();
    let hint = match object["metadata"].is_object() {
        true => {
            "an item taken out of a list, or saved by a client library, lacks its type: add `apiVersion: v1` and `kind: Node`, or whichever it is"
        }
        false => HINT,
    };
    Err(Invalid::new(format!("object {number} has no {missing}")).hint(hint))
}

/// The object with its type, as the API server would have stored it.
pub fn parse(number: usize, entry: &Entry) -> Result<Value, Invalid> {
    let Ok(mut object @ Value::Object(_)) = serde_json::from_str(entry.json) else {
        let problem = format!("item {number} is no object, or nests too deep");
        return Err(Invalid::new(problem).hint(HINT));
    };
    object["kind"] = entry.kind.into();
    object["apiVersion"] = entry.api_version.into();
    if is_core(&object, "Node") || is_core(&object, "Secret") {
        let metadata = &object["metadata"];
        let name = (metadata["name"].as_str()).or(metadata["generateName"].as_str());
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            let problem = format!("object {number} has no metadata.name that is text");
            return Err(Invalid::new(problem).hint(HINT));
        };
        check(&object).map_err(|problem| Invalid {
            message: format!("the {} {name}: {}", entry.kind, problem.message),
            ..problem
        })?;
    }
    drop_managed_fields(&mut object);
    if is_core(&object, "Secret") {
        fold_string_data(&mut object);
    }
    Ok(object)
}

/// Objects of other kinds are skipped, so `kind: node` would drop out of the plan unnoticed.
fn check_spelling(kind: &str, version: &str) -> Result<(), String> {
    if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err("a kind has only ASCII letters and digits".into());
    }
    let is_custom = version.contains('/');
    let meant = ["Node", "Secret", "Pod"]
        .into_iter()
        .find(|core| core.eq_ignore_ascii_case(kind));
    match meant {
        Some(core) if !is_custom && (kind != core || version != "v1") => {
            Err(format!("write `apiVersion: v1` and `kind: {core}`"))
        }
        _ => Ok(()),
    }
}

/// Refuses what the API server would not have stored, so that nothing is planned from a misreading.
fn check(object: &Value) -> Result<(), Invalid> {
    for path in [
        "metadata/labels",
        "metadata/annotations",
        "data",
        "stringData",
    ] {
        let field = path.replace('/', ".");
        let entries = match object.pointer(&format!("/{path}")) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(Invalid::new(format!("{field} is not a map"))),
        };
        for (key, value) in entries {
            // `{key:value}` without its space is one key, and holds the value.
            if !path.starts_with("metadata") && limits::check_key(key).is_err() {
                return Err(Invalid::new(format!("{field} has an invalid key"))
                    .hint("a key has only letters, digits, '-', '_' and '.'"));
            }
            let problem =
                |what| Invalid::new(format!("the value of {key:?} in {field} is not {what}"));
            match value.as_str() {
                None if !value.is_null() => return Err(problem("text").hint("put it in quotes")),
                Some(text) if path == "data" && SecretValue::decode(text).is_none() => {
                    return Err(problem("base64").hint("plain text belongs under stringData"));
                }
                _ => {}
            }
        }
    }
    if is_core(object, "Secret") {
        return secret(object).map(drop);
    }
    let taints = Option::<Vec<Taint>>::deserialize(&object["spec"]["taints"])
        .map_err(|error| Invalid::new(format!("spec.taints: {error}")))?;
    if let Some(taint) = taints
        .iter()
        .flatten()
        .find(|taint| taint.effect == Effect::Unknown)
    {
        return Err(
            Invalid::new(format!("spec.taints: {:?} has no known effect", taint.key))
                .hint("use NoSchedule, PreferNoSchedule or NoExecute"),
        );
    }
    node(object).map(drop)
}

/// As the API server does before anything else sees the Secret.
fn fold_string_data(secret: &mut Value) {
    let plain = secret.as_object_mut().and_then(|s| s.remove("stringData"));
    for (key, value) in map_of(&plain.unwrap_or_default()) {
        secret["data"][key] = SecretValue::from(value.into_bytes()).encode().into();
    }
}
