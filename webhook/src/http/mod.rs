//! The two ports. Each bounds its connections, and how long a client may be slow or idle.

pub mod admin;
pub mod admission;
mod body;

use std::{
    io,
    net::SocketAddr,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::Service;
use tracing::{debug, warn};

use crate::{flags::Flags, tls::Tls};

/// Through a Service, an API server opens one for each review that is under way.
const MAX_CONNECTIONS: usize = 512;
const MAX_STREAMS: u32 = 128;
/// Also the most that a request's headers may have.
const MAX_READ_BUFFER: usize = 64 * 1024;

/// rustls reads 4 KiB at a time, and a node's review has about 26.
const SOCKET_BUFFER: usize = 32 * 1024;

#[derive(Clone, Copy)]
struct Timeouts {
    read: Duration,
    idle: Duration,
}

pub struct Listener {
    socket: TcpListener,
    timeouts: Timeouts,
}

impl Listener {
    pub fn bind(address: SocketAddr, flags: &Flags) -> io::Result<Self> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self {
            socket: socket.listen(1024)?,
            timeouts: Timeouts {
                read: flags.read_timeout,
                idle: flags.idle_timeout,
            },
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves until `drain` is cancelled, and then until the requests under way are answered.
    pub async fn serve(self, routes: Router, tls: Option<Tls>, drain: CancellationToken) {
        let mut connections = JoinSet::new();
        let mut last_complaint = None::<Instant>;
        while let Some(accepted) = drain.run_until_cancelled(self.socket.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok(_) if connections.len() >= MAX_CONNECTIONS => {
                    if last_complaint.is_none_or(|at| at.elapsed() > Duration::from_secs(10)) {
                        warn!(
                            limit = MAX_CONNECTIONS,
                            "too many connections; closing new ones"
                        );
                        last_complaint = Some(Instant::now());
                    }
                }
                Ok((stream, _)) => {
                    let connection = Connection {
                        routes: routes.clone(),
                        timeouts: self.timeouts,
                        drain: drain.child_token(),
                    };
                    connections.spawn(
                        connection.open(stream, tls.as_ref().map(|tls| tls.config().into())),
                    );
                }
                // Out of file descriptors, as a rule, which only time mends.
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

struct Connection {
    routes: Router,
    timeouts: Timeouts,
    drain: CancellationToken,
}

impl Connection {
    async fn open(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let first_request_by = Instant::now() + self.timeouts.read;
        if let Err(error) = stream.set_nodelay(true) {
            debug!(%error, "cannot set TCP_NODELAY");
        }
        let Some(tls) = tls else {
            return self.serve(stream, first_request_by).await;
        };
        let stream = BufReader::with_capacity(SOCKET_BUFFER, stream);
        match timeout_at(first_request_by, tls.accept(stream)).await {
            Ok(Ok(stream)) => self.serve(stream, first_request_by).await,
            Ok(Err(error)) => debug!(%error, "TLS handshake failed"),
            Err(_) => debug!("TLS handshake timed out"),
        }
    }

    async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        first_request_by: Instant,
    ) {
        let Self {
            routes,
            timeouts,
            drain,
        } = self;
        let next_request_by = Arc::new(Mutex::new(first_request_by));
        let deadline = || {
            *next_request_by
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let service = hyper::service::service_fn({
            let next_request_by = next_request_by.clone();
            move |request| {
                *next_request_by
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner) = Instant::now() + timeouts.idle;
                routes.clone().call(request)
            }
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder
            .http1()
            .max_buf_size(MAX_READ_BUFFER)
            .auto_date_header(false);
        builder.http2().max_concurrent_streams(MAX_STREAMS);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // A request moves the deadline without waking anything, so look at it now and then.
        let overdue = async {
            while deadline() > Instant::now() {
                sleep_until(deadline().min(Instant::now() + timeouts.idle)).await;
            }
        };
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = overdue => if deadline() == first_request_by { return },
            () = drain.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        if timeout(timeouts.read * 2, connection).await.is_err() {
            debug!("closing a connection whose client does not finish");
        }
    }
}
