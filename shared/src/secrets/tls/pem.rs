//! Finding a PEM block as Go does. Rust's readers are more lenient, and would pass a file that the
//! program that serves it then refuses.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::Cause;

/// The content of the first well-formed block whose label is wanted. Such a label ends in `noun`.
pub fn first(file: &[u8], noun: &str, is_wanted: fn(&str) -> bool) -> Result<Vec<u8>, Cause> {
    let text = String::from_utf8_lossy(file);
    let mut cause = Cause::Unknown;
    // The label of the block that is open, and its lines so far.
    let mut open: Option<(&str, Vec<&str>)> = None;
    for line in text.lines().map(|line| line.trim_end_matches([' ', '\t'])) {
        if let Some(label) = marker(line, "-----BEGIN ") {
            open = is_wanted(label).then(|| (label, Vec::new()));
        } else if let Some((label, body)) = &mut open {
            if marker(line, "-----END ") != Some(label) {
                body.push(line);
                continue;
            }
            if label.starts_with("ENCRYPTED") || body.contains(&"Proc-Type: 4,ENCRYPTED") {
                return Err(Cause::Encrypted);
            }
            let base64 = body.iter().skip_while(|header| header.contains(':'));
            let base64: String = base64
                .flat_map(|line| line.split_ascii_whitespace())
                .collect();
            match BASE64_STANDARD.decode(base64) {
                Ok(content) => return Ok(content),
                Err(_) => cause = Cause::Damaged,
            }
            open = None;
        }
    }
    let marks: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];
    let has_marker_within_a_line = text.lines().any(|line| {
        let own = marker(line.trim_end(), "-----BEGIN ").or(marker(line.trim_end(), "-----END "));
        line.contains(&format!("{noun}-----")) && own.is_none()
    });
    Err(if marks.iter().any(|mark| file.starts_with(mark)) {
        Cause::ByteOrderMark
    } else if has_marker_within_a_line {
        Cause::Lines
    } else if open.is_some() {
        Cause::Damaged
    } else {
        cause
    })
}

/// The label of a line that is nothing but this marker.
fn marker<'a>(line: &'a str, opening: &str) -> Option<&'a str> {
    let label = line.strip_prefix(opening)?.strip_suffix("-----")?;
    (!label.contains("-----")).then_some(label)
}
