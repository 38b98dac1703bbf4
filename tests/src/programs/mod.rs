//! Where the programs that tests run come from.

use std::env;
use std::path::{Path, PathBuf};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("this crate is in a workspace")
}

/// One of this workspace's binaries, of the running executable's profile.
pub fn built(name: &str) -> PathBuf {
    let executable = env::current_exe().expect("the running executable has a path");
    let mut candidates = executable
        .ancestors()
        .skip(1)
        .take(2)
        .map(|dir| dir.join(name));
    candidates
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not built: run `cargo build --workspace` first"))
}

/// A program from `KUBEBUILDER_ASSETS` or PATH.
pub fn find(name: &str) -> PathBuf {
    ["KUBEBUILDER_ASSETS", "PATH"]
        .into_iter()
        .filter_map(env::var_os)
        .flat_map(|dirs| env::split_paths(&dirs).collect::<Vec<_>>())
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is neither in KUBEBUILDER_ASSETS nor on PATH"))
}
