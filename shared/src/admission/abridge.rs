//! Most of a node's update is its status, sent twice. No decision reads it, so it is checked once.

use memchr::memmem::Finder;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

/// In any JSON text, this ends with the first byte of a value: no string can hold its second quote.
const OPENING: &[u8] = br#""status":{"#;

/// The body with its first status emptied, and its second if that is the same. It is JSON if and
/// only if the body is. `None` unless there are two.
pub(super) fn without_statuses(body: &[u8]) -> Option<Vec<u8>> {
    let finder = Finder::new(OPENING);
    let find = |from| Some(from + finder.find(&body[from..])? + OPENING.len() - 1);
    let first = find(0)?;
    let second = find(first)?;
    let mut values = Deserializer::from_slice(&body[first..second]).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (status, between) = body[first..second].split_at(values.byte_offset());
    let (emptied, rest) = match body[second..].strip_prefix(status) {
        Some(rest) => ("{}", rest),
        None => ("", &body[second..]),
    };
    Some([&body[..first], b"{}", between, emptied.as_bytes(), rest].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn abridged(body: &str) -> Option<String> {
        without_statuses(body.as_bytes()).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn only_what_has_been_checked_is_emptied() {
        assert_eq!(
            abridged(r#"[{"status":{"a":"}"},"b":1},{"status":{"a":"}"},"b":2}]"#).unwrap(),
            r#"[{"status":{},"b":1},{"status":{},"b":2}]"#
        );
        assert_eq!(
            abridged(r#"[{"status":{"a":1}},{"status":{"a":]}}]"#).unwrap(),
            r#"[{"status":{}},{"status":{"a":]}}]"#
        );
        for body in [
            r#"{"status":{"a":1}}"#,
            r#"[{"status":{"a":]}},{"status":{"a":]}}]"#,
            r#"{"status":{"status":{"a":1}}}"#,
            r#"["\"status\":{}","\"status\":{}"]"#,
        ] {
            assert_eq!(abridged(body), None, "{body}");
        }
    }

    #[test]
    fn no_spoilt_byte_changes_whether_the_body_is_json() {
        let body = br#"[{"x\"status":{"a":["}",1]},"b":"c"},{"status":{"a":["}",1]}}]"#;
        let is_json = |bytes: &[u8]| serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
        let mut compared = 0;
        for at in 0..body.len() {
            for byte in br#""\{}[],: 1"# {
                let mut spoilt = *body;
                spoilt[at] = *byte;
                if let Some(abridged) = without_statuses(&spoilt) {
                    assert_eq!(is_json(&abridged), is_json(&spoilt), "{at} {byte}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 300, "{compared}");
    }
}
