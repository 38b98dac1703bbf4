//! One request: its deadline and size, the retries that are always safe, warnings and the `-v` log.
//!
//! A write is sent again only after a 429 or a 401, which the server gives before it does any work. What to
//! do about a write whose answer was lost is the pipeline's decision.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use backon::Retryable;
use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use nodestamp_shared::input::backoff;
use nodestamp_shared::secrets::redact::Scrubber;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::address::Url;
use super::connection::{Connection, Session};
use super::{ApiError, headers};
use crate::console::terminal;

/// How often a read is sent again when it meets a 5xx or a broken connection.
const READ_RETRIES: u32 = 3;
const FIRST_READ_DELAY: Duration = Duration::from_millis(100);
/// Someone is waiting for the command, so no pause between two attempts is longer.
const MAX_DELAY: Duration = Duration::from_secs(1);
/// For an answer that is not a list, once it is decompressed. The API server takes objects of 3 MiB.
pub(super) const MAX_OBJECT_BYTES: usize = 64 << 20;

pub(super) struct Request<'a> {
    pub method: Method,
    pub url: Url,
    pub accept: &'static str,
    /// The content type and the bytes.
    pub body: Option<(&'static str, Bytes)>,
    /// Set for a write to a Secret, whose values the server's messages may repeat.
    pub scrubber: Option<&'a Scrubber>,
    /// Takes the server's warnings, which are otherwise printed.
    pub warnings: Option<&'a RefCell<Vec<String>>>,
    /// Whether a 429 asks every request to slow down. For an eviction it is a budget's answer.
    pub may_be_throttled: bool,
    pub max_answer_bytes: usize,
    /// A gzip member for each event would end a watch after the first.
    pub may_be_compressed: bool,
}

impl Request<'_> {
    pub fn get(url: Url) -> Self {
        Self {
            method: Method::GET,
            url,
            accept: "application/json",
            body: None,
            scrubber: None,
            warnings: None,
            may_be_throttled: true,
            max_answer_bytes: MAX_OBJECT_BYTES,
            may_be_compressed: true,
        }
    }

    /// How long the server asks to be left alone.
    fn pause_after(&self, status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
        let asked = headers::retry_after(headers);
        match status.as_u16() {
            429 if self.may_be_throttled => asked.or(Some(Duration::from_secs(1))),
            500.. => asked,
            _ => None,
        }
    }

    fn clean(&self, text: String) -> String {
        match self.scrubber {
            Some(scrubber) => scrubber.scrub(&text),
            None => text,
        }
    }
}

pub(super) struct Http {
    connection: Connection,
    timeout: Duration,
    verbose: bool,
    /// A server that asks for a pause holds back every request, not only the one that it told.
    not_before: Cell<Instant>,
    answered: Cell<bool>,
    /// So many that connections of their own are worth the handshakes.
    pub sends_many: Cell<bool>,
    warned: RefCell<HashSet<String>>,
}

impl Http {
    pub fn new(connection: Connection, timeout: Duration, verbose: bool) -> Self {
        Self {
            connection,
            timeout,
            verbose,
            not_before: Cell::new(Instant::now()),
            answered: Cell::new(false),
            sends_many: Cell::new(false),
            warned: RefCell::default(),
        }
    }

    /// Whether the server has accepted the credentials of any request so far.
    pub fn has_answered(&self) -> bool {
        self.answered.get()
    }

    /// Sends a request and parses its whole answer, within the request timeout.
    pub async fn json<T: DeserializeOwned>(&self, request: &Request<'_>) -> Result<T, ApiError> {
        self.authenticated(async |session| self.read_json(session, request).await)
            .await
    }

    /// Sends a request whose answer is a stream. Only its start has a deadline.
    pub async fn stream(&self, request: &Request<'_>) -> Result<Body, ApiError> {
        let deadline = || Instant::now() + self.timeout;
        self.authenticated(async |session| self.open(session, request, deadline()).await)
            .await
    }

    /// Runs `exchange` with valid credentials, and once more if they are refused and new ones can be
    /// had. Getting them is outside the request timeout, because a person may have to log in.
    async fn authenticated<T>(
        &self,
        exchange: impl AsyncFn(&Session) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let session = self.session().await?;
        match exchange(&session).await {
            Err(error) if error.code() == Some(401) && self.connection.refuse(&session) => {
                exchange(&*self.session().await?).await
            }
            result => result,
        }
    }

    async fn session(&self) -> Result<Rc<Session>, ApiError> {
        let session = self.connection.session().await;
        session.map_err(|error| {
            self.unreachable(format!("the credentials could not be renewed: {error:#}"))
        })
    }

    async fn read_json<T: DeserializeOwned>(
        &self,
        session: &Session,
        request: &Request<'_>,
    ) -> Result<T, ApiError> {
        let deadline = Instant::now() + self.timeout;
        let attempt = || async {
            let body = self.open(session, request, deadline).await?;
            let bytes = self.read(body, request.max_answer_bytes, deadline).await?;
            // serde's message could quote the body.
            serde_json::from_slice(&bytes).map_err(|_| self.broken("not the expected JSON"))
        };
        let delays = (0..READ_RETRIES).map(|round| retry_delay(round, FIRST_READ_DELAY));
        let is_worth_repeating = |error: &ApiError| {
            request.method == Method::GET
                && error.is_in_doubt()
                && error.is_passing()
                && Instant::now() + MAX_DELAY < deadline
        };
        attempt.retry(delays).when(is_worth_repeating).await
    }

