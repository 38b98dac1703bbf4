//! Checks on a Secret's values. What they report never holds a value.

use jiff::Timestamp;

use crate::secrets::tls::{self, Fault};

/// Whether this is one line of text that ends in a newline, as `echo` without `-n` leaves it.
pub fn has_trailing_newline(value: &[u8]) -> bool {
    value
        .strip_suffix(b"\n")
        .is_some_and(|line| !line.contains(&b'\n') && str::from_utf8(line).is_ok())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsProblem {
    #[error("tls.crt is not a PEM certificate")]
    Certificate,
    #[error("tls.key is not an unencrypted PEM private key")]
    Key,
    #[error("tls.key is not the key of the certificate in tls.crt")]
    Mismatch,
    #[error("the certificate in tls.crt has expired")]
    Expired,
}

/// [`tls::check`], with only the part that is at fault.
pub fn check_tls(certificate: &[u8], key: &[u8], now: Timestamp) -> Result<(), TlsProblem> {
    tls::check(certificate, key, now).map_err(|fault| match fault {
        Fault::Certificate(_) => TlsProblem::Certificate,
        Fault::Key(_) | Fault::Uncheckable => TlsProblem::Key,
        Fault::Mismatch => TlsProblem::Mismatch,
        Fault::Expired => TlsProblem::Expired,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_line_of_text_has_a_trailing_newline() {
        assert!(has_trailing_newline(b"hunter2\n") && has_trailing_newline(b"hunter2\r\n"));
        for value in [&b"hunter2"[..], b"a\nb\n", b"\xff\n", b""] {
            assert!(!has_trailing_newline(value));
        }
    }

    #[test]
    fn each_tls_problem_is_told_apart() {
        let pair = || {
            let issued = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
            (
                issued.cert.pem().into_bytes(),
                issued.signing_key.serialize_pem().into_bytes(),
            )
        };
        let ((certificate, key), (_, other_key)) = (pair(), pair());
        let now = Timestamp::UNIX_EPOCH;
        assert_eq!(check_tls(&certificate, &key, now), Ok(()));
        assert_eq!(check_tls(&key, &key, now), Err(TlsProblem::Certificate));
        assert_eq!(
            check_tls(&certificate, &certificate, now),
            Err(TlsProblem::Key)
        );
        assert_eq!(
            check_tls(&certificate, &other_key, now),
            Err(TlsProblem::Mismatch)
        );
        assert_eq!(
            check_tls(&certificate, &key, Timestamp::MAX),
            Err(TlsProblem::Expired)
        );
    }
}
