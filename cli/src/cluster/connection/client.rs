//! An HTTP client for one server: sockets, directly or through a proxy, then TLS and gzip.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName,
};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::ServerName;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};
use tower_http::decompression::Decompression;

use super::proxy::{Protocol, Proxy, is_tls};
use super::tls::{ClientCertificate, Trust};

const AGENT: &str = concat!("nodestamp/", env!("CARGO_PKG_VERSION"));

pub type Body = UnsyncBoxBody<Bytes, BoxError>;
type Connector = HttpsConnector<BoxCloneSyncService<Uri, Socket, BoxError>>;

/// How to reach one server.
pub struct Route {
    pub server: Uri,
    pub proxy: Option<Proxy>,
    pub trust: Trust,
    /// The name to expect in the certificate, in place of the server's host.
    pub server_name: Option<ServerName<'static>>,
    pub compress: bool,
}

impl Route {
    pub fn client(&self, certificate: Option<ClientCertificate>) -> Result<Client> {
        let uses_tls = is_tls(&self.server) || self.proxy.iter().any(|it| is_tls(&it.address));
        // Without TLS, the system's authorities are not read, and may be missing.
        let nobody = Trust::Listed(Vec::new());
        let trust = if uses_tls { &self.trust } else { &nobody };
        let tls = Arc::new(trust.config(certificate).context("cannot set up TLS")?);
        let names: Arc<dyn ResolveServerName + Send + Sync> = match self.server_name.clone() {
            Some(name) => Arc::new(FixedServerNameResolver::new(name)),
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // As in Go, an https:// proxy is checked with the server's TLS settings.
        let to_proxy = HttpsConnector::new(tcp.clone(), tls.clone(), false, names.clone());
        let proxy = self.proxy.clone();
        let sockets = tower::service_fn(move |server| {
            let (proxy, tcp, to_proxy) = (proxy.clone(), tcp.clone(), to_proxy.clone());
            async move {
                match proxy {
                    Some(proxy) => dial_through(proxy, to_proxy, server).await,
                    None => Ok(Socket::to_server(tcp.oneshot(server).await?)),
                }
            }
        });
        let connector = HttpsConnector::new(BoxCloneSyncService::new(sockets), tls, false, names);
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector);
        let forwarder = self.proxy.as_ref().filter(|it| forwards(it, &self.server));
        Ok(Client {
            http: Decompression::new(http).gzip(self.compress),
            proxy_authorization: forwarder.and_then(Proxy::authorization),
        })
    }
}

/// An HTTP proxy is handed plain requests to forward; all else goes through a tunnel.
fn forwards(proxy: &Proxy, server: &Uri) -> bool {
    proxy.protocol == Protocol::Http && !is_tls(server)
}

async fn dial_through(
    proxy: Proxy,
    to_proxy: HttpsConnector<HttpConnector>,
    server: Uri,
) -> Result<Socket, BoxError> {
    let address = proxy.address.clone();
    let dial = async {
        if forwards(&proxy, &server) {
            return Ok(Socket {
                stream: Box::new(to_proxy.oneshot(address).await?),
                is_forwarder: true,
            });
        }
        let stream = match proxy.protocol {
            Protocol::Http => {
                let mut tunnel = Tunnel::new(address, to_proxy);
                if let Some(authorization) = proxy.authorization() {
                    tunnel = tunnel.with_auth(authorization);
                }
                tunnel.oneshot(server).await?
            }
            Protocol::Socks5 => {
                let mut tunnel = SocksV5::new(address, to_proxy);
                if let Some((user, password)) = proxy.login.clone() {
                    tunnel = tunnel.with_auth(user, password);
                }
                tunnel.oneshot(server).await?
            }
        };
        Ok(Socket::to_server(stream))
    };
    dial.await.map_err(|error: BoxError| {
        let proxy = proxy.address.authority().expect("a proxy has a host");
        format!("the proxy {proxy}: {}", root_cause(&*error)).into()
    })
}

/// The innermost error, which alone says something: the others name the layers.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}

/// Cheap to clone; clones share their sockets.
#[derive(Clone)]
pub struct Client {
    http: Decompression<legacy::Client<Connector, Full<Bytes>>>,
    proxy_authorization: Option<HeaderValue>,
}

impl Client {
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        if let Some(authorization) = &self.proxy_authorization {
            headers.insert(PROXY_AUTHORIZATION, authorization.clone());
        }
        let response = self.http.clone().oneshot(request.map(Full::new)).await?;
        Ok(response.map(BodyExt::boxed_unsync))
    }
}

trait Stream: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> Stream for T {}

/// One type for every way of dialling.
struct Socket {
    stream: Box<dyn Stream>,
    /// Whether requests must carry the server's whole URL.
    is_forwarder: bool,
}

impl Socket {
    fn to_server(stream: impl Stream + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            is_forwarder: false,
        }
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_forwarder)
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
