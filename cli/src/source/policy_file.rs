//! Reading a policy from disk or from stdin.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::policy::{self, MAX_POLICY_BYTES, Policy};

use crate::console::input;

/// Room for a policy at its limit, saved as UTF-16 among a chart's other manifests.
pub const MAX_FILE_BYTES: usize = 16 * MAX_POLICY_BYTES;

/// A policy, bare or inside its ConfigMap manifest, with the files that it includes.
pub fn read_policy(path: &Path) -> Result<Policy> {
    let mut beside = |name: &str| match input::is_stdin(path) {
        true => policy::no_files(name),
        false => read_beside(path, name),
    };
    let bytes = input::bytes(path, MAX_FILE_BYTES)?;
    Policy::from_file_with(&bytes, &mut beside).with_context(|| input::name(path))
}

fn read_beside(policy: &Path, name: &str) -> Result<Vec<u8>, Invalid> {
    let unreadable = |error: &dyn Display| {
        Invalid::new(format!("cannot read {name}: {error}"))
            .hint("an included file stands beside the policy")
    };
    let resolve = |name| policy.with_file_name(name).canonicalize();
    let resolve = |name| resolve(name).map_err(|error| unreadable(&error));
    let file = resolve(name)?;
    policy::check_link(&resolve(".")?, name, &file)?;
    let read = input::open(&file).and_then(|source| input::read_all(source, MAX_FILE_BYTES));
    read.map_err(|error| unreadable(&error))
}
