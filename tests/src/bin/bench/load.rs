//! Keeps HTTP/1.1 connections busy with one review, over TLS.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::join_all;
use http::{
    StatusCode,
    header::{CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use nodestamp_tests::{Run, Standalone, pki};
use tokio::{net::TcpStream, runtime::Builder};
use tokio_rustls::TlsConnector;

use crate::servers::Endpoint;

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    path: &'static str,
}

impl Connection {
    pub async fn open(endpoint: Endpoint) -> Self {
        let stream = TcpStream::connect(endpoint.address)
            .await
            .expect("the server listens");
        stream.set_nodelay(true).expect("an open socket");
        let tls = TlsConnector::from(Arc::new(pki::client_config(&Standalone::ca().pem(), None)));
        let stream = tls
            .connect(endpoint.address.ip().into(), stream)
            .await
            .expect("a TLS handshake");
        let (sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .expect("a connection");
        tokio::spawn(connection);
        Self {
            sender,
            path: endpoint.path,
        }
    }

    pub async fn ask(&mut self, review: &Bytes) -> hyper::Result<(StatusCode, Bytes)> {
        let request = http::Request::post(self.path)
            .header(HOST, "127.0.0.1")
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(review.clone()))
            .expect("a valid request");
        self.sender.ready().await?;
        let answer = self.sender.send_request(request).await?;
        Ok((answer.status(), answer.collect().await?.to_bytes()))
    }
}

/// Reviews a second. Every answer must be the same as its connection's first, which is not timed.
pub fn rate(endpoint: Endpoint, review: &str, connections: usize, length: Duration) -> f64 {
    let review = Bytes::copy_from_slice(review.as_bytes());
    on_second_core(async || {
        let opened = (0..connections).map(async |_| {
            let mut connection = Connection::open(endpoint).await;
            let first = connection.ask(&review).await.expect("an answer");
            assert_eq!(first.0, StatusCode::OK, "{:?}", first.1);
            (connection, first)
        });
        let opened = join_all(opened).await;
        let started = Instant::now();
        let counts = opened.into_iter().map(|(mut connection, first)| {
            let review = review.clone();
            tokio::spawn(async move {
                let mut count = 0.0;
                while started.elapsed() < length {
                    assert_eq!(connection.ask(&review).await.expect("an answer"), first);
                    count += 1.0;
                }
                count
            })
        });
        let counts = join_all(counts).await.into_iter();
        let total: f64 = counts
            .map(|count| count.expect("every answer was right"))
            .sum();
        total / started.elapsed().as_secs_f64()
    })
}

fn on_second_core<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let pinned = || {
        let thread = std::fs::read_link("/proc/thread-self").expect("this is Linux");
        let id = thread
            .file_name()
            .expect("the link ends in the thread's id");
        Run::new("taskset")
            .args(["-pc", "1"])
            .args([id])
            .output()
            .ok();
        let runtime = Builder::new_current_thread().enable_all().build();
        runtime.expect("a tokio runtime").block_on(work())
    };
    std::thread::scope(|scope| scope.spawn(pinned).join()).expect("the load ran")
}
