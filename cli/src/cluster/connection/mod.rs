//! From flags and kubeconfig files to a [`kube::Client`].
//!
//! Each file is a layer for kubeconfigs that kubectl takes and kube alone would refuse or misread,
//! and says which. It imports only from the rows below its own:
//!
//! ```text
//! mod                  a client for each set of credentials
//! settings             flags over files: which server, as whom, by which route
//! credentials          which of a user's credentials count, and their renewal
//! exec oidc            credential plugins; the OIDC provider
//! client write_back    kube's layers, put together; saving renewed tokens
//! tls proxy kuberc     pinned and old certificates; which proxy; which plugins may run
//! flags kubeconfig     what people write
//! ```

mod client;
mod credentials;
mod exec;
mod flags;
mod kubeconfig;
mod kuberc;
mod oidc;
mod proxy;
mod settings;
mod tls;
mod write_back;

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use tokio::sync::Mutex;

use self::client::{Clients, Route};
use self::credentials::{Credentials, Source};
pub use self::flags::ConnectionArgs;
use self::kubeconfig::{CONTEXT, Files};
use self::settings::Settings;

pub struct Connection {
    /// The server's URL, with any path that it has and no `/` at the end.
    pub server: String,
    pub namespace: String,
    route: Route,
    source: Source,
    /// Locked during a renewal, so that requests share one run of a plugin.
    session: Mutex<Rc<Session>>,
}

/// One set of credentials. It has sockets of its own, as a socket speaks for its first certificate.
pub struct Session {
    pub clients: Clients,
    credentials: Credentials,
    refused: Cell<bool>,
}

impl Session {
    fn new(route: &Route, credentials: Credentials) -> Result<Rc<Self>> {
        Ok(Rc::new(Self {
            clients: route.clients(&credentials.login)?,
            credentials,
            refused: Cell::new(false),
        }))
    }
}

impl Connection {
    /// Reads the kubeconfig and the credentials, running a plugin if there is one. Nothing is sent.
    pub fn prepare(args: &ConnectionArgs) -> Result<Self> {
        let Settings { route, source } = Settings::resolve(args)?;
        let server = route.config.cluster_url.to_string();
        Ok(Self {
            server: server.trim_end_matches('/').to_owned(),
            namespace: route.config.default_namespace.clone(),
            session: Mutex::new(Session::new(&route, source.load()?)?),
            route,
            source,
        })
    }

    /// The session for the next request. Renewing one may wait for a person to log in.
    pub async fn session(&self) -> Result<Rc<Session>> {
        let mut session = self.session.lock().await;
        if session.refused.get() || session.credentials.have_expired() {
            let credentials = self.source.renew(&session.credentials).await?;
            *session = Session::new(&self.route, credentials)?;
        }
        Ok(session.clone())
    }

    /// Notes a 401, and says whether the next session may fare better: a plugin can log in again.
    pub fn refuse(&self, session: &Session) -> bool {
        session.refused.set(self.source.is_plugin());
        session.refused.get()
    }
}

impl ConnectionArgs {
    /// Those of the kubeconfig that these flags name.
    pub(crate) fn context_names(&self) -> Result<Vec<String>> {
        let files = Files::find(self.kubeconfig.as_deref())?;
        Ok(files.names(CONTEXT).map(str::to_owned).collect())
    }
}
