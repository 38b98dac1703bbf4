//! What the parts of the server share.

use std::sync::OnceLock;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{source::InForce, telemetry::metrics::Metrics, tls::Tls};

pub struct Shared {
    pub in_force: watch::Receiver<InForce>,
    pub metrics: Metrics,
    pub tls: Tls,
    pub namespace: String,
    pub policy_config_map: String,
    /// The server's own user name, once the API server has told it.
    pub user: OnceLock<String>,
    pub stopping: CancellationToken,
}
