//! Reading a FILE argument, which may be `-`, within a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use nodestamp_shared::input::{invalid::Invalid, text};

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// How messages name the file. `"$(cat FILE)"` puts the content where the path belongs.
pub fn name(path: &Path) -> String {
    let text = path.display().to_string();
    let is_content = text.contains(['\n', '{', '[']) || text.contains(": ");
    if is_stdin(path) {
        "stdin".into()
    } else if is_content && !path.exists() {
        "the path (not shown: it looks like a file's content)".into()
    } else {
        text
    }
}

/// The exact bytes. More than `limit` are refused without being read.
pub fn bytes(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let read = open(path).and_then(|source| read_all(source, limit));
    read.with_context(|| name(path))
}

/// The text, however it was saved: with a byte order mark, as UTF-16 or with CRLF.
pub fn text(path: &Path, limit: usize) -> Result<String> {
    text::decode(&bytes(path, limit)?).with_context(|| name(path))
}

/// For a reader that does not hold it all. The caller names the file in errors.
pub(crate) fn open(path: &Path) -> Result<Box<dyn Read>, Invalid> {
    static STDIN_TAKEN: AtomicBool = AtomicBool::new(false);
    if !is_stdin(path) {
        return Ok(Box::new(File::open(path).map_err(unreadable)?));
    }
    if STDIN_TAKEN.swap(true, Ordering::Relaxed) {
        return Err(Invalid::new("it can be read only once").hint("give `-` for one input only"));
    }
    Ok(Box::new(io::stdin()))
}

fn unreadable(error: io::Error) -> Invalid {
    Invalid::new(error.to_string())
}

pub(crate) fn read_all(source: impl Read, limit: usize) -> Result<Vec<u8>, Invalid> {
    let mut bytes = Vec::new();
    let mut source = source.take(limit as u64 + 1);
    source.read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > limit {
        return Err(Invalid::new(format!(
            "larger than the limit of {limit} bytes"
        )));
    }
    Ok(bytes)
}
