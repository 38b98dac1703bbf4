//! One value of a Secret, in a type that makes a leak hard to write.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};

/// What is shown in place of a value.
pub const REDACTED: &str = "<redacted>";

/// One value. It has no `Display` or `Serialize`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretValue(pub(super) Vec<u8>);

impl SecretValue {
    /// From the base64 of a Secret's `data`.
    pub fn decode(base64: &str) -> Option<Self> {
        STANDARD.decode(base64).ok().map(Self)
    }

    /// The base64 for a Secret's `data`.
    pub fn encode(&self) -> String {
        STANDARD.encode(&self.0)
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl<T: Into<Vec<u8>>> From<T> for SecretValue {
    fn from(bytes: T) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}
