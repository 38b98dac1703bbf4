//! The request of an `admission.k8s.io/v1` AdmissionReview.

use std::borrow::Cow;

use serde::{Deserialize, de::IgnoredAny};

use super::abridge::without_statuses;
use crate::model::object::{Object, Text, or_default};

/// Above the largest review that objects within the API server's own limits give.
pub const MAX_REVIEW_BYTES: usize = 16 << 20;
/// Each item costs memory beyond its bytes. Two objects that etcd can store have fewer together.
pub const MAX_REVIEW_ITEMS: usize = 500_000;

/// The text never quotes the body, which may hold a Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the body is not JSON, at line {0}, column {1}")]
    Syntax(usize, usize),
    #[error("the body is not an AdmissionReview with a request, at line {0}, column {1}")]
    Shape(usize, usize),
    #[error("the body is not an admission.k8s.io/v1 AdmissionReview")]
    Version,
    #[error("the review has more than {MAX_REVIEW_ITEMS} items")]
    TooManyItems,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Kind {
    Node,
    Secret,
    ConfigMap,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Default, Deserialize)]
struct User<'a> {
    #[serde(borrow, default)]
    username: Cow<'a, str>,
    #[serde(borrow, default, deserialize_with = "or_default")]
    groups: Vec<Text<'a>>,
}

/// Who makes the request, and through which endpoint.
pub(super) struct Caller<'a> {
    user: User<'a>,
    pub through_status: bool,
}

impl Caller<'_> {
    pub fn name(&self) -> &str {
        &self.user.username
    }

    pub fn groups(&self) -> &[impl AsRef<str>] {
        &self.user.groups
    }

    pub fn is_kubelet(&self) -> bool {
        self.user
            .groups
            .iter()
            .any(|group| group.0 == "system:nodes")
    }
}

pub struct Review<'a> {
    pub(super) uid: Cow<'a, str>,
    pub(super) name: Cow<'a, str>,
    pub kind: Kind,
    pub dry_run: bool,
    pub(super) operation: Operation,
    pub(super) caller: Caller<'a>,
    pub(super) object: Option<Object<'a>>,
    pub(super) old_object: Option<Object<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a, O> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    request: Request<'a, O>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a, O> {
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    kind: GroupKind<'a>,
    operation: Operation,
    #[serde(borrow)]
    name: Option<Text<'a>>,
    namespace: Option<String>,
    #[serde(borrow)]
    sub_resource: Option<Text<'a>>,
    #[serde(borrow, default)]
    user_info: User<'a>,
    dry_run: Option<bool>,
    object: Option<O>,
    old_object: Option<O>,
}

#[derive(Deserialize)]
struct GroupKind<'a> {
    #[serde(borrow, default)]
    group: Cow<'a, str>,
    kind: Kind,
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        if has_too_many_items(body) {
            return Err(Malformed::TooManyItems);
        }
        match serde_json::from_slice::<Envelope<Object>>(body) {
            Ok(envelope) => Self::new(envelope, Some),
            // Another kind's `spec` or `data` can have any shape, and is none of our business.
            Err(error) => match serde_json::from_slice::<Envelope<IgnoredAny>>(body)
                .map(|other| Self::new(other, |_| None))
            {
                Ok(Ok(review)) if review.kind == Kind::Other => Ok(review),
                _ if serde_json::from_slice::<IgnoredAny>(body).is_ok() => {
                    Err(Malformed::Shape(error.line(), error.column()))
                }
                _ => Err(Malformed::Syntax(error.line(), error.column())),
            },
        }
    }

    /// As [`Self::parse`], and quicker for the update of a node. The review may borrow from `scratch`.
    pub fn parse_abridged(body: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Self, Malformed> {
        if body.len() <= MAX_REVIEW_ITEMS
            && let Some(abridged) = without_statuses(body)
        {
            *scratch = abridged;
            if let Ok(review) = Self::parse(scratch) {
                return Ok(review);
            }
        }
        // An error gives its place in the body as it was sent.
        Self::parse(body)
    }

    fn new<O>(
        envelope: Envelope<'a, O>,
        read: fn(O) -> Option<Object<'a>>,
    ) -> Result<Self, Malformed> {
        if envelope.api_version != "admission.k8s.io/v1" {
            return Err(Malformed::Version);
        }
        let request = envelope.request;
        let [object, old_object] = [request.object, request.old_object].map(|object| {
            let mut object = read(object?)?;
            object.metadata.namespace = object
                .metadata
                .namespace
                .or_else(|| request.namespace.clone());
            Some(object)
        });
        Ok(Self {
            uid: request.uid,
            name: request.name.map(|name| name.0).unwrap_or_default(),
            kind: if request.kind.group.is_empty() {
                request.kind.kind
            } else {
                Kind::Other
            },
            dry_run: request.dry_run.unwrap_or_default(),
            operation: request.operation,
            caller: Caller {
                user: request.user_info,
                through_status: request.sub_resource.is_some_and(|name| name.0 == "status"),
            },
            object,
            old_object,
        })
    }
}

/// The cheaper bounds come first: few reviews get as far as the exact count.
fn has_too_many_items(body: &[u8]) -> bool {
    body.len() > MAX_REVIEW_ITEMS
        && body.iter().filter(|byte| **byte == b',').count() >= MAX_REVIEW_ITEMS
        && count_items(body) > MAX_REVIEW_ITEMS
}

/// The commas outside strings, plus one.
fn count_items(body: &[u8]) -> usize {
    let (mut items, mut in_string, mut escaped) = (1, false, false);
    for byte in body {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b',' if !in_string => items += 1,
            _ => {}
        }
    }
    items
}
