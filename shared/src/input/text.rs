//! Text from files as people save them.

use crate::input::invalid::{Invalid, Place};

/// Decodes UTF-8 or UTF-16, drops a byte order mark and turns line ends into `\n`.
///
/// An error gives a place and never the content, which may be secret.
pub fn decode(bytes: &[u8]) -> Result<String, Invalid> {
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => {
            return Err(not_text("the file is UTF-32"));
        }
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let good = String::from_utf8_lossy(&bytes[..error.utf8_error().valid_up_to()]);
            not_text("the text is not UTF-8").at(end_of(&good))
        })?,
    };
    if let Some(offset) = text.find('\0') {
        return Err(not_text("the text has a NUL byte").at(end_of(&text[..offset])));
    }
    let text = text.trim_start_matches('\u{feff}');
    // Lone carriage returns end lines only in a file that has no other line end.
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    Ok(text.replace(line_end, "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Invalid> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    String::from_utf16(&units)
        .ok()
        .filter(|_| rest.is_empty())
        .ok_or_else(|| not_text("the file starts as UTF-16 but is not"))
}

fn not_text(message: &str) -> Invalid {
    Invalid::new(message).hint("save it as UTF-8")
}

fn end_of(text: &str) -> Place {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Place {
        line: text.matches('\n').count() as u64 + 1,
        column: last_line.chars().count() as u64 + 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let wide = |text: &str, unit: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        for bytes in [
            "\u{feff}a: é\r\nb\r\n".as_bytes().to_vec(),
            "a: é\rb\r".as_bytes().to_vec(),
            wide("\u{feff}a: é\r\nb\r\n", u16::to_le_bytes),
            wide("\u{feff}a: é\nb\n", u16::to_be_bytes),
            wide("a: é\nb\n", u16::to_le_bytes),
        ] {
            assert_eq!(decode(&bytes).unwrap(), "a: é\nb\n");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_place() {
        assert_eq!(
            decode(b"a\nbc\xe9").unwrap_err().to_string(),
            "line 2, column 3: the text is not UTF-8"
        );
    }
}
