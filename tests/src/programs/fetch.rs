//! Installing a package into the cache, by a package manager or by a checked download.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};

use super::packages::{Download, Package};

pub enum Route {
    /// This micromamba, mamba or conda.
    Conda(PathBuf),
    Debian,
    Release,
}

/// Gives the directory that holds the package's programs.
pub fn install(package: &Package, cache: &Path, route: &Route) -> Result<PathBuf> {
    let prefix = once(cache, &package.id, |prefix| {
        let bin = prefix.join("bin");
        match route {
            Route::Conda(conda) => create_environment(conda, package, prefix)?,
            Route::Debian => unpack_debian(package, &bin)?,
            Route::Release => package
                .downloads
                .iter()
                .try_for_each(|file| download(file, package, &bin))?,
        }
        for program in package.programs {
            ensure!(
                bin.join(program).is_file(),
                "{} holds no {program}",
                package.id
            );
        }
        Ok(())
    })?;
    Ok(prefix.join("bin"))
}

/// Gives a directory with the files of these packages, and of those that they need and this
/// machine lacks.
pub fn unpack_debian_tree(id: &str, packages: &[&str], cache: &Path) -> Result<PathBuf> {
    once(cache, id, |prefix| {
        let apt = Apt::update()?;
        let install = [
            "install",
            "--download-only",
            "--reinstall",
            "--no-install-recommends",
            "--yes",
        ];
        apt.get(&[&install, packages].concat())?;
        apt.extract("archives", prefix)
    })
}

/// Has `fill` make the cache's directory `id`, unless that is done. Safe to call from many
/// processes at once.
fn once(cache: &Path, id: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let prefix = cache.join(id);
    let complete = prefix.join("complete");
    if complete.exists() {
        return Ok(prefix);
    }
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    if complete.exists() {
        return Ok(prefix);
    }
    // Past the test runner's capture, which `eprintln!` is not: this can take minutes.
    writeln!(
        std::io::stderr(),
        "installing {id} into {}",
        cache.display()
    )?;

    // An attempt that was cut short may have left part of it.
    let _ = fs::remove_dir_all(&prefix);
    fill(&prefix)?;
    File::create(complete)?;
    Ok(prefix)
}

fn create_environment(conda: &Path, package: &Package, prefix: &Path) -> Result<()> {
    let arguments = [
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ];
    run(Command::new(conda)
        .args(arguments)
        .arg(prefix)
        .args(&package.conda))
    .map(drop)
}

/// apt-get with package lists and a cache of its own, so it needs no root, and installs no service.
struct Apt {
    work: PathBuf,
}

impl Apt {
    fn update() -> Result<Self> {
        let work = crate::scratch_dir("apt");
        for folder in ["partial", "archives/partial"] {
            fs::create_dir_all(work.join(folder))?;
        }
        let apt = Self { work };
        apt.get(&["update"])?;
        Ok(apt)
    }

    fn get(&self, arguments: &[&str]) -> Result<()> {
        let own = ["Dir::State::Lists", "Dir::Cache", "Dir::Log"]
            .map(|option| format!("-o{option}={}", self.work.display()));
        run(Command::new("apt-get")
            .current_dir(&self.work)
            .args(own)
            .args(["-oDebug::NoLocking=true", "-oAcquire::Retries=3"])
            .args(arguments))
        .map(drop)
    }

    /// Unpacks the packages in one of its folders.
    fn extract(&self, folder: &str, root: &Path) -> Result<()> {
        let script = r#"for deb in ./*.deb; do dpkg-deb --extract "$deb" "$0" || exit; done"#;
        run(Command::new("sh")
            .current_dir(self.work.join(folder))
            .args(["-c", script])
            .arg(root))
        .map(drop)
    }
}

fn unpack_debian(package: &Package, bin: &Path) -> Result<()> {
    let apt = Apt::update()?;
    let found = package
        .debian
        .iter()
        .any(|name| apt.get(&["download", name]).is_ok());
    ensure!(found, "apt-get can download none of {:?}", package.debian);
    let root = apt.work.join("root");
    apt.extract(".", &root)?;
    fs::create_dir_all(bin)?;
    for program in package.programs {
        fs::copy(root.join("usr/bin").join(program), bin.join(program))?;
    }
    Ok(())
}

