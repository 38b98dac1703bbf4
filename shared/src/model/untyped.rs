//! Reading the parts of an object that is held as plain JSON.

use serde::Deserialize;
use serde_json::Value;

use crate::{Map, model::taint::Taint};

/// A JSON object of strings as a map. Anything else is empty.
pub fn map_of(value: &Value) -> Map {
    let entries = value.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned()))
        .collect()
}

pub fn labels_of(object: &Value) -> Map {
    map_of(&object["metadata"]["labels"])
}

pub fn annotations_of(object: &Value) -> Map {
    map_of(&object["metadata"]["annotations"])
}

/// A node's taints. Other kinds have none, whatever their `spec` holds.
pub fn taints_of(object: &Value) -> Vec<Taint> {
    if !is_core(object, "Node") {
        return Vec::new();
    }
    Vec::deserialize(&object["spec"]["taints"]).unwrap_or_default()
}

/// Whether this is the core group's `kind`, and not a custom resource of the same name.
pub fn is_core(object: &Value, kind: &str) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == kind
}
