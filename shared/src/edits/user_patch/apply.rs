//! Applying a patch strictly, and saying which step of which path failed.

use json_patch::{PatchOperation, jsonptr::Pointer};
use serde_json::{Value, json};

use super::{MAX_BYTES, numbered};
use crate::{
    input::{
        invalid::{Invalid, did_you_mean},
        printable::shorten,
    },
    model::untyped,
    secrets::value::SecretValue,
};

/// No deeper object could be read back, and walking one could overflow the stack.
const MAX_DEPTH: usize = 128;

/// Applies the operations as RFC 6902 says, except that a `test` against null passes for an absent
/// member. After an error, `object` is half patched. For a Secret, no error holds a value.
pub fn apply(object: &mut Value, patch: &[PatchOperation]) -> Result<(), Invalid> {
    let secret = untyped::is_core(object, "Secret");
    let mut copied = 0;
    for (index, operation) in patch.iter().enumerate() {
        step(object, operation, secret, &mut copied).map_err(|error| {
            let op = json!(operation);
            numbered(index, op["op"].as_str(), op["path"].as_str(), error)
        })?;
    }
    if secret {
        check_secret_data(object)
    } else {
        Ok(())
    }
}

fn step(
    object: &mut Value,
    operation: &PatchOperation,
    secret: bool,
    copied: &mut usize,
) -> Result<(), Invalid> {
    let path = operation.path();
    let from = match operation {
        PatchOperation::Test(test) => return run_test(object, path, &test.value, secret),
        PatchOperation::Move(operation) => Some(&operation.from),
        PatchOperation::Copy(operation) => Some(&operation.from),
        PatchOperation::Remove(_) | PatchOperation::Replace(_) => {
            find(object, path).map(|_| None)?
        }
        PatchOperation::Add(_) => None,
    };
    if let Some(from) = from {
        // Each copy can double the object.
        *copied += find(object, from)?.to_string().len();
        if *copied > MAX_BYTES {
            return Err(Invalid::new(format!(
                "the patch copies more than {MAX_BYTES} bytes"
            )));
        }
        let top = |path: &Pointer| path.first().map(|token| token.decoded().into_owned());
        if secret
            && top(path).as_deref() != Some("data")
            && !from.as_str().starts_with("/metadata/labels")
        {
            return Err(
                Invalid::new("in a Secret, this could take a value out of data")
                    .hint("move and copy only within /data, or from labels"),
            );
        }
    }
    let placed = match operation {
        PatchOperation::Add(add) => Some(&add.value),
        PatchOperation::Replace(replace) => Some(&replace.value),
        _ => from.map(|from| find(object, from)).transpose()?,
    };
    if placed.is_some_and(|value| path.count() + depth(value) > MAX_DEPTH) {
        return Err(Invalid::new(format!(
            "lists and maps would nest more than {MAX_DEPTH} deep"
        )));
    }
    json_patch::patch_unsafe(object, std::slice::from_ref(operation)).map_err(|_| {
        let error = find(object, path).err();
        error.unwrap_or_else(|| Invalid::new("it cannot be applied there"))
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn run_test(object: &Value, path: &Pointer, wanted: &Value, secret: bool) -> Result<(), Invalid> {
    let in_a_map = || {
        path.parent()
            .is_some_and(|parent| find(object, parent).is_ok_and(Value::is_object))
    };
    let found = match find(object, path) {
        Err(_) if wanted.is_null() && in_a_map() => return Ok(()),
        found => found?,
    };
    if same(found, wanted) {
        return Ok(());
    }
    let shown = |value: &Value| shorten(value.to_string(), 200);
    let error = match secret {
        true => Invalid::new("the test failed: the value differs"),
        false => Invalid::new(format!(
            "the test failed: it is {}, not {}",
            shown(found),
            shown(wanted)
        )),
    };
    Err(error.hint("nothing was changed; read the object and check what the patch assumes"))
}

/// JSON equality, in which `1` is `1.0`.
pub(super) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

/// The value at `path`, or the first step of it that leads nowhere.
fn find<'a>(object: &'a Value, path: &Pointer) -> Result<&'a Value, Invalid> {
    let mut value = object;
    let mut parent = String::new();
    for (depth, token) in path.tokens().enumerate() {
        let (key, here) = (token.decoded(), format!("{parent}/{}", token.encoded()));
        let rest: Vec<_> = path
            .tokens()
            .skip(depth + 1)
            .map(|t| t.encoded().to_owned())
            .collect();
        let absent = Invalid::new(format!("{here} does not exist"));
        let holds_keys = parent.ends_with("/labels") || parent.ends_with("/annotations");
        let unescaped = || format!("a '/' in a key is written ~1: {here}~1{}", rest.join("~1"));
        value = match value {
            Value::Object(members) => members.get(&*key).ok_or_else(|| {
                let keys: Vec<&str> = members.keys().map(String::as_str).collect();
                absent.hint(match did_you_mean(&key, &keys) {
                    _ if !rest.is_empty() && (holds_keys || key.contains('.')) => unescaped(),
                    Some(hint) => hint,
                    None if !rest.is_empty() => {
                        format!("add it first, or add {here} with all that it should hold")
                    }
                    None => "only add creates a member".into(),
                })
            })?,
            Value::Array(items) => {
                let index = token
                    .to_index()
                    .ok()
                    .and_then(|index| index.for_len(items.len()).ok());
                index.and_then(|index| items.get(index)).ok_or_else(|| {
                    let count = items.len();
                    absent.hint(format!(
                        "{parent} is a list of {count}: count from 0, or add to {parent}/-"
                    ))
                })?
            }
            _ => return Err(absent.hint(format!("{parent} is neither a map nor a list"))),
        };
        parent = here;
    }
    Ok(value)
}

/// The server's answer to a value that does not decode would be the whole Secret.
fn check_secret_data(secret: &Value) -> Result<(), Invalid> {
    for field in ["data", "stringData"] {
        if !secret[field].is_null() && !secret[field].is_object() {
            return Err(Invalid::new(format!("/{field} is not a map")));
        }
        for (key, value) in secret[field].as_object().into_iter().flatten() {
            let Some(text) = value.as_str() else {
                return Err(
                    Invalid::new(format!("the value of {field} key {key:?} is not text"))
                        .hint("quote it"),
                );
            };
            if field == "data" && decode_as_go_does(text).is_none() {
                return Err(
                    Invalid::new(format!("the value of data key {key:?} is not base64"))
                        .hint("encode it, or use `nodestamp secret apply`"),
                );
            }
        }
    }
    Ok(())
}

/// Go skips line ends, which `base64` puts in long output.
pub(super) fn decode_as_go_does(text: &str) -> Option<SecretValue> {
    SecretValue::decode(&text.replace(['\r', '\n'], ""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::edits::user_patch::parse;

    fn run(mut object: Value, operation: &str) -> Result<Value, String> {
        let patch = parse(operation).unwrap();
        apply(&mut object, &patch).map_err(|error| error.one_line())?;
        Ok(object)
    }

    fn object() -> Value {
        json!({"metadata": {"labels": {"a": "1"}}, "spec": {"replicas": 1, "ports": [80]}})
    }

    #[test]
    fn what_the_server_would_let_through_fails_with_a_reason() {
        for (operation, expected) in [
            (
                "{op: replace, path: /spec/replcas, value: 2}",
                r#"did you mean "replicas"?"#,
            ),
            (
                "{op: replace, path: /spec/paused, value: true}",
                "only add creates a member",
            ),
            (
                "{op: copy, from: /metadata/labels/zone, path: /spec/x}",
                "/metadata/labels/zone does not exist",
            ),
            (
                "{op: remove, path: /spec/ports/-1}",
                "/spec/ports is a list of 1",
            ),
            (
                "{op: add, path: /spec/ports/2, value: 1}",
                "/spec/ports is a list of 1",
            ),
            (
                "{op: add, path: /metadata/labels/x.io/y, value: z}",
                "/metadata/labels/x.io~1y",
            ),
            (
                "{op: add, path: /status/x, value: z}",
                "/status does not exist",
            ),
            (
                "{op: test, path: /spec/replicas, value: 2}",
                "it is 1, not 2",
            ),
            (
                "{op: test, path: /status/x, value: null}",
                "/status does not exist",
            ),
        ] {
            let error = run(object(), operation).unwrap_err();
            assert!(
                error.starts_with("operation 1 (") && error.contains(expected),
                "{error}"
            );
        }
    }

    #[test]
    fn a_test_against_null_passes_only_for_an_absent_member() {
        assert_eq!(
            run(object(), "{op: test, path: /spec/x, value: null}"),
            Ok(object())
        );
        let error = run(object(), "{op: test, path: /spec/replicas, value: null}").unwrap_err();
        assert!(error.contains("it is 1, not null"), "{error}");
    }

    #[test]
    fn a_secrets_values_stay_out_of_errors_and_inside_data() {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": {"a": "b2xk"}});
        for (operation, expected) in [
            (
                "{op: test, path: /data/a, value: bmV3}",
                "the value differs",
            ),
            (
                "{op: add, path: /data/b, value: bmV3!}",
                r#"data key "b" is not base64"#,
            ),
            (
                "{op: copy, from: /data, path: /metadata/labels}",
                "out of data",
            ),
        ] {
            let error = run(secret.clone(), operation).unwrap_err();
            assert!(error.contains(expected), "{error}");
            assert!(
                !error.contains("b2xk") && !error.contains("bmV3"),
                "{error}"
            );
        }
    }

    #[test]
    fn an_object_is_nested_up_to_its_limit_and_no_further() {
        let add = |depth| format!("- {{op: add, path: {}, value: {{}}}}\n", "/a".repeat(depth));
        let adds = |depth| (1..depth).map(add).collect::<String>();
        assert_eq!(depth(&run(object(), &adds(MAX_DEPTH)).unwrap()), MAX_DEPTH);

        let copy = |round: u32| {
            let path = "/a".repeat((1 << round) + 1);
            format!("- {{op: copy, from: /a, path: {path}}}\n")
        };
        let doubling = add(1) + &(0..17).map(copy).collect::<String>();
        for patch in [adds(MAX_DEPTH + 1), doubling] {
            let error = run(object(), &patch).unwrap_err();
            assert!(error.contains("nest more than 128 deep"), "{error}");
        }
    }

    #[test]
    fn copies_cannot_grow_without_bound() {
        let doubling = "- {op: copy, from: /spec, path: /spec/ports/-}\n".repeat(40);
        assert!(
            run(object(), &doubling)
                .unwrap_err()
                .contains("copies more than")
        );
    }
}
