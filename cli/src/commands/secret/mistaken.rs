//! Arguments that name a source, but may be the value itself: `--key="$PEM"`, `--from-env a=$NAME`.
//!
//! One that names nothing is repeated in the error only if it is plainly a name.

use std::env;
use std::path::Path;

use nodestamp_shared::input::invalid::Invalid;

use crate::console::input;

const EXTENSIONS: &[&str] = &[
    "cer",
    "cert",
    "conf",
    "crt",
    "env",
    "ini",
    "jks",
    "json",
    "key",
    "p12",
    "pem",
    "pfx",
    "properties",
    "pub",
    "toml",
    "txt",
    "xml",
    "yaml",
    "yml",
];

/// Refuses a path that leads nowhere and may be a value, before another message can repeat it.
pub fn check_path(path: &Path) -> Result<(), Invalid> {
    if input::is_stdin(path) || path.symlink_metadata().is_ok() || is_plainly_a_path(path) {
        return Ok(());
    }
    Err(
        Invalid::new("there is no such file (its name is not shown: it may be a value)")
            .hint("give a path; for a value, use --from-env KEY=VARIABLE or --from-file KEY=-"),
    )
}

fn is_plainly_a_path(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let is_plain = |c: char| c.is_alphanumeric() || "._-/\\~".contains(c);
    let has_extension = text
        .rsplit_once('.')
        .is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
    // Base64 can start with a slash, so the root is no evidence.
    let mut folders = path
        .ancestors()
        .skip(1)
        .filter(|folder| folder.parent().is_some());
    text.chars().all(is_plain) && (has_extension || folders.any(Path::is_dir))
}

/// Whether `name`, which is not set, is plainly a variable's. After `KEY=`, a value is the likelier.
pub fn is_variable_name(name: &str, follows_a_key: bool) -> bool {
    name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
        && (name.contains('_') || !follows_a_key)
        && !env::vars_os().any(|(_, value)| value == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_is_named_only_if_it_is_plainly_one() {
        for path in ["web.key", "certs/web.pem", ".env", "./token", "src/token"] {
            assert!(check_path(Path::new(path)).is_ok(), "{path}");
        }
        for value in [
            "hunter2",
            "p4ss.word",
            "/9j/4AAQ",
            "A=1\nB=a.txt",
            "https://u:p@host/a.json",
        ] {
            assert!(check_path(Path::new(value)).is_err(), "{value}");
        }
    }
}
