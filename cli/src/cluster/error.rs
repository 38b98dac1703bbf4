//! Why a request failed, in one line, and whether it may have taken effect.

use std::fmt;
use std::time::Duration;

use nodestamp_shared::secrets::{redact::without_dumps, value::REDACTED};
use serde_json::Value;
use tower::BoxError;

use super::connection::root_cause;

/// A failed request. For a Secret, the text has already been cleared of values.
#[derive(Clone, Debug)]
pub enum ApiError {
    /// The server answered with an error.
    Status {
        code: u16,
        message: String,
    },
    /// No connection was made, so nothing was sent.
    Unreachable {
        server: String,
        cause: String,
    },
    /// The connection broke, or the answer could not be read.
    Broken {
        server: String,
        cause: String,
    },
    TimedOut {
        server: String,
        after: Duration,
    },
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether the same request may well succeed later.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.code(), None | Some(429 | 500..))
    }

    /// Whether the server may have carried out the request all the same.
    pub fn is_in_doubt(&self) -> bool {
        match self {
            Self::Status { code, .. } => *code >= 500,
            Self::Unreachable { .. } => false,
            Self::Broken { .. } | Self::TimedOut { .. } => true,
        }
    }

    /// From an answer's body: a Status, or whatever a proxy on the way sent.
    pub(super) fn from_answer(status_code: http::StatusCode, body: &[u8]) -> Self {
        let code = status_code.as_u16();
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = match (code, status["message"].as_str()) {
            (401, _) => "the server did not accept the credentials (401 Unauthorized)".into(),
            // The server puts the whole patched object ahead of the cause.
            (_, Some(message)) if message.contains("patch: Invalid value: \"") => {
                let short = without_dumps(message);
                match short.split_once(&format!("{REDACTED}\": ")) {
                    Some((_, cause)) => format!("the patched object is not valid: {cause}"),
                    None => short,
                }
            }
            (_, Some(message)) if !message.is_empty() => message.to_owned(),
            _ => format!("the server answered {status_code}"),
        };
        Self::Status { code, message }
    }

    pub(super) fn from_transport(server: &str, error: &BoxError) -> Self {
        let (server, cause) = (server.to_owned(), root_cause(&**error));
        match error.downcast_ref::<hyper_util::client::legacy::Error>() {
            Some(error) if error.is_connect() => Self::Unreachable { server, cause },
            _ => Self::Broken { server, cause },
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status { message, .. } => f.write_str(message),
            Self::Unreachable { server, cause } => write!(f, "cannot reach {server}: {cause}"),
            Self::Broken { server, cause } => write!(f, "no answer from {server}: {cause}"),
            Self::TimedOut { server, after } => {
                write!(f, "no answer from {server} within {after:?}")
            }
        }
    }
}

impl std::error::Error for ApiError {}
