//! Child processes and files that never outlive this process, however it ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Pid, Signal, kill_process};

use crate::eventually_some;

/// Every child joins one process group. A shell outside it waits for the end of a pipe that only
/// this process holds, which the kernel closes even on SIGKILL, and then clears up.
struct Reaper {
    root: PathBuf,
    /// Leads the group, so that its id cannot be reused.
    anchor: Child,
    _shell: Child,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let root = tempfile::Builder::new()
        .prefix("nodestamp-")
        .tempdir()
        .expect("a temporary directory")
        .keep();
    let detach = |command: &mut Command| {
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh and sleep are on PATH")
    };
    let anchor = detach(Command::new("sleep").arg("2147483647"));
    let script = r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;
    let shell = detach(
        Command::new("sh")
            .args(["-c", script, "reaper"])
            .arg(anchor.id().to_string())
            .arg(&root),
    );
    Reaper {
        root,
        anchor,
        _shell: shell,
    }
});

/// Starts a child that is killed when this process ends.
pub(crate) fn spawn(command: &mut Command) -> Child {
    command
        .process_group(REAPER.anchor.id().cast_signed())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).expect("the child has not been waited for");
}

/// A name that no other call in this process gives, for objects in a shared cluster.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}-{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new empty directory, removed when this process ends.
pub fn scratch_dir(prefix: &str) -> PathBuf {
    let dir = REAPER.root.join(unique(prefix));
    fs::create_dir(&dir).expect("the temporary directory is writable");
    dir
}

/// Writes a file of that name in a new scratch directory. The path is text, to pass as an argument.
pub fn scratch_file(name: &str, content: impl AsRef<[u8]>) -> String {
    let path = scratch_dir("file").join(name);
    fs::write(&path, content).expect("the temporary directory is writable");
    path.display().to_string()
}

/// A long-running child whose output goes to a file. Dropping it kills it.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let program = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default();
        let log = scratch_dir("log").join(program).with_extension("log");
        let file = File::create(&log).expect("the temporary directory is writable");
        let copy = file.try_clone().expect("a free file descriptor");
        let child = spawn(command.stdin(Stdio::null()).stdout(copy).stderr(file));
        Self { child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its stdout and stderr so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The end of [`Self::log`], for a failure message.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("it is our child")
    }

    /// Panics with its log if it has exited.
    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!(
                "{} ended with {status}:\n{}",
                self.log.display(),
                self.log_tail()
            );
        }
    }

    /// Does nothing once it has exited.
    pub fn signal(&mut self, which: Signal) {
        if self.exit_status().is_none() {
            signal(&self.child, which);
        }
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        eventually_some("the process exits after SIGTERM", || self.exit_status())
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
