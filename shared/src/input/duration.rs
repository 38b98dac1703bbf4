//! Durations as Kubernetes tools write them: `500ms`, `10s`, `1h30m`.

use std::time::Duration;

use crate::input::invalid::Invalid;

/// Long enough for any certificate, and short enough to add to any clock.
const MAX: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub fn parse(text: &str) -> Result<Duration, Invalid> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    text.parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| *duration <= MAX)
        .ok_or_else(|| {
            Invalid::new(format!("invalid duration {text:?}"))
                .hint("give a unit, as in 500ms, 10s or 1h30m")
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_cannot_be_negative_or_endless() {
        assert_eq!(parse("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse("0.5s"), Ok(Duration::from_millis(500)));
        for text in ["10", "-1s", "", "99999999999h"] {
            assert_eq!(
                parse(text).unwrap_err().message,
                format!("invalid duration {text:?}")
            );
        }
    }
}
