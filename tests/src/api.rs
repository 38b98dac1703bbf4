//! A blocking JSON client for one server and one identity.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WARNING};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use crate::net::RUNTIME;
use crate::pki::{self, Pair};
use crate::{DEADLINE, Output, Run, fixtures, paths, scratch_file, unique};

pub type BoxError = Box<dyn Error + Send + Sync>;

/// Cheap to clone, and usable from any thread. Paths may carry a query.
#[derive(Clone)]
pub struct Api(Arc<Inner>);

struct Inner {
    url: String,
    ca: String,
    certificate: Option<Pair>,
    token: Option<String>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    kubeconfig: OnceLock<String>,
}

#[derive(Debug, Default)]
pub struct Response {
    /// The HTTP status, or 0 when no answer came; `text` then says why.
    pub code: u16,
    /// Null unless the answer is JSON.
    pub body: Value,
    pub text: String,
    /// The texts of the `Warning` headers.
    pub warnings: Vec<String>,
}

impl Response {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.code)
    }

    /// The body of a 2xx answer. Panics on any other.
    #[track_caller]
    pub fn succeeds(self) -> Value {
        assert!(
            self.is_ok(),
            "the request failed with {}: {}",
            self.code,
            self.text
        );
        self.body
    }

    #[deprecated = "it reads as `Result::ok`; use `succeeds`"]
    #[track_caller]
    pub fn ok(self) -> Value {
        self.succeeds()
    }

    /// The message of an answer with this status. Panics on any other.
    #[track_caller]
    pub fn refused(self, code: u16) -> String {
        assert_eq!(self.code, code, "{}", self.text);
        self.body["message"]
            .as_str()
            .unwrap_or(&self.text)
            .to_owned()
    }
}

