//! The webhooks that are measured: nodestamp, OPA, and one that has its answer ready-made.

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::Command,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use nodestamp_tests::{
    Api, Daemon, NAMESPACE, Replica, Run, Standalone, eventually,
    net::{Listener, Port},
    pki::Pair,
    programs, scratch_file,
};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use crate::job;

static PAIR: LazyLock<Pair> = LazyLock::new(|| Standalone::ca().server(&["127.0.0.1"]));

#[derive(Clone, Copy)]
pub enum Cores {
    /// The load takes the second.
    First,
    All,
}

impl Cores {
    fn command(self, program: PathBuf) -> Command {
        match self {
            Self::First => Run::new("taskset").args(["-c", "0"]).args([program]),
            Self::All => Run::new(program),
        }
        .into_command()
    }
}

#[derive(Clone, Copy)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: &'static str,
}

impl Endpoint {
    pub fn of(replica: &Replica, path: &'static str) -> Self {
        Self {
            address: replica.address(),
            path,
        }
    }

    pub fn ask(self, review: &str) -> nodestamp_tests::Response {
        let client = Api::new(
            &format!("https://{}", self.address),
            &Standalone::ca().pem(),
            None,
            None,
        );
        client.request("POST", self.path, "application/json", review.to_owned())
    }
}

pub fn nodestamp(policy: &str, cores: Cores) -> Standalone {
    Standalone::with_command(cores.command(programs::built("nodestamp-webhook")), policy)
}

/// For a policy that only a server with a cluster takes.
pub fn nodestamp_on(cluster: &Api, policy: &str, cores: Cores) -> Standalone {
    cluster.ensure_namespace(NAMESPACE);
    let mut command = cores.command(programs::built("nodestamp-webhook"));
    command.args(["--kubeconfig", cluster.kubeconfig()]);
    Standalone::with_command(command, policy)
}

pub struct Opa {
    pub daemon: Daemon,
    pub endpoint: Endpoint,
    _port: Port,
}

impl Opa {
    pub fn start(cores: Cores) -> Self {
        let rule = |pool| json!({"pool": pool, "tier": pool, "taint": {"key": "example.com/only", "value": pool, "effect": "NoSchedule"}});
        let rules: Vec<_> = job::pools(job::USUAL_RULES).iter().map(rule).collect();
        let (port, (cert, key)) = (Port::reserve(), PAIR.files());
        let mut daemon = Daemon::start(cores.command(programs::find("opa")).args([
            "run",
            "--server",
            "--skip-version-check",
            "--log-level=error",
            &format!("--addr={}", port.address()),
            &format!("--tls-cert-file={cert}"),
            &format!("--tls-private-key-file={key}"),
            &scratch_file("opa.rego", include_str!("peers/opa.rego")),
            &scratch_file("rules.json", json!({"rules": rules}).to_string()),
        ]));
        let endpoint = Endpoint {
            address: port.address(),
            path: "/",
        };
        eventually("OPA answers", || {
            daemon.assert_running();
            endpoint.ask(job::CREATION).is_ok()
        });
        Self {
            daemon,
            endpoint,
            _port: port,
        }
    }
}

/// Answers every review with this base64 patch, and reads nothing of it but its uid.
pub fn ready_made(patch: &Value) -> Listener {
    let mut config = Arc::unwrap_or_clone(PAIR.server_config());
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let rest: Arc<str> =
        format!(r#"","allowed":true,"patchType":"JSONPatch","patch":{patch}}}}}"#).into();
    let answer = move |request: http::Request<Incoming>| {
        let rest = rest.clone();
        async move {
            let body = request.collect().await?.to_bytes();
            let head = String::from_utf8_lossy(&body[..200]);
            let uid = &head
                .split_once(r#""uid":""#)
                .expect("the uid comes first")
                .1[..36];
            let text = format!(
                r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}{rest}"#
            );
            let response = http::Response::builder().header(CONTENT_TYPE, "application/json");
            Ok::<_, hyper::Error>(
                response
                    .body(Full::new(Bytes::from(text)))
                    .expect("a valid header"),
            )
        }
    };
    Listener::start(move |stream| {
        let (acceptor, answer) = (acceptor.clone(), answer.clone());
        async move {
            if let Ok(stream) = acceptor.accept(stream).await {
                let builder = auto::Builder::new(TokioExecutor::new());
                let _ = builder
                    .serve_connection(TokioIo::new(stream), service_fn(answer))
                    .await;
            }
        }
    })
}
