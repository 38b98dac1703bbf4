//! The annotation into which `kubectl apply` copies a whole manifest, a Secret's values included.

use serde_json::Value;

pub const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The annotation with every value blanked, or `None` if it holds none.
///
/// The keys stay, because `kubectl apply` prunes by them. Text that is not a JSON object cannot be
/// shown to hold no value and is of no use to kubectl, so it becomes `{}`.
pub fn blank(annotation: &str) -> Option<String> {
    let Ok(Value::Object(mut manifest)) = serde_json::from_str(annotation) else {
        return (!annotation.trim().is_empty()).then(|| "{}\n".to_owned());
    };
    for field in ["data", "stringData"] {
        match manifest.get_mut(field) {
            // A null asks kubectl to remove the key.
            Some(Value::Object(entries)) => {
                entries
                    .values_mut()
                    .filter(|value| !value.is_null())
                    .for_each(|value| *value = "".into());
            }
            Some(other) => *other = Value::Null,
            None => {}
        }
    }
    // A manifest exported from a cluster can carry an older copy inside this one.
    if let Some(Value::Object(annotations)) = manifest
        .get_mut("metadata")
        .and_then(|m| m.get_mut("annotations"))
    {
        annotations.remove(ANNOTATION);
    }
    // Comparing text, not JSON, also catches a value hidden under a repeated key.
    let blanked = format!("{}\n", Value::Object(manifest));
    (blanked.trim_end() != annotation.trim_end()).then_some(blanked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_stay_and_values_go() {
        let blanked =
            blank(r#"{"data":{"a":"eA==","n":null},"kind":"Secret","stringData":{"b":"y"}}"#)
                .unwrap();
        assert_eq!(
            blanked,
            "{\"data\":{\"a\":\"\",\"n\":null},\"kind\":\"Secret\",\"stringData\":{\"b\":\"\"}}\n"
        );
        assert_eq!(blank(&blanked), None);
    }

    #[test]
    fn no_shape_of_annotation_keeps_a_value() {
        let nested =
            serde_json::json!({"metadata": {"annotations": {ANNOTATION: "canary"}}}).to_string();
        for text in [
            "canary",
            r#"{"data":"canary"}"#,
            r#"{"data":{"a":"canary"},"data":{}}"#,
            &nested,
        ] {
            let blanked = blank(text).unwrap();
            assert!(!blanked.contains("canary"), "{blanked}");
            assert_eq!(blank(&blanked), None);
        }
    }
}
