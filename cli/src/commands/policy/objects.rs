//! Objects from a file, as `kubectl get -o json` or `-o yaml` prints them. No error quotes a value.

use std::path::Path;

use anyhow::{Context, Result};
use nodestamp_shared::model::taint::{Effect, Taint};
use nodestamp_shared::{
    input::invalid::Invalid,
    secrets::{limits, value::SecretValue},
};
use nodestamp_shared::{input::yaml, model::untyped::is_core};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::drop_managed_fields;
use crate::console::input;

const MAX_BYTES: usize = 1 << 30;
const HINT: &str = "give the output of `kubectl get -o json` or `-o yaml`";

/// Every object in the file, lists taken apart.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    parse(&input::text(path, MAX_BYTES)?).with_context(|| input::name(path))
}

fn parse(text: &str) -> Result<Vec<Value>, Invalid> {
    // Much faster than as YAML, and it reads the output of several commands, one after another.
    let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect();
    let documents = json.or_else(|_| yaml::documents(text).map_err(yaml::without_content))?;
    if documents.is_empty() {
        return Err(Invalid::new("the file is empty").hint(HINT));
    }
    let mut objects = Vec::new();
    for document in documents {
        collect(document, &mut objects)?;
    }
    Ok(objects)
}

fn collect(mut document: Value, objects: &mut Vec<Value>) -> Result<(), Invalid> {
    let kind = document["kind"].as_str().unwrap_or_default().to_owned();
    if let Value::Array(items) = document {
        return items
            .into_iter()
            .try_for_each(|item| collect(item, objects));
    }
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = document.get_mut("items").map(Value::take)
    {
        let mut items = if items.is_null() { json!([]) } else { items };
        let list = items.as_array_mut().into_iter().flatten();
        // The API server's own lists leave these out of their items.
        for item in list.filter_map(Value::as_object_mut) {
            item.entry("kind").or_insert(item_kind.into());
            item.entry("apiVersion")
                .or_insert(document["apiVersion"].clone());
        }
        return collect(items, objects);
    }
    let number = objects.len() + 1;
    let metadata = &document["metadata"];
    let name = metadata["name"]
        .as_str()
        .or(metadata["generateName"].as_str());
    let missing = |field| Invalid::new(format!("object {number} has no {field}")).hint(HINT);
    if kind.is_empty() {
        return Err(missing("kind"));
    }
    if !document["apiVersion"].is_string() {
        return Err(missing("apiVersion"));
    }
    check_spelling(&kind, &document["apiVersion"]).map_err(|hint| {
        Invalid::new(format!("object {number} has a misspelt kind or apiVersion")).hint(hint)
    })?;
    let is_planned = is_core(&document, "Node") || is_core(&document, "Secret");
    if is_planned {
        let name = name
            .filter(|name| !name.is_empty())
            .ok_or_else(|| missing("metadata.name that is text"))?;
        check(&document).map_err(|problem| Invalid {
            message: format!("the {kind} {name}: {}", problem.message),
            ..problem
        })?;
    }
    drop_managed_fields(&mut document);
    if is_core(&document, "Secret") {
        fold_string_data(&mut document);
    }
    objects.push(document);
    Ok(())
}

/// Objects of other kinds are passed by, so `kind: node` would drop out of the plan unnoticed.
fn check_spelling(kind: &str, version: &Value) -> Result<(), String> {
    if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err("a kind has only ASCII letters and digits".into());
    }
    let is_custom = version
        .as_str()
        .is_some_and(|version| version.contains('/'));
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
        return super::source::secret(object).map(drop);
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
    super::source::node(object).map(drop)
}

/// As the API server does before anything else sees the Secret.
fn fold_string_data(secret: &mut Value) {
    let plain = secret.as_object_mut().and_then(|s| s.remove("stringData"));
    for (key, value) in nodestamp_shared::model::untyped::map_of(&plain.unwrap_or_default()) {
        secret["data"][key] = SecretValue::from(value.into_bytes()).encode().into();
    }
}