fn download(file: &Download, package: &Package, bin: &Path) -> Result<()> {
    let get = |url: &str| {
        let arguments = [
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--retry",
            "2",
            "--max-time",
            "900",
        ];
        run(Command::new("curl").args(arguments).arg(url))
            .with_context(|| format!("cannot download {url}"))
    };
    let name = file.url.rsplit('/').next().unwrap_or_default();
    let checksums = String::from_utf8(get(&file.checksums)?)?;
    let wanted = checksum_of(name, &checksums)
        .with_context(|| format!("{} does not list {name}", file.checksums))?;
    let content = get(&file.url)?;
    let actual = sha256(&content);
    ensure!(
        actual == wanted,
        "{} has the SHA-256 {actual}, but {wanted} is published",
        file.url
    );

    fs::create_dir_all(bin)?;
    if name.ends_with(".tar.gz") {
        let archive = bin.join(name);
        fs::write(&archive, content)?;
        run(Command::new("tar")
            .arg("-xzf")
            .arg(&archive)
            .args(["--strip-components=1", "-C"])
            .arg(bin))?;
        fs::remove_file(archive)?;
    } else {
        let program = package
            .programs
            .iter()
            .find(|program| name.starts_with(**program));
        let path =
            bin.join(program.with_context(|| format!("{name} is no program of {}", package.id))?);
        fs::write(&path, content)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

fn checksum_of<'a>(name: &str, checksums: &'a str) -> Option<&'a str> {
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let hash = words.next()?;
        words
            .next()
            .is_none_or(|file| file.trim_start_matches('*') == name)
            .then_some(hash)
    })
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// With the user's environment, where proxies and mirrors are set.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let piped = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let output = crate::process::spawn(piped).wait_with_output()?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use http_body_util::Full;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;

    use super::*;
    use crate::net::Listener;
    use crate::{Run, scratch_dir, scratch_file};

    const SCRIPT: &str = "#!/bin/sh\necho it runs\n";

    /// Publishes `file` and its checksum list on loopback, as a package of the program `tool`.
    fn publish(file: &str, content: Vec<u8>, checksums: String) -> (Listener, Package) {
        let files = Arc::new(HashMap::from([
            (format!("/{file}"), content),
            ("/sums".into(), checksums.into_bytes()),
        ]));
        let server = Listener::start(move |stream| {
            let files = files.clone();
            let service = service_fn(move |request: http::Request<_>| {
                let body = Full::<bytes::Bytes>::from(files[request.uri().path()].clone());
                async { Ok::<_, http::Error>(http::Response::new(body)) }
            });
            async {
                let _ = hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
        });
        let base = format!("http://{}", server.address());
        let downloads = vec![Download {
            url: format!("{base}/{file}"),
            checksums: format!("{base}/sums"),
        }];
        (
            server,
            Package {
                id: "tool-1".into(),
                programs: &["tool"],
                conda: vec!["tool=1".into()],
                debian: &[],
                downloads,
            },
        )
    }

    fn bare_program() -> (Listener, Package) {
        publish("tool_linux", SCRIPT.into(), sha256(SCRIPT.as_bytes()))
    }

    #[test]
    fn a_program_is_downloaded_once() {
        let (server, package) = bare_program();
        let cache = scratch_dir("cache");
        let bin = install(&package, &cache, &Route::Release).unwrap();
        Run::new("sh")
            .args([bin.join("tool")])
            .output()
            .succeeds()
            .stdout_has("it runs");
        assert_eq!(
            fs::metadata(bin.join("tool")).unwrap().permissions().mode() & 0o111,
            0o111
        );
        drop(server);
        assert_eq!(install(&package, &cache, &Route::Release).unwrap(), bin);
    }

    #[test]
    fn an_archive_is_checked_against_its_own_line_and_unpacked() {
        let program = PathBuf::from(scratch_file("tool", SCRIPT));
        let top = program.parent().unwrap();
        let tar = Run::new("tar")
            .current_dir(top.parent().unwrap())
            .args(["-czf", "-"])
            .args(top.file_name());
        let archive = tar.output().succeeds().raw_stdout;
        let checksums = format!(
            "{}  other.tar.gz\n{}  tool.tar.gz\n",
            sha256(b"other"),
            sha256(&archive)
        );
        let (_server, package) = publish("tool.tar.gz", archive, checksums);
        let bin = install(&package, &scratch_dir("cache"), &Route::Release).unwrap();
        assert_eq!(fs::read_to_string(bin.join("tool")).unwrap(), SCRIPT);
    }

    #[test]
    fn a_wrong_or_missing_checksum_installs_nothing() {
        for (checksums, reason) in [
            (sha256(b"other"), "is published"),
            ("abc  other\n".into(), "does not list tool"),
        ] {
            let (_server, package) = publish("tool", SCRIPT.into(), checksums);
            let cache = scratch_dir("cache");
            let error = install(&package, &cache, &Route::Release)
                .unwrap_err()
                .to_string();
            assert!(error.contains(reason), "{error}");
            assert!(!cache.join("tool-1").exists());
        }
    }

    #[test]
    fn a_conda_that_fails_or_brings_nothing_is_an_error() {
        for (conda, reason) in [("false", "false failed"), ("true", "holds no tool")] {
            let (_server, package) = bare_program();
            let error =
                install(&package, &scratch_dir("cache"), &Route::Conda(conda.into())).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}
