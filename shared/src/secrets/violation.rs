//! Runs the Secret rules' checks on values.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use crate::{
    model::object::Object,
    policy::{Audit, Policy, Severity},
    secrets::{check, limits::TLS_TYPE, tls},
};

/// A value that fails a rule's check.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Violation {
    pub rule: String,
    /// Names the key, never the value.
    pub problem: String,
    /// The rule says `deny`, not `warn`.
    pub deny: bool,
    pub audit: bool,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {:?}: {}", self.rule, self.problem)
    }
}

impl Policy {
    /// Checks the values that `secret` has and `old` does not.
    pub fn check_secret(
        &self,
        secret: &Object,
        old: Option<&Object>,
        now: Timestamp,
    ) -> Vec<Violation> {
        let is_new = |key: &str| old.is_none_or(|old| old.data.get(key) != secret.data.get(key));
        let bytes = |key: &str| {
            secret
                .data
                .get(key)
                .and_then(|value| BASE64_STANDARD.decode(value).ok())
                .unwrap_or_default()
        };
        let newlines = std::cell::LazyCell::new(|| -> Vec<String> {
            let keys = secret.data.iter().map(|(key, _)| key);
            let keys = keys.filter(|key| is_new(key) && check::has_trailing_newline(&bytes(key)));
            keys.map(|key| format!("the value of {key:?} is one line that ends in a newline"))
                .collect()
        });
        let tls = std::cell::LazyCell::new(|| -> Vec<String> {
            if secret.secret_type() != TLS_TYPE || !(is_new("tls.crt") || is_new("tls.key")) {
                return Vec::new();
            }
            let (certificate, key) = (bytes("tls.crt"), bytes("tls.key"));
            // Issuers create the Secret with both empty, and fill it in later.
            let placeholder = certificate.is_empty() && key.is_empty();
            let problem = tls::check(&certificate, &key, now)
                .err()
                .filter(|_| !placeholder);
            problem.iter().map(ToString::to_string).collect()
        });
        let mut violations = Vec::new();
        for rule in self.secrets.iter().filter(|rule| rule.holds_for(secret)) {
            let mut report = |severity, problems: &[String]| {
                violations.extend(problems.iter().map(|problem| Violation {
                    rule: rule.name.clone(),
                    problem: problem.clone(),
                    deny: severity == Severity::Deny,
                    audit: !self.enforces(rule.mode, Audit::Honoured),
                }));
            };
            if rule.trailing_newline != Severity::Allow {
                report(rule.trailing_newline, &newlines);
            }
            if rule.invalid_tls != Severity::Allow {
                report(rule.invalid_tls, &tls);
            }
        }
        violations
    }
}
