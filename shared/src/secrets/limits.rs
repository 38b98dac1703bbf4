//! What the API server takes as a Secret's data.

use crate::input::invalid::Invalid;

/// The API server's limit on all the values of one Secret together.
pub const MAX_DATA_BYTES: usize = 1 << 20;

pub const TLS_TYPE: &str = "kubernetes.io/tls";
pub const DOCKER_TYPE: &str = "kubernetes.io/dockerconfigjson";

/// Checks a data key. The error leaves the key out: a mistyped argument puts a value in its place.
pub fn check_key(key: &str) -> Result<(), Invalid> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if (1..=253).contains(&key.len())
        && key.chars().all(allowed)
        && key != "."
        && !key.starts_with("..")
    {
        return Ok(());
    }
    Err(Invalid::new("the key is not valid")
        .hint("a key is 1 to 253 letters, digits, '-', '_' or '.', and does not start with '..'"))
}

pub(crate) fn required_keys(secret_type: &str) -> &'static [&'static str] {
    match secret_type {
        TLS_TYPE => &["tls.crt", "tls.key"],
        DOCKER_TYPE => &[".dockerconfigjson"],
        "kubernetes.io/dockercfg" => &[".dockercfg"],
        _ => &[],
    }
}
