//! JSON and YAML on stdout, with nothing in them that a terminal would act on.

use std::fmt::Write;

use clap::{Args, ValueEnum};
use nodestamp_shared::input::printable::printable;
use serde::Serialize;

use crate::console::terminal;
use crate::flags::Format;

/// `-o` for a command whose result is one document, not a list of objects.
#[derive(Args)]
pub struct OutputArg {
    /// How to print the result
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub format: DocumentFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DocumentFormat {
    Text,
    Json,
    Yaml,
}

impl From<DocumentFormat> for Format {
    fn from(format: DocumentFormat) -> Self {
        match format {
            DocumentFormat::Text => Self::Text,
            DocumentFormat::Json => Self::Json,
            DocumentFormat::Yaml => Self::Yaml,
        }
    }
}

impl OutputArg {
    pub fn print(&self, document: &impl Serialize, print_text: impl FnOnce()) {
        match self.format {
            DocumentFormat::Text => print_text(),
            DocumentFormat::Json => print_json(document),
            DocumentFormat::Yaml => print_yaml(document),
        }
    }
}

pub fn print_json(value: &impl Serialize) {
    let text = serde_json::to_string_pretty(value).expect("reports have only string keys");
    terminal::raw((escape_hazards(&text) + "\n").as_bytes());
}

pub fn print_json_line(value: &impl Serialize) {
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

/// Whether `printable` would write it as an escape. A line end is the document's own.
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
