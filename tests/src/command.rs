//! Running a program to its end, with nothing of the user's environment.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};

use rustix::process::Signal;
use serde_json::Value;

use crate::{Api, DEADLINE, process, programs, scratch_dir, within};

/// A command that sees only PATH, a scratch HOME, and a KUBECONFIG that leads nowhere.
pub(crate) fn scrubbed(program: impl AsRef<OsStr>) -> Command {
    static HOME: LazyLock<PathBuf> = LazyLock::new(|| scratch_dir("home"));
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", &*HOME)
        .env("KUBECONFIG", HOME.join("no-kubeconfig"));
    command
}

#[must_use]
pub struct Run {
    command: Command,
    stdin: Vec<u8>,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            command: scrubbed(program),
            stdin: Vec::new(),
        }
    }

    pub fn nodestamp() -> Self {
        Self::new(programs::built("nodestamp"))
    }

    pub fn kubectl() -> Self {
        Self::new(programs::find("kubectl"))
    }

    pub fn helm() -> Self {
        Self::new(programs::find("helm"))
    }

    /// Sets KUBECONFIG.
    pub fn identity(self, api: &Api) -> Self {
        self.env("KUBECONFIG", api.kubeconfig())
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(key, value);
        self
    }

    pub fn env_remove(mut self, key: &str) -> Self {
        self.command.env_remove(key);
        self
    }

    pub fn current_dir(mut self, dir: impl AsRef<std::path::Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    /// The bare command, for a [`crate::Daemon`] or for other plumbing.
    pub fn into_command(self) -> Command {
        self.command
    }

    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    pub fn spawn(mut self) -> Running {
        let mut child = process::spawn(
            self.command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        );
        let mut stdin = child.stdin.take().expect("piped");
        // A program may exit without reading its input.
        thread::spawn(move || stdin.write_all(&self.stdin));
        Running {
            stdout: drain(child.stdout.take().expect("piped")),
            stderr: drain(child.stderr.take().expect("piped")),
            child,
        }
    }
}

fn drain(mut pipe: impl Read + Send + 'static) -> JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).expect("a readable pipe");
        bytes
    })
}

#[must_use]
pub struct Running {
    child: Child,
    stdout: JoinHandle<Vec<u8>>,
    stderr: JoinHandle<Vec<u8>>,
}

impl Running {
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("it is our child").is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            process::signal(&self.child, signal);
        }
    }

    /// Waits for its end. One that hangs is killed, and panics.
    pub fn wait(mut self) -> Output {
        let ended = within(DEADLINE * 2, || (!self.is_running()).then_some(()));
        self.signal(Signal::KILL);
        let code = self
            .child
            .wait()
            .expect("it is our child")
            .code()
            .unwrap_or(-1);
        let [raw_stdout, stderr] =
            [self.stdout, self.stderr].map(|pipe| pipe.join().expect("a readable pipe"));
        let [stdout, stderr] =
            [&raw_stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        assert!(
            ended.is_some(),
            "the program hung\nstdout: {stdout}\nstderr: {stderr}"
        );
        Output {
            code,
            stdout,
            stderr,
            raw_stdout,
        }
    }
}

pub struct Output {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub raw_stdout: Vec<u8>,
}

impl Output {
    /// Panics unless it exited 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[deprecated = "it reads as `Result::ok`; use `succeeds`"]
    #[track_caller]
    pub fn ok(self) -> Self {
        self.succeeds()
    }

    /// Panics unless it exited with this code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "wanted exit {code}, got {self:?}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "wanted {text:?} on stdout, got {self:?}"
        );
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "wanted {text:?} on stderr, got {self:?}"
        );
        self
    }

    /// Its stdout, parsed.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("stdout is not JSON ({error}): {self:?}"))
    }
}

impl std::fmt::Debug for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "exit {}\n--- stdout\n{}--- stderr\n{}",
            self.code, self.stdout, self.stderr
        )
    }
}
