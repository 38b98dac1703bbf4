//! JSON and YAML on stdout, with nothing in them that a terminal would act on.

use std::fmt::Write;

use nodestamp_shared::text::printable;
use serde::Serialize;

use crate::terminal;

pub fn print_json(value: &impl Serialize) {
    let text = serde_json::to_string_pretty(value).expect("reports have only string keys");
    terminal::raw((escape_hazards(&text) + "\n").as_bytes());
}

pub(super) fn print_json_line(value: &impl Serialize) {
    let text = serde_json::to_string(value).expect("reports have only string keys");
    terminal::raw((escape_hazards(&text) + "\n").as_bytes());
}

pub fn print_yaml(value: &impl Serialize) {
    match serde_saphyr::to_string(value) {
        Ok(text) if !text.chars().any(is_hazard) => terminal::raw(text.as_bytes()),
        // JSON is YAML too, and can escape any character.
        _ => print_json(value),
    }
}

fn is_hazard(c: char) -> bool {
    !matches!(c, '\n' | ' '..='~') && printable(c.encode_utf8(&mut [0; 4])).is_ascii()
}

/// serde_json escapes only the first 32 control characters. The others can only be inside strings.
fn escape_hazards(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if is_hazard(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
