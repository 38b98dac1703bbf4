//! The command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use nodestamp_shared::input::duration;

use crate::{telemetry::logging, tls};

/// Enforces a nodestamp policy: as an admission webhook, and on the nodes that already exist.
///
/// With --policy-file and --tls-cert and no --kubeconfig, it needs no cluster and does admission alone.
#[derive(clap::Parser, Debug)]
#[command(version)]
pub struct Flags {
    /// Where to serve /mutate and /validate, over TLS
    #[arg(
        long,
        env = "NODESTAMP_LISTEN",
        value_name = "ADDRESS",
        default_value = "0.0.0.0:8443"
    )]
    pub listen: SocketAddr,

    /// Where to serve /healthz, /readyz, /metrics and /policy
    #[arg(
        long,
        env = "NODESTAMP_ADMIN_LISTEN",
        value_name = "ADDRESS",
        default_value = "0.0.0.0:8080"
    )]
    pub admin_listen: SocketAddr,

    /// Reach the cluster through this file instead of the pod's service account
    #[arg(long, env = "NODESTAMP_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The namespace of the policy, the Lease, the status and the certificates
    #[arg(long, env = "NODESTAMP_NAMESPACE", value_name = "NAME", default_value = "nodestamp-system", value_parser = name)]
    pub namespace: String,

    /// The ConfigMap whose key policy.yaml is the policy
    #[arg(long, env = "NODESTAMP_POLICY_CONFIGMAP", value_name = "NAME", default_value = "nodestamp-policy", value_parser = name)]
    pub policy_configmap: String,

    /// Follow the policy in this file instead
    #[arg(
        long,
        env = "NODESTAMP_POLICY_FILE",
        value_name = "FILE",
        conflicts_with = "policy_configmap"
    )]
    pub policy_file: Option<PathBuf>,

    #[command(flatten)]
    pub tls: tls::Flags,

    /// This replica's name in the Lease [default: the host name and a random suffix]
    #[arg(long, env = "NODESTAMP_IDENTITY", value_name = "NAME")]
    pub identity: Option<String>,

    /// How long after a leader's last renewal another replica takes over
    #[arg(long, env = "NODESTAMP_LEASE_DURATION", value_name = "DURATION", default_value = "15s", value_parser = at_least_a_second)]
    pub lease_duration: Duration,

    /// How long to go on serving after SIGTERM, while the Service stops sending requests
    #[arg(long, env = "NODESTAMP_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "5s", value_parser = duration::parse)]
    pub shutdown_delay: Duration,

    /// How long a client has for its first request, and for each request's body
    #[arg(long, env = "NODESTAMP_READ_TIMEOUT", value_name = "DURATION", default_value = "5s", value_parser = at_least_a_second)]
    pub read_timeout: Duration,

    /// How long a connection may go without a request; keep it above the API server's 90s
    #[arg(long, env = "NODESTAMP_IDLE_TIMEOUT", value_name = "DURATION", default_value = "2m", value_parser = at_least_a_second)]
    pub idle_timeout: Duration,

    /// The form of a log line
    #[arg(
        long,
        env = "NODESTAMP_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub log_format: logging::Format,

    /// One of error, warn, info, debug and trace; none logs a Secret's value
    #[arg(
        long,
        env = "NODESTAMP_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: tracing::Level,
}

impl Flags {
    pub fn needs_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.policy_file.is_none() || !self.tls.has_files()
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let valid = nodestamp_shared::model::key::is_subdomain(text);
    valid
        .then(|| text.to_owned())
        .ok_or("use lower-case letters, digits, '-' and '.'")
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let parsed = duration::parse(text).map_err(|error| error.one_line())?;
    (parsed >= Duration::from_secs(1))
        .then_some(parsed)
        .ok_or_else(|| "use 1s or more".to_owned())
}
