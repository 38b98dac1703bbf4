//! Times as people write them.

use jiff::Timestamp;

use crate::input::invalid::Invalid;

/// RFC 3339. A time without an offset would mean one thing to its author and another to the server.
pub fn parse(text: &str) -> Result<Timestamp, Invalid> {
    text.parse().map_err(|_| {
        Invalid::new(format!("invalid time {text:?}"))
            .hint("give the date, the time and the zone, as in 2030-01-05T02:00:00Z or 2030-01-05T03:00:00+01:00")
    })
}