    async fn open(
        &self,
        session: &Session,
        request: &Request<'_>,
        deadline: Instant,
    ) -> Result<Body, ApiError> {
        loop {
            if self.not_before.get() > Instant::now() {
                sleep_until(self.not_before.get()).await;
            }
            let (head, body) = self.send(session, request, deadline).await?.into_parts();
            if head.status.is_redirection() {
                return Err(self.unreachable(format!(
                    "it redirects to {} ({}), which is not followed; log in to the gateway, or use the API server's own address",
                    headers::location(&head.headers),
                    head.status
                )));
            }
            self.answered
                .set(self.answered.get() || head.status != StatusCode::UNAUTHORIZED);
            self.show_warnings(request, &head.headers);
            if head.status.is_success() {
                return Ok(body);
            }
            let body = self.read(body, MAX_OBJECT_BYTES, deadline).await;
            let mut error = ApiError::from_answer(head.status, &body.unwrap_or_default());
            let mut note = String::new();
            if let Some(pause) = request.pause_after(head.status, &head.headers) {
                let resume = Instant::now() + pause + jitter(Duration::from_millis(100));
                if resume < deadline {
                    self.not_before.set(resume.max(self.not_before.get()));
                    if request.method == Method::GET || !error.is_in_doubt() {
                        continue;
                    }
                } else {
                    note =
                        format!(" (it asks to wait {pause:?}, which would pass --request-timeout)");
                }
            }
            if let ApiError::Status { message, .. } = &mut error {
                *message = request.clean(std::mem::take(message)) + &note;
            }
            return Err(error);
        }
    }

    async fn send(
        &self,
        session: &Session,
        request: &Request<'_>,
        deadline: Instant,
    ) -> Result<Response<Body>, ApiError> {
        let mut builder = http::Request::builder()
            .method(&request.method)
            .uri(&request.url.0)
            .header(ACCEPT, request.accept);
        if !request.may_be_compressed {
            builder = builder.header(ACCEPT_ENCODING, "identity");
        }
        let outgoing = match &request.body {
            Some((content_type, bytes)) => builder
                .header(CONTENT_TYPE, *content_type)
                .body(bytes.clone().into()),
            None => builder.body(Body::empty()),
        };
        let outgoing = outgoing.map_err(|error| self.unreachable(error.to_string()))?;
        let started = Instant::now();
        let client = match self.sends_many.get() {
            true => &session.clients.apart,
            false => &session.clients.shared,
        };
        let result = self.within(deadline, client.send(outgoing)).await;
        if self.verbose {
            let outcome = match &result {
                Ok(response) => response.status().to_string(),
                Err(_) => "no answer".into(),
            };
            terminal::note(format_args!(
                "{} {}{} {outcome} in {} ms",
                request.method,
                self.connection.server,
                request.url.0,
                started.elapsed().as_millis()
            ));
        }
        result
    }

    async fn read(
        &self,
        mut body: Body,
        limit: usize,
        deadline: Instant,
    ) -> Result<Vec<u8>, ApiError> {
        let read = async {
            let mut bytes = Vec::new();
            while let Some(frame) = body.frame().await {
                let data = frame?.into_data().unwrap_or_default();
                if bytes.len() + data.len() > limit {
                    return Ok(Err(self.too_large(format!("{} MiB", limit >> 20))));
                }
                bytes.extend_from_slice(&data);
            }
            Ok(Ok(bytes))
        };
        self.within(deadline, read).await?
    }

    async fn within<T>(
        &self,
        deadline: Instant,
        step: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        match timeout_at(deadline, step).await {
            Ok(result) => {
                result.map_err(|error| ApiError::from_transport(&self.connection.server, &error))
            }
            Err(_) => Err(ApiError::TimedOut {
                server: self.connection.server.clone(),
                after: self.timeout,
            }),
        }
    }

    pub fn broken(&self, cause: &str) -> ApiError {
        ApiError::Broken {
            server: self.connection.server.clone(),
            cause: cause.into(),
        }
    }

    pub fn too_large(&self, limit: String) -> ApiError {
        let server = self.connection.server.clone();
        ApiError::TooLarge { server, limit }
    }

    fn unreachable(&self, cause: String) -> ApiError {
        let server = self.connection.server.clone();
        ApiError::Unreachable { server, cause }
    }

    fn show_warnings(&self, request: &Request<'_>, headers: &HeaderMap) {
        for text in headers::warnings(headers) {
            let text = request.clean(text);
            if let Some(warnings) = request.warnings {
                warnings.borrow_mut().push(text);
            } else if self.warned.borrow_mut().insert(text.clone()) {
                terminal::warn(text);
            }
        }
    }
}

/// The pause after the failure numbered `round`, from 0.
pub(crate) fn retry_delay(round: u32, first: Duration) -> Duration {
    jitter(backoff::delay(round, first, MAX_DELAY))
}

/// A random time, a little under `delay`.
pub fn jitter(delay: Duration) -> Duration {
    backoff::jitter(delay, fastrand::f64())
}
