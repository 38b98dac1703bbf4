//! Text that is safe to show on a terminal, in a log or in a warning.

use std::borrow::Cow;

/// The text on one line, with control and direction-changing characters written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let hazard =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(hazard) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if hazard(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    Cow::Owned(shown)
}

/// The text cut to at most `limit` bytes, ending in `...` if something was cut.
pub fn shorten(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(3)));
        text.push_str("...");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!(shorten("ééééé".into(), 8), "éé...");
    }
}
