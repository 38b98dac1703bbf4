//! A node or a Secret as a test writes it, and the object that it stands for.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Map,
    input::{duration, invalid::Invalid},
    model::{condition::STATUSES, key, taint::Taint},
    policy::syntax::{At, Entries, Scalar},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Node")]
pub struct GivenNode {
    name: Scalar,
    labels: Option<Entries>,
    annotations: Option<Entries>,
    /// Each as `key[=value]:Effect`.
    taints: Option<Vec<At<String>>>,
    conditions: Option<Vec<GivenCondition>>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    node_info: Option<Entries>,
    capacity: Option<Entries>,
    /// How long ago it was created. By default a node that registers is new, and any other is old.
    age: Option<At<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Condition")]
struct GivenCondition {
    #[serde(rename = "type")]
    kind: String,
    status: At<Scalar>,
    /// How long it has had this status; by default no time at all.
    #[serde(rename = "for")]
    held: Option<At<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Secret")]
pub struct GivenSecret {
    name: Scalar,
    /// By default `default`.
    namespace: Option<Scalar>,
    /// By default `Opaque`.
    #[serde(rename = "type")]
    kind: Option<String>,
    labels: Option<Entries>,
    annotations: Option<Entries>,
    /// Values as plain text. Make them up: this file is no place for a real one.
    data: Option<Entries>,
}

pub(super) fn map(entries: Option<&Entries>) -> Map {
    let entries = entries.iter().flat_map(|entries| &entries.0);
    (entries.map(|(key, value)| (key.value.clone(), value.value.0.clone()))).collect()
}

pub(super) fn labels(entries: Option<&Entries>) -> Result<Map, Invalid> {
    for (key, value) in entries.iter().flat_map(|entries| &entries.0) {
        key.then(|key| key::check(key))?;
        value.then(|value| key::check_value(&value.0))?;
    }
    Ok(map(entries))
}

pub(super) fn taints(texts: Option<&Vec<At<String>>>) -> Result<Vec<Taint>, Invalid> {
    let texts = texts.into_iter().flatten();
    texts.map(|text| text.then(|text| text.parse())).collect()
}

fn ago(period: Option<&At<String>>, now: Timestamp) -> Result<Option<Timestamp>, Invalid> {
    let period = period.map(|text| text.then(|text| duration::parse(text)));
    Ok((period.transpose()?).map(|period| now.checked_sub(period).unwrap_or(Timestamp::MIN)))
}

impl GivenNode {
    pub fn object(self, now: Timestamp) -> Result<Value, Invalid> {
        let conditions = self.conditions.iter().flatten();
        let conditions: Result<Vec<_>, _> = conditions.map(|it| it.object(now)).collect();
        let mut node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": self.name.0,
                "creationTimestamp": ago(self.age.as_ref(), now)?,
                "labels": labels(self.labels.as_ref())?,
                "annotations": map(self.annotations.as_ref()),
            },
            "spec": {"taints": taints(self.taints.as_ref())?},
            "status": {"conditions": conditions?},
        });
        if let Some(id) = self.provider_id {
            node["spec"]["providerID"] = id.into();
        }
        for (field, entries) in [("nodeInfo", self.node_info), ("capacity", self.capacity)] {
            if entries.is_some() {
                node["status"][field] = json!(map(entries.as_ref()));
            }
        }
        Ok(node)
    }
}

impl GivenCondition {
    fn object(&self, now: Timestamp) -> Result<Value, Invalid> {
        let status = self.status.then(|Scalar(text)| {
            let mut statuses = STATUSES.into_iter();
            let status = statuses.find(|status| status.eq_ignore_ascii_case(text));
            status.ok_or_else(|| Invalid::new("the status is not True, False or Unknown"))
        })?;
        let since = ago(self.held.as_ref(), now)?.unwrap_or(now);
        Ok(json!({"type": self.kind, "status": status, "lastTransitionTime": since}))
    }
}

impl GivenSecret {
    pub fn object(self) -> Result<Value, Invalid> {
        let mut data = map(self.data.as_ref());
        for value in data.values_mut() {
            *value = BASE64_STANDARD.encode(&value);
        }
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.name.0,
                "namespace": self.namespace.map_or("default".into(), |name| name.0),
                "labels": labels(self.labels.as_ref())?,
                "annotations": map(self.annotations.as_ref()),
            },
            "type": self.kind.as_deref().unwrap_or("Opaque"),
            "data": data,
        }))
    }
}
