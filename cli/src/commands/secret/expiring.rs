//! `secret list --expiring`: certificates by the days that they have left.

use std::time::Duration;

use jiff::Timestamp;
use nodestamp_shared::input::text;
use nodestamp_shared::model::untyped;
use nodestamp_shared::secrets::tls::{self, Cause, Fault};
use nodestamp_shared::secrets::value::SecretValue;
use serde_json::{Value, json};

use crate::console::terminal;
use crate::flags::parse_duration;
use crate::report::Listing;

const DAY: i64 = 24 * 3600;

/// `30d`, or any other duration.
pub fn parse_period(text: &str) -> Result<Duration, String> {
    match text.strip_suffix('d').map(str::parse::<u16>) {
        Some(Ok(days)) => Ok(Duration::from_secs(DAY.unsigned_abs()) * days.into()),
        _ => parse_duration(text).map_err(|_| "give a unit, as in 30d or 12h".into()),
    }
}

/// The keys whose first certificate ends within `period`, and the soonest of those ends.
pub fn certificates(title: &str, secret: &Value, period: Duration) -> Option<(Timestamp, Listing)> {
    let now = Timestamp::now();
    let mut ends = Vec::new();
    for (key, base64) in untyped::map_of(&secret["data"]) {
        let Some(value) = SecretValue::decode(&base64) else {
            continue;
        };
        // What is no text holds no PEM.
        let text = text::decode(value.expose()).unwrap_or_default();
        match tls::expiry(text.as_bytes()) {
            Ok(end) if end <= now + period => ends.push((end, key)),
            Err(Fault::Certificate(cause)) if key == "tls.crt" || cause != Cause::Unknown => {
                terminal::warn(format_args!(
                    "{title}: {key} is not a PEM certificate{cause}"
                ));
            }
            _ => {}
        }
    }
    ends.sort();
    let (mut entries, mut lines) = (Vec::new(), Vec::new());
    for (end, key) in &ends {
        let seconds = end.as_second() - now.as_second();
        let days = terminal::count((seconds / DAY).unsigned_abs() as usize, "day");
        lines.push(match seconds < 0 {
            true => format!("{key}: expired {days} ago, at {end}"),
            false => format!("{key}: {days} left, until {end}"),
        });
        entries.push(
            json!({"key": key, "notAfter": end.to_string(), "daysLeft": seconds.div_euclid(DAY)}),
        );
    }
    let listing = Listing {
        field: "certificates",
        value: entries.into(),
        lines,
    };
    Some((ends.first()?.0, listing))
}
