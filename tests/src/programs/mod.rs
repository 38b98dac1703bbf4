//! Where the programs that tests run come from.

mod fetch;
mod packages;

use std::env;
use std::path::{Path, PathBuf};

use fetch::Route;
use packages::Package;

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

/// A program from `KUBEBUILDER_ASSETS` or PATH, or else a pinned version installed into the cache.
/// With `K8S_VERSION` set, the Kubernetes programs are always the cache's, of that version.
pub fn find(name: &str) -> PathBuf {
    let version = variable("K8S_VERSION");
    let package = Package::providing(name, version.as_deref());
    let pinned = version.is_some() && package.as_ref().is_some_and(Package::is_kubernetes);
    if !pinned && let Some(path) = search(&["KUBEBUILDER_ASSETS", "PATH"], name) {
        return path;
    }
    let package =
        package.unwrap_or_else(|| panic!("{name} is neither in KUBEBUILDER_ASSETS nor on PATH"));
    let conda = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(|name| search(&["PATH"], name));
    let route = match conda {
        Some(conda) if !package.conda.is_empty() => Route::Conda(conda),
        _ if !package.debian.is_empty() && search(&["PATH"], "apt-get").is_some() => Route::Debian,
        _ => Route::Release,
    };
    match fetch::install(&package, &cache(), &route) {
        Ok(bin) => bin.join(name),
        Err(error) => panic!(
            "cannot install {name}: {error:#}\nhint: put it on PATH or in KUBEBUILDER_ASSETS"
        ),
    }
}

/// A directory with the files of these Debian packages, which are unpacked and not installed.
pub(crate) fn debian_tree(name: &str, packages: &[&str]) -> PathBuf {
    let list = packages.join(" ");
    assert!(
        search(&["PATH"], "apt-get").is_some(),
        "these tests need Debian or Ubuntu, to fetch its packages {list}"
    );
    fetch::unpack_debian_tree(&format!("debian-{name}"), packages, &cache())
        .unwrap_or_else(|error| panic!("cannot fetch Debian's {list}: {error:#}"))
}

fn search(variables: &[&str], name: &str) -> Option<PathBuf> {
    variables
        .iter()
        .filter_map(|name| variable(name))
        .flat_map(|dirs| env::split_paths(&dirs).collect::<Vec<_>>())
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

fn cache() -> PathBuf {
    variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .unwrap_or_else(|| repository().join("target"))
        .join("nodestamp")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
