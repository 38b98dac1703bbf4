//! kube's layers, put together as its own builder does. That builder takes no TLS settings from
//! outside, which `tls` needs, and no login for a SOCKS proxy.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::HeaderValue;
use http::header::USER_AGENT;
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, MaybeHttpsStream,
    ResolveServerName,
};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use nodestamp_shared::input::invalid::Invalid;
use rustls::{ClientConfig, pki_types::ServerName};
use secrecy::SecretString;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use super::proxy::{Proxy, Sockets};
use super::tls::{self, ClientCertificate};

const AGENT: &str = concat!("nodestamp/", env!("CARGO_PKG_VERSION"));
/// A shared connection that has died without a word must be found out.
const PING: Duration = Duration::from_secs(5);

/// How to reach one server.
pub struct Route {
    /// It holds no credentials, so kube runs no plugin.
    pub config: Config,
    pub proxy: Option<Proxy>,
}

/// What a client shows the server.
#[derive(Clone, Default)]
pub struct Login {
    pub token: Option<SecretString>,
    /// A user's name and password.
    pub basic: Option<(String, SecretString)>,
    pub certificate: Option<ClientCertificate>,
}

/// Each sends a request once, with no deadline.
pub struct Clients {
    /// Requests share one connection if the server speaks HTTP/2: a handshake costs more than a read.
    pub shared: Client,
    /// Each request under way has a connection of its own. That costs the server a tenth less for
    /// each of many, and a load balancer can spread them.
    pub apart: Client,
}

impl Route {
    pub fn clients(&self, login: &Login) -> Result<Clients> {
        let tls = tls::config(&self.config, login.certificate.clone());
        let tls = Arc::new(tls.context("cannot set up TLS")?);
        Ok(Clients {
            shared: self.client(login, self.connector(&tls, &["h2", "http/1.1"])?)?,
            apart: self.client(login, self.connector(&tls, &[])?)?,
        })
    }

    fn client(&self, login: &Login, connector: HttpsConnector<Sockets>) -> Result<Client> {
        let mut config = self.config.clone();
        config.auth_info.token = login.token.clone();
        (config.auth_info.username, config.auth_info.password) = login.basic.clone().unzip();
        let agent = HeaderValue::from_static(AGENT);
        config.headers.push((USER_AGENT, agent));
        let http = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING)
            .http2_keep_alive_timeout(PING)
            .build(connector);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(DecompressionLayer::new().gzip(!config.disable_compression))
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(Client::new(service, config.default_namespace))
    }

    /// `protocols` are those that it offers the server.
    fn connector(
        &self,
        tls: &Arc<ClientConfig>,
        protocols: &[&str],
    ) -> Result<HttpsConnector<Sockets>> {
        let names: Arc<dyn ResolveServerName + Send + Sync> = match &self.config.tls_server_name {
            Some(name) => {
                let name = ServerName::try_from(name.clone()).map_err(|_| {
                    Invalid::new(format!(
                        "tls-server-name {name:?} is not a name or an IP address"
                    ))
                })?;
                Arc::new(FixedServerNameResolver::new(name))
            }
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let sockets = match &self.proxy {
            // As in Go, an https:// proxy is checked with the server's TLS settings.
            Some(proxy) => {
                proxy.tunnel(HttpsConnector::new(tcp, tls.clone(), false, names.clone()))
            }
            None => Sockets::new(
                tcp.map_response(MaybeHttpsStream::Http)
                    .map_err(BoxError::from),
            ),
        };
        let mut tls = ClientConfig::clone(tls);
        tls.alpn_protocols = protocols.iter().map(|it| it.as_bytes().to_vec()).collect();
        Ok(HttpsConnector::new(sockets, Arc::new(tls), false, names))
    }
}