impl Api {
    /// A client for any loopback server, `https://` (trusting the PEM `ca`) or `http://`.
    pub fn new(url: &str, ca: &str, certificate: Option<Pair>, token: Option<String>) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnector::from((tcp, pki::client_config(ca, certificate.as_ref())));
        Self(Arc::new(Inner {
            url: url.to_owned(),
            ca: ca.to_owned(),
            certificate,
            token,
            client: Client::builder(TokioExecutor::new()).build(connector),
            kubeconfig: OnceLock::new(),
        }))
    }

    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// The path of a self-contained kubeconfig. Its cluster, user and context are named `test`.
    pub fn kubeconfig(&self) -> &str {
        self.0.kubeconfig.get_or_init(|| {
            let encode = |pem: &str| BASE64_STANDARD.encode(pem);
            let mut user = json!({});
            if let Some(pair) = &self.0.certificate {
                user["client-certificate-data"] = encode(&pair.cert).into();
                user["client-key-data"] = encode(&pair.key).into();
            }
            if let Some(token) = &self.0.token {
                user["token"] = token.as_str().into();
            }
            let cluster =
                json!({"server": self.0.url, "certificate-authority-data": encode(&self.0.ca)});
            let config = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "test", "user": user}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            });
            scratch_file("kubeconfig", format!("{config:#}"))
        })
    }

    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path, "application/json", "")
    }

    /// POSTs to a collection.
    pub fn create(&self, path: &str, object: &Value) -> Response {
        self.request("POST", path, "application/json", object.to_string())
    }

    pub fn put(&self, path: &str, object: &Value) -> Response {
        self.request("PUT", path, "application/json", object.to_string())
    }

    pub fn json_patch(&self, path: &str, operations: &Value) -> Response {
        self.request(
            "PATCH",
            path,
            "application/json-patch+json",
            operations.to_string(),
        )
    }

    pub fn merge_patch(&self, path: &str, patch: &Value) -> Response {
        self.request(
            "PATCH",
            path,
            "application/merge-patch+json",
            patch.to_string(),
        )
    }

    pub fn strategic_patch(&self, path: &str, patch: &Value) -> Response {
        self.request(
            "PATCH",
            path,
            "application/strategic-merge-patch+json",
            patch.to_string(),
        )
    }

    /// A forced server-side apply, by the field manager `test`.
    pub fn apply(&self, path: &str, object: &Value) -> Response {
        let separator = if path.contains('?') { '&' } else { '?' };
        let path = format!("{path}{separator}fieldManager=test&force=true");
        self.request(
            "PATCH",
            &path,
            "application/apply-patch+yaml",
            object.to_string(),
        )
    }

    pub fn delete(&self, path: &str) -> Response {
        self.request("DELETE", path, "application/json", "")
    }

    pub fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: impl Into<Bytes>,
    ) -> Response {
        let headers = HeaderMap::from_iter([(
            CONTENT_TYPE,
            content_type.parse().expect("a valid content type"),
        )]);
        let exchange = async {
            let (head, body) = self
                .send(method, path, headers, body.into())
                .await?
                .into_parts();
            let bytes = body.collect().await?.to_bytes();
            Ok::<_, BoxError>(Response {
                code: head.status.as_u16(),
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
                text: String::from_utf8_lossy(&bytes).into_owned(),
                warnings: head
                    .headers
                    .get_all(WARNING)
                    .iter()
                    .map(warning_text)
                    .collect(),
            })
        };
        RUNTIME
            .block_on(async { tokio::time::timeout(DEADLINE, exchange).await? })
            .unwrap_or_else(|error| Response {
                text: format!("{method} {path}: {error:?}"),
                ..Response::default()
            })
    }

    /// One exchange, whose answer is left unread.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<http::Response<Incoming>, BoxError> {
        if let Some(token) = &self.0.token {
            headers.insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        }
        let uri = format!("{}{path}", self.0.url);
        let mut request = http::Request::builder()
            .method(method)
            .uri(uri)
            .body(Full::new(body))?;
        *request.headers_mut() = headers;
        Ok(self.0.client.request(request).await?)
    }

    /// The events of a watch, until it ends or breaks. A refused watch has none.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let response = RUNTIME.block_on(self.send("GET", path, HeaderMap::new(), Bytes::new()));
        let accepted = response.ok().filter(|answer| answer.status().is_success());
        let mut body = accepted.map(http::Response::into_body);
        let mut unread = Vec::new();
        std::iter::from_fn(move || {
            loop {
                if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    let rest = unread.split_off(end + 1);
                    return serde_json::from_slice(&std::mem::replace(&mut unread, rest)).ok();
                }
                let frame = RUNTIME.block_on(body.as_mut()?.frame())?.ok()?;
                unread.extend_from_slice(frame.data_ref()?);
            }
        })
    }

    /// The items of a collection.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).succeeds()["items"].take()).unwrap_or_default()
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.get(&paths::node(name)).succeeds()
    }

    /// See [`fixtures::taints`].
    #[track_caller]
    pub fn taints(&self, node: &str) -> Vec<String> {
        fixtures::taints(&self.node(node))
    }

    #[track_caller]
    pub fn label(&self, node: &str, key: &str) -> Option<String> {
        self.node(node)["metadata"]["labels"][key]
            .as_str()
            .map(str::to_owned)
    }

    /// Creates a namespace of a [`unique`] name, ready for pods.
    #[track_caller]
    pub fn new_namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.ensure_namespace(&name);
        name
    }

    /// Creates the namespace, and the `default` service account that pods need, where missing.
    #[track_caller]
    pub fn ensure_namespace(&self, name: &str) {
        for (collection, name) in [
            (paths::NAMESPACES, name),
            (&paths::serviceaccounts(name), "default"),
        ] {
            let response = self.create(collection, &json!({"metadata": {"name": name}}));
            if response.code != 409 {
                response.succeeds();
            }
        }
    }

    /// Runs the built CLI as this identity. [`Run`] gives more control.
    pub fn nodestamp(&self, args: &[&str]) -> Output {
        Run::nodestamp().identity(self).args(args).output()
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        Run::kubectl().identity(self).args(args).output()
    }

    pub fn helm(&self, args: &[&str]) -> Output {
        Run::helm().identity(self).args(args).output()
    }
}

/// `299 - "text"`, quoted much as JSON is.
fn warning_text(header: &HeaderValue) -> String {
    let header = String::from_utf8_lossy(header.as_bytes());
    serde_json::from_str(header.trim_start_matches("299 - "))
        .unwrap_or_else(|_| header.into_owned())
}
