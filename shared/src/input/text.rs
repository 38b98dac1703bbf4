//! Text from files as people save them.

use crate::input::invalid::{Invalid, Place};

/// Decodes UTF-8, or the UTF-16 that a byte order mark announces, and turns line ends into `\n`.
///
/// An error gives a place and never the content, which may be secret.
pub fn decode(bytes: &[u8]) -> Result<String, Invalid> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}');
    let text = match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.to_owned(),
    };
    if malformed {
        let message = format!("the text is not {}", encoding.name());
        return Err(not_text(message, &text, char::REPLACEMENT_CHARACTER));
    }
    if text.contains('\0') {
        return Err(not_text("the text has a NUL byte", &text, '\0'));
    }
    Ok(text)
}

/// An error at the first `flaw` in `text`.
fn not_text(message: impl Into<String>, text: &str, flaw: char) -> Invalid {
    let before = text.split(flaw).next().unwrap_or_default();
    let last_line = before.rsplit('\n').next().unwrap_or_default();
    Invalid::new(message).hint("save it as UTF-8").at(Place {
        line: before.matches('\n').count() as u64 + 1,
        column: last_line.chars().count() as u64 + 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wide(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        for bytes in [
            "\u{feff}a: é\r\nb\r\n".as_bytes().to_vec(),
            "a: é\rb\r".as_bytes().to_vec(),
            wide("\u{feff}a: é\r\nb\r\n", u16::to_le_bytes),
            wide("\u{feff}a: é\nb\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).unwrap(), "a: é\nb\n");
        }
    }

    #[test]
    fn malformed_text_and_other_encodings_are_refused_with_their_place() {
        let refusal = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
        assert_eq!(
            refusal(b"a\nbc\xe9"),
            "line 2, column 3: the text is not UTF-8"
        );
        assert_eq!(
            refusal(b"\xff\xfea\0b"),
            "line 1, column 2: the text is not UTF-16LE"
        );
        let unmarked_utf16 = wide("a: b", u16::to_le_bytes);
        assert_eq!(
            refusal(&unmarked_utf16),
            "line 1, column 2: the text has a NUL byte"
        );
        let utf32 = b"\xff\xfe\0\0a\0\0\0";
        assert_eq!(refusal(utf32), "line 1, column 1: the text has a NUL byte");
    }
}
