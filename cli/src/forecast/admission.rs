//! One write through `/mutate` and `/validate`, for `policy simulate` and `policy test`.

use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;
use json_patch::PatchOperation;
use nodestamp_shared::admission::{Context, Review};
use nodestamp_shared::fleet::status::DEFAULT_NAMESPACE;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::plan::Change;
use nodestamp_shared::model::untyped::is_core;
use nodestamp_shared::policy::Policy;
use nodestamp_shared::secrets::rules;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::install;
use crate::console::{input, terminal};
use crate::source::{self, name_of, namespace_of};

pub const SAME_OBJECT: &str = "an update keeps the kind, the name and the namespace";

/// With `new` alone a creation, with both an update, and with `old` alone a deletion.
pub struct Request<'a> {
    pub old: Option<Value>,
    pub new: Option<Value>,
    pub user: Option<&'a str>,
    pub groups: &'a [String],
    pub subresource: Option<&'a str>,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub operation: &'static str,
    pub allowed: bool,
    pub changes: Vec<Change>,
    pub patch: Vec<PatchOperation>,
    pub warnings: Vec<String>,
    pub denials: Vec<String>,
    /// As it would be stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Value>,
}

impl Request<'_> {
    pub fn subject(&self) -> &Value {
        (self.new.as_ref().or(self.old.as_ref())).unwrap_or(&Value::Null)
    }

    /// Those of the old and the new object, if they are not one object.
    pub fn mismatched_titles(&self) -> Option<(String, String)> {
        let (old, new) = (title(self.old.as_ref()?), title(self.new.as_ref()?));
        (old != new).then_some((old, new))
    }

    pub fn admit(&self, policy: &Policy, now: Timestamp) -> Result<Outcome> {
        let (subject, excluded) = (
            self.subject(),
            install::default_exclusions(DEFAULT_NAMESPACE),
        );
        let exempt =
            is_core(subject, "Secret") && rules::is_exempt(&source::secret(subject)?, &excluded);
        if exempt {
            terminal::note("the chart keeps this Secret from the webhook, so no rule applies");
        }
        let request = json!({
            "uid": "simulated",
            "kind": {"kind": subject["kind"]},
            "subResource": self.subresource,
            "userInfo": user(self.user.unwrap_or("someone"), self.groups),
            "object": self.new,
            "oldObject": self.old,
        });
        review((!exempt).then_some(policy), request, now)
    }
}

/// The file's one node or Secret. `namespace` is for a Secret that names none.
pub fn read_one(path: &Path, namespace: &str) -> Result<Value> {
    let mut objects = source::read_objects(path)?;
    objects.retain(|object| is_core(object, "Node") || is_core(object, "Secret"));
    let found = objects.len();
    let Some(mut object) = objects.pop().filter(|_| found == 1) else {
        let problem = format!("{}: it has {found} nodes and Secrets", input::name(path));
        bail!(Invalid::new(problem).hint("give exactly one; `policy plan --objects` takes many"));
    };
    if is_core(&object, "Secret") && namespace_of(&object).is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    Ok(object)
}

pub fn title(object: &Value) -> String {
    let name = object["metadata"]["generateName"]
        .as_str()
        .filter(|_| name_of(object).is_empty());
    let name = name.unwrap_or(name_of(object));
    match is_core(object, "Secret") {
        true => format!("secret/{name} -n {}", namespace_of(object)),
        false => format!("node/{name}"),
    }
}

/// The user, with the groups that follow from the name.
fn user(name: &str, groups: &[String]) -> Value {
    let mut groups = groups.to_vec();
    groups.push("system:authenticated".into());
    match name.split(':').collect::<Vec<_>>()[..] {
        ["system", "node", _] => groups.push("system:nodes".into()),
        ["system", "serviceaccount", namespace, _] => {
            groups.push("system:serviceaccounts".into());
            groups.push(format!("system:serviceaccounts:{namespace}"));
        }
        _ => {}
    }
    json!({"username": name, "groups": groups})
}

/// As the API server does it: mutate, apply the patch, then validate the result.
fn review(policy: Option<&Policy>, mut request: Value, now: Timestamp) -> Result<Outcome> {
    let operation = match (&request["oldObject"], &request["object"]) {
        (Value::Null, _) => "CREATE",
        (_, Value::Null) => "DELETE",
        _ => "UPDATE",
    };
    request["operation"] = operation.into();
    let mut review = json!({"apiVersion": "admission.k8s.io/v1", "request": request});
    let context = Context {
        policy,
        server: None,
        config_map: None,
        now,
    };
    let mutated = Review::parse(review.to_string().as_bytes())?.mutate(&context);
    json_patch::patch(&mut review["request"]["object"], &mutated.plan.patch)?;
    let validated = Review::parse(review.to_string().as_bytes())?.validate(&context);
    let (allowed, object) = (
        validated.denials.is_empty(),
        review["request"]["object"].take(),
    );
    let warnings = [mutated.shown_warnings(), validated.shown_warnings()].concat();
    let plan = mutated.plan.without_bookkeeping();
    Ok(Outcome {
        operation,
        allowed,
        changes: plan.changes,
        patch: plan.patch,
        warnings,
        denials: validated.denials,
        object: Some(object).filter(|object| allowed && !object.is_null()),
    })
}
