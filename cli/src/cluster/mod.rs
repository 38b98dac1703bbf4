//! The API server, as untyped JSON: typed structs would drop the fields that they do not know.

mod address;
mod connection;
mod discovery;
mod error;
mod headers;
mod http;
pub(crate) mod install;
mod kind;
mod list;
mod optional;
pub(crate) mod rollout;
mod served;
mod watch;

use ::http::Method;
use anyhow::{Context, Result};
use json_patch::Patch;
use nodestamp_shared::secrets::redact::Scrubber;
use nodestamp_shared::workloads;
use serde_json::{Value, json};

use self::address::Url;
pub use self::address::{Filter, Target};
use self::connection::Connection;
pub use self::connection::ConnectionArgs;
pub use self::error::ApiError;
pub(crate) use self::http::retry_delay;
use self::http::{Http, Request};
pub use self::kind::Kind;
pub(crate) use self::list::Freshness;

/// Enough to use each of several connections more than once.
const MANY_WRITES: usize = 100;

/// A connection to one cluster.
pub struct Cluster {
    http: Http,
    namespace: String,
    /// How many objects a list asks for at a time. 0 is all.
    pub page_size: usize,
}

/// How a drain ends a pod.
#[derive(Clone, Copy, Default)]
pub struct Deletion {
    /// It is deleted, and no budget is asked.
    pub skips_eviction: bool,
    /// In place of the pod's own.
    pub grace_seconds: Option<u32>,
}

/// Whether the server stores a write or only checks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    Store,
    DryRun,
}

impl Cluster {
    /// Reads the kubeconfig and credentials. Nothing is sent yet.
    pub fn connect(args: &ConnectionArgs) -> Result<Self> {
        let connection = Connection::prepare(args)?;
        let namespace = connection.namespace.clone();
        let http = Http::new(connection, args.request_timeout, args.verbose > 0);
        Ok(Self {
            http,
            namespace,
            page_size: list::PAGE_SIZE,
        })
    }

    /// From `-n`, or else the context.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Says that so many writes are about to be sent, side by side.
    pub(crate) fn expect_writes(&self, count: usize) {
        self.http.sends_many.set(count >= MANY_WRITES);
    }

    /// Whether `error` would be the fate of every other request too.
    pub fn is_down(&self, error: &ApiError) -> bool {
        !self.http.has_answered() && matches!(error.code(), None | Some(401))
    }

    /// The object, or `None` if there is none of that name.
    pub async fn get(&self, target: &Target) -> Result<Option<Value>, ApiError> {
        match self.http.json(&Request::get(target.url())).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Sends `patch` as it is. `current` is the object that it was made for.
    pub async fn patch(
        &self,
        target: &Target,
        current: &Value,
        patch: &Patch,
        commit: Commit,
    ) -> Result<Value, ApiError> {
        let url = write_url(target.url(), commit);
        let body = ("application/json-patch+json", &json!(patch));
        self.write(Method::PATCH, target, url, body, current).await
    }

    pub async fn create(
        &self,
        target: &Target,
        object: &Value,
        commit: Commit,
    ) -> Result<Value, ApiError> {
        let url = write_url(target.collection_url(), commit);
        let body = ("application/json", object);
        self.write(Method::POST, target, url, body, object).await
    }

    /// Creates the object in a dry run, and returns the warnings, which come with an error too.
    pub async fn rehearse(
        &self,
        target: &Target,
        object: &Value,
    ) -> (Vec<String>, Option<ApiError>) {
        let warnings = std::cell::RefCell::default();
        let request = Request {
            method: Method::POST,
            body: Some(("application/json", object.to_string().into())),
            warnings: Some(&warnings),
            ..Request::get(write_url(target.collection_url(), Commit::DryRun))
        };
        let error = self.http.json::<Value>(&request).await.err();
        (warnings.take(), error)
    }

    /// The name by which the server knows whoever makes these requests.
    pub async fn user_name(&self) -> Result<String> {
        let review = r#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;
        let url = Url("/apis/authentication.k8s.io/v1/selfsubjectreviews".to_owned());
        let request = Request {
            method: Method::POST,
            body: Some(("application/json", review.into())),
            ..Request::get(url)
        };
        let answer: Value = self.http.json(&request).await?;
        let name = answer["status"]["userInfo"]["username"].as_str();
        Ok(name.context("the server names no user")?.to_owned())
    }

    /// Sends the request, once.
    pub(crate) async fn move_pod(
        &self,
        request: &workloads::Request,
        deletion: Deletion,
    ) -> Result<(), ApiError> {
        let mut target = Target::new(Kind::of("Pod"), request.pod.namespace(), &request.pod.name);
        let mut body = request.body();
        if let Some(seconds) = deletion.grace_seconds.filter(|_| request.evicts()) {
            body["deleteOptions"]["gracePeriodSeconds"] = seconds.into();
        }
        let (method, body) = match request.evicts() {
            false => (Method::PATCH, body),
            true if deletion.skips_eviction => (Method::DELETE, body["deleteOptions"].take()),
            true => (Method::POST, body),
        };
        target.subresource = (method == Method::POST).then(|| "eviction".to_owned());
        let request = Request {
            method,
            body: Some((request.content_type(), body.to_string().into())),
            may_be_throttled: false,
            ..Request::get(target.url().query("fieldManager", "nodestamp"))
        };
        self.http.json::<Value>(&request).await.map(drop)
    }

    /// Deletes `current` only: a 409 if the object has changed since. Returns what remains of an
    /// object that finalizers hold back.
    pub async fn delete(
        &self,
        target: &Target,
        current: &Value,
        commit: Commit,
    ) -> Result<Option<Value>, ApiError> {
        let metadata = &current["metadata"];
        let options = json!({
            "preconditions": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]},
            "dryRun": (commit == Commit::DryRun).then_some(["All"]),
        });
        let body = ("application/json", &options);
        let answer = self
            .write(Method::DELETE, target, target.url(), body, current)
            .await?;
        Ok(Some(answer).filter(|answer| answer["metadata"]["finalizers"][0].is_string()))
    }

    async fn write(
        &self,
        method: Method,
        target: &Target,
        url: Url,
        (content_type, body): (&'static str, &Value),
        object: &Value,
    ) -> Result<Value, ApiError> {
        let scrubber = target.kind.is_secret().then(|| Scrubber::new(object, body));
        let request = Request {
            method,
            body: Some((content_type, body.to_string().into())),
            scrubber: scrubber.as_ref(),
            ..Request::get(url)
        };
        self.http.json(&request).await
    }
}

fn write_url(url: Url, commit: Commit) -> Url {
    url.query("fieldManager", "nodestamp")
        .query("fieldValidation", "Strict")
        .query("dryRun", (commit == Commit::DryRun).then_some("All"))
}

/// They are often the larger half of an object, and no plan reads them.
pub fn drop_managed_fields(object: &mut Value) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
}

/// An object's resourceVersion.
pub fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap_or_default()
}
