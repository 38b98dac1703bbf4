//! An RFC 7386 merge patch, as the RFC 6902 operations that do the same to one object.

use std::str::FromStr;

use json_patch::{PatchOperation, jsonptr::PointerBuf};
use serde_json::{Map, Value};

use super::{apply::same, documents};
use crate::{input::invalid::Invalid, model::plan::set};

/// How the keys start that only a strategic merge patch understands.
const DIRECTIVES: [&str; 4] = [
    "$patch",
    "$retainKeys",
    "$setElementOrder/",
    "$deleteFromPrimitiveList/",
];

/// It has no `Debug`: it can hold a Secret's values.
pub struct MergePatch(Map<String, Value>);

impl FromStr for MergePatch {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match <[Value; 1]>::try_from(documents(text)?) {
            Ok([patch]) if has_directive(&patch) => Err(strategic_refusal(text)),
            Ok([Value::Object(members)]) => Ok(Self(members)),
            Ok(_) => Err(Invalid::new("the merge patch is not a map")
                .hint("for a list of operations, pass --type json")),
            Err(_) => Err(Invalid::new("the merge patch has several YAML documents")
                .hint("join them into one, without `---` in between")),
        }
    }
}

impl MergePatch {
    /// They fit this version of the object only.
    pub fn operations(&self, object: &Value) -> Vec<PatchOperation> {
        let mut operations = Vec::new();
        descend(&PointerBuf::new(), object, &self.0, &mut operations);
        operations
    }

    /// Whether it sets or removes anything under this member of an object.
    pub fn writes(&self, member: &str) -> bool {
        let is_empty = |part: &Value| part.as_object().is_some_and(Map::is_empty);
        self.0.get(member).is_some_and(|part| !is_empty(part))
    }
}

fn descend(
    parent: &PointerBuf,
    object: &Value,
    patch: &Map<String, Value>,
    operations: &mut Vec<PatchOperation>,
) {
    for (name, wanted) in patch {
        let path = parent.with_trailing_token(name.as_str());
        match (object.get(name), wanted) {
            (None, Value::Null) => {}
            (Some(_), Value::Null) => operations.push(set(path, None)),
            (Some(found @ Value::Object(_)), Value::Object(members)) => {
                descend(&path, found, members, operations);
            }
            (Some(found), _) if same(found, wanted) => {}
            _ => {
                // Merging into nothing drops the nulls.
                let mut value = Value::Null;
                json_patch::merge(&mut value, wanted);
                operations.push(set(path, Some(value)));
            }
        }
    }
}

/// The error for a strategic merge patch, whose meaning depends on tags in Kubernetes' Go types.
pub fn strategic_refusal(text: &str) -> Invalid {
    match documents(text) {
        Ok(documents) => {
            Invalid::new("strategic merge patches are not supported").hint(advice(&documents[0]))
        }
        Err(error) => error,
    }
}

/// What to do with a patch that kubectl would merge strategically.
pub(super) fn advice(patch: &Value) -> &'static str {
    if has_directive(patch) || has_list(patch) {
        "--type merge replaces a list whole, where a strategic patch merges its items; to change one \
         item, write an operation with its index: \
         {op: replace, path: /spec/template/spec/containers/0/image, value: IMAGE}"
    } else {
        "it has no lists, so --type merge does the same as kubectl's strategic merge"
    }
}

fn has_list(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().any(has_list),
        other => other.is_array(),
    }
}

fn has_directive(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.iter().any(|(name, member)| {
            DIRECTIVES.iter().any(|start| name.starts_with(start)) || has_directive(member)
        }),
        Value::Array(items) => items.iter().any(has_directive),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::edits::user_patch::apply;

    fn map() -> impl Strategy<Value = Value> {
        let leaf = prop::sample::select(vec![json!(null), json!(1), json!("x"), json!([null, 2])]);
        let members = |inner: BoxedStrategy<Value>| {
            prop::collection::btree_map("a|b|0|-|c/~d", inner, 0..4).prop_map(|map| json!(map))
        };
        members(leaf.prop_recursive(3, 16, 4, members).boxed())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_operations_do_what_the_merge_does_and_then_nothing(object in map(), patch in map()) {
            let merge: MergePatch = patch.to_string().parse().unwrap();
            let (mut ours, mut theirs) = (object.clone(), object.clone());
            apply(&mut ours, &merge.operations(&object)).unwrap();
            json_patch::merge(&mut theirs, &patch);
            prop_assert_eq!(&ours, &theirs);
            prop_assert!(merge.operations(&ours).is_empty());
        }
    }

    #[test]
    fn a_strategic_directive_is_not_taken_for_a_key() {
        let patch = "spec: {containers: [{name: a, $patch: delete}]}";
        let error = patch.parse::<MergePatch>().err().unwrap().one_line();
        assert!(
            error.contains("strategic merge patches are not supported")
                && error.contains("its index"),
            "{error}"
        );
    }
}
