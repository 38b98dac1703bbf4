//! A rule's `match` as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{At, Entries, Patterns, Scalar, TextOr, Texts, given};
use crate::model::selector::Operator;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeMatch {
    /// A label selector, as for `kubectl -l` or as in a manifest.
    #[serde(default, deserialize_with = "given")]
    pub selector: Option<At<TextOr<Selector>>>,
    /// Node names, with `*` and `?` as wildcards.
    #[serde(default, deserialize_with = "given")]
    pub names: Option<At<Texts>>,
    /// Label keys, each with a pattern for its value, or a list of them.
    #[serde(default, deserialize_with = "given")]
    pub labels: Option<At<Entries<Patterns>>>,
    /// Annotation keys, each with a pattern for its value, or a list of them.
    #[serde(default, deserialize_with = "given")]
    pub annotations: Option<At<Entries<Patterns>>>,
    /// Patterns for `spec.providerID`.
    #[serde(rename = "providerID", default, deserialize_with = "given")]
    pub provider_id: Option<At<Patterns>>,
    /// Patterns for fields of `status.nodeInfo`. A version also takes comparisons, as in ">=1.33".
    #[serde(default, deserialize_with = "given")]
    pub node_info: Option<At<NodeInfo>>,
    /// Resources of `status.capacity`, each with comparisons, as in ">=256Gi".
    #[serde(default, deserialize_with = "given")]
    pub capacity: Option<At<Entries>>,
    /// Conditions that the node must all have.
    #[serde(default, deserialize_with = "given")]
    pub conditions: Option<At<Vec<At<Condition>>>>,
    /// Leaves out the nodes that this matches.
    #[serde(default, deserialize_with = "given")]
    pub except: Option<At<Box<NodeMatch>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeInfo {
    #[serde(default, deserialize_with = "given")]
    pub architecture: Option<At<Patterns>>,
    #[serde(default, deserialize_with = "given")]
    pub container_runtime_version: Option<At<Patterns>>,
    #[serde(default, deserialize_with = "given")]
    pub kernel_version: Option<At<Patterns>>,
    #[serde(default, deserialize_with = "given")]
    pub kubelet_version: Option<At<Patterns>>,
    #[serde(default, deserialize_with = "given")]
    pub operating_system: Option<At<Patterns>>,
    #[serde(default, deserialize_with = "given")]
    pub os_image: Option<At<Patterns>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown; by default True.
    pub status: Option<Scalar>,
    /// How long it must have had that status, as in 5m.
    #[serde(rename = "for")]
    pub lasting: Option<At<Scalar>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretMatch {
    #[serde(default, deserialize_with = "given")]
    pub namespaces: Option<At<Texts>>,
    #[serde(default, deserialize_with = "given")]
    pub names: Option<At<Texts>>,
    #[serde(default, deserialize_with = "given")]
    pub types: Option<At<Texts>>,
    #[serde(default, deserialize_with = "given")]
    pub selector: Option<At<TextOr<Selector>>>,
    /// Leaves out the Secrets that this matches.
    #[serde(default, deserialize_with = "given")]
    pub except: Option<At<Box<SecretMatch>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Option<Entries>,
    pub match_expressions: Option<Vec<Expression>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    pub key: At<String>,
    pub operator: Operator,
    pub values: Option<Vec<Scalar>>,
}
