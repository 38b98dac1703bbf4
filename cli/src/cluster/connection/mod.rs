//! From flags and kubeconfig files to a connection, by the rules of kubectl's library, client-go.
//!
//! kube's loader and transport refuse or misread many files that kubectl takes, so they are not
//! used. A file imports only from the rows below its own:
//!
//! ```text
//! mod                  the connection: a session for each set of credentials
//! settings             flags over files: which server, as whom, by which route
//! credentials          which of a user's credentials count, and their renewal
//! exec oidc            credential plugins; the OIDC provider
//! client write_back    sockets, tunnels and HTTP; saving renewed tokens
//! tls proxy            whom to trust, and the client certificate; which proxy
//! flags kubeconfig     what people write
//! crypto               the ciphers and keys under TLS
//! ```

mod client;
mod credentials;
mod crypto;
mod exec;
mod flags;
mod kubeconfig;
mod oidc;
mod proxy;
mod settings;
mod tls;
mod write_back;

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, Response};
use tokio::sync::Mutex;
use tower::BoxError;

pub use self::client::{Body, root_cause};
use self::client::{Client, Route};
use self::credentials::{Credentials, Source};
pub use self::flags::ConnectionArgs;
use self::kubeconfig::Kubeconfig;
use self::settings::Settings;

pub struct Connection {
    /// The server's URL, with any path that it has and no `/` at the end.
    pub server: String,
    pub namespace: String,
    route: Route,
    headers: HeaderMap,
    source: Source,
    /// Locked during a renewal, so that requests share one run of a plugin.
    session: Mutex<Rc<Session>>,
}

/// One set of credentials, and the sockets that were opened with its certificate.
pub struct Session {
    credentials: Credentials,
    client: Client,
    refused: Cell<bool>,
}

impl Connection {
    /// Reads the kubeconfig and the credentials, running a plugin if there is one. Nothing is sent.
    pub fn prepare(args: &ConnectionArgs) -> Result<Self> {
        let settings = Settings::resolve(args)?;
        let credentials = settings.source.load()?;
        let session = Session {
            client: settings.route.client(credentials.certificate.clone())?,
            credentials,
            refused: Cell::new(false),
        };
        Ok(Self {
            server: settings.server,
            namespace: settings.namespace,
            route: settings.route,
            headers: settings.headers,
            source: settings.source,
            session: Mutex::new(Rc::new(session)),
        })
    }

    /// The session for the next request. Renewing one may wait for a person to log in.
    pub async fn session(&self) -> Result<Rc<Session>> {
        let mut session = self.session.lock().await;
        if session.refused.get() || session.credentials.have_expired() {
            let credentials = self.source.renew(&session.credentials).await?;
            // An open socket goes on speaking for the certificate of its handshake.
            let client = match credentials.certificate == session.credentials.certificate {
                true => session.client.clone(),
                false => self.route.client(credentials.certificate.clone())?,
            };
            *session = Rc::new(Session {
                credentials,
                client,
                refused: Cell::new(false),
            });
        }
        Ok(session.clone())
    }

    /// Notes a 401, and says whether the next session may fare better: a plugin can log in again.
    pub fn refuse(&self, session: &Session) -> bool {
        session.refused.set(self.source.is_plugin());
        session.refused.get()
    }

    pub async fn send(
        &self,
        session: &Session,
        mut request: Request<Bytes>,
    ) -> Result<Response<Body>, BoxError> {
        let headers = request.headers_mut();
        headers.extend(self.headers.clone());
        if let Some(authorization) = &session.credentials.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        session.client.send(request).await
    }
}

impl ConnectionArgs {
    /// Those of the kubeconfig that these flags name.
    pub(crate) fn context_names(&self) -> Result<Vec<String>> {
        let kubeconfig = Kubeconfig::find(self.kubeconfig.as_deref())?;
        Ok(kubeconfig.contexts.names().map(str::to_owned).collect())
    }
}
