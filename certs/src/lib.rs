//! Issues the webhook's CA and serving certificate, and decides when to renew them.
//!
//! No I/O and no clock: the caller stores the [`Keyring`] and says what time it is.

mod certificate;
mod keyring;
mod lifetimes;

pub use certificate::{Certificate, Pair};
pub use keyring::{Keyring, Wanted};
pub use lifetimes::Lifetimes;

/// No variant holds key material.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is missing")]
    Missing(&'static str),
    #[error("cannot read {0}")]
    Read(&'static str, #[source] Box<Error>),
    #[error("not a PEM certificate")]
    NotACertificate,
    #[error("not a PEM private key")]
    NotAKey,
    #[error("the key is not the certificate's")]
    WrongKey,
    #[error("the serving certificate is not signed by the CA")]
    WrongIssuer,
    #[error("a certificate must last at least 10s, and its CA at least as long")]
    Lifetimes,
    #[error("{0:?} is neither a DNS name nor an IP address")]
    Host(String),
    #[error("cannot issue a certificate")]
    Issue(#[from] rcgen::Error),
}
