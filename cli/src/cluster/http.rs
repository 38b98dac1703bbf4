//! One request: its deadline, the retries that are always safe, warnings and the `-v` log.
//!
//! A write is sent again only after a 429 or a 401, which the server gives before it does any work. What to
//! do about a write whose answer was lost is the pipeline's decision.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use backon::Retryable;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{HeaderMap, Method, Response};
use http_body_util::BodyExt;
use nodestamp_shared::input::backoff;
use nodestamp_shared::secrets::redact::Scrubber;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};
use tower::BoxError;

use super::ApiError;
use super::address::Url;
use super::connection::{Body, Connection, Session};
use crate::console::terminal;

/// How often a read is sent again when it meets a 5xx or a broken connection.
const READ_RETRIES: u32 = 3;
const FIRST_READ_DELAY: Duration = Duration::from_millis(100);
/// Someone is waiting for the command, so no pause between two attempts is longer.
const MAX_DELAY: Duration = Duration::from_secs(1);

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
    /// A 429 holds back every request, not only the one that met it.
    not_before: Cell<Instant>,
    answered: Cell<bool>,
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
        session.map_err(|error| ApiError::Unreachable {
            server: self.connection.server.clone(),
            cause: format!("the credentials could not be renewed: {error:#}"),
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
            let bytes = self.read(body, deadline).await?;
            // serde's message could quote the body.
            serde_json::from_slice(&bytes).map_err(|_| self.broken("not the expected JSON"))
        };
        let delays = (0..READ_RETRIES).map(|round| retry_delay(round, FIRST_READ_DELAY));
        let is_worth_repeating = |error: &ApiError| {
            request.method == Method::GET
                && error.is_in_doubt()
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
            let code = head.status.as_u16();
            self.answered.set(self.answered.get() || code != 401);
            self.show_warnings(request, &head.headers);
            if head.status.is_success() {
                return Ok(body);
            }
            let body = self.read(body, deadline).await.unwrap_or_default();
            if code == 429 && request.may_be_throttled {
                let resume = Instant::now() + retry_after(&head.headers);
                if resume < deadline {
                    self.not_before.set(resume.max(self.not_before.get()));
                    continue;
                }
            }
            return Err(match ApiError::from_answer(head.status, &body) {
                ApiError::Status { code, message } => ApiError::Status {
                    code,
                    message: request.clean(message),
                },
                other => other,
            });
        }
    }

    async fn send(
        &self,
        session: &Session,
        request: &Request<'_>,
        deadline: Instant,
    ) -> Result<Response<Body>, ApiError> {
        let url = format!("{}{}", self.connection.server, request.url.0);
        let builder = http::Request::builder()
            .method(&request.method)
            .uri(&url)
            .header(ACCEPT, request.accept);
        let outgoing = match &request.body {
            Some((content_type, bytes)) => builder
                .header(CONTENT_TYPE, *content_type)
                .body(bytes.clone()),
            None => builder.body(Bytes::new()),
        };
        let outgoing = outgoing.map_err(|error| ApiError::Unreachable {
            server: self.connection.server.clone(),
            cause: error.to_string(),
        })?;
        let started = Instant::now();
        let result = self
            .within(deadline, self.connection.send(session, outgoing))
            .await;
        if self.verbose {
            let outcome = match &result {
                Ok(response) => response.status().to_string(),
                Err(_) => "no answer".into(),
            };
            terminal::note(format_args!(
                "{} {url} {outcome} in {} ms",
                request.method,
                started.elapsed().as_millis()
            ));
        }
        result
    }

    async fn read(&self, body: Body, deadline: Instant) -> Result<Bytes, ApiError> {
        Ok(self.within(deadline, body.collect()).await?.to_bytes())
    }

    async fn within<T>(
        &self,
        deadline: Instant,
        step: impl Future<Output = Result<T, BoxError>>,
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

    fn show_warnings(&self, request: &Request<'_>, headers: &HeaderMap) {
        for header in headers.get_all(WARNING) {
            let text = request.clean(warning_text(&String::from_utf8_lossy(header.as_bytes())));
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

fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
    Duration::from_secs(seconds.unwrap_or(1).into()) + jitter(Duration::from_millis(100))
}

/// The quoted text of `299 - "text"`.
fn warning_text(header: &str) -> String {
    let Some((_, quoted)) = header.split_once('"') else {
        return header.to_owned();
    };
    let mut text = String::new();
    let mut chars = quoted.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => break,
            '\\' => text.extend(chars.next()),
            c => text.push(c),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_loses_its_code_and_escapes() {
        let header = r#"299 - "unknown field \"a\\b\"""#;
        assert_eq!(warning_text(header), r#"unknown field "a\b""#);
    }
}
