//! The namespaces that hold a cluster, and the ways into them. `cluster.sh` does the work inside.

use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::programs::environment;
use crate::net::Listener;
use crate::{DEADLINE, process, scratch_dir, within};

const NEEDS: &str = "real kubelets need root on Linux, a kernel that lets it make user, mount, PID and \
    network namespaces (an unprivileged container does not), util-linux and procps, and a temporary \
    directory that every user can enter";

pub struct Sandbox {
    dir: PathBuf,
    /// Ends, and with it every process inside, when its stdin closes: also if this process is killed.
    keeper: Child,
    /// The id of the first process inside.
    init: String,
}

impl Sandbox {
    /// Starts etcd and the API server, in a new directory that holds `files`.
    pub fn start(files: &[(&str, String)], api_server_flags: &[&str]) -> Self {
        assert!(
            cfg!(target_os = "linux") && rustix::process::geteuid().is_root(),
            "{NEEDS}\nhint: make test-pods AS_ROOT=sudo"
        );
        let dir = scratch_dir("real");
        for (name, content) in files {
            write(&dir.join(name), content);
        }
        write(&dir.join("cluster.sh"), include_str!("cluster.sh"));
        let log = File::create(dir.join("init.log")).expect("the directory is writable");
        let mut keeper = process::spawn(
            command(&dir, "bash")
                .args(["cluster.sh", "up"])
                .args(api_server_flags)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(log),
        );
        let init = within(DEADLINE, || {
            if keeper.try_wait().expect("it is our child").is_some() {
                return Some(None);
            }
            let init = fs::read_to_string(dir.join("init.pid")).ok()?;
            (init.ends_with('\n') && dir.join("started").exists()).then_some(Some(init))
        });
        let Some(init) = init.flatten() else {
            let log = fs::read_to_string(dir.join("init.log")).unwrap_or_default();
            panic!("cannot start the cluster: {log}\nhint: {NEEDS}");
        };
        Self {
            dir,
            keeper,
            init: init.trim().to_owned(),
        }
    }

    /// Calls a function of `cluster.sh` inside. Panics if it fails.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) {
        self.run_with_input(arguments, Stdio::null());
    }

    #[track_caller]
    pub fn run_with_input(&self, arguments: &[&str], input: Stdio) {
        let child = process::spawn(
            enter(&self.dir, &self.init)
                .arg(self.dir.join("cluster.sh"))
                .args(arguments)
                .stdin(input)
                .stdout(Stdio::null())
                .stderr(Stdio::piped()),
        );
        let output = child.wait_with_output().expect("it is our child");
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{arguments:?} failed: {error}");
    }

    /// A loopback port that leads to this one on the cluster's network.
    pub fn tunnel(&self, host: &'static str, port: u16) -> Listener {
        let (dir, init) = (self.dir.clone(), self.init.clone());
        Listener::start(move |stream| {
            let mut relay = enter(&dir, &init);
            async move {
                let socket = stream.into_std().expect("an open socket");
                socket.set_nonblocking(false).expect("an open socket");
                let copy = socket.try_clone().expect("a free file descriptor");
                relay
                    .args(["busybox", "nc", host, &port.to_string()])
                    .stdin(OwnedFd::from(socket))
                    .stdout(OwnedFd::from(copy))
                    .stderr(Stdio::null());
                let mut child = process::spawn(&mut relay);
                std::thread::spawn(move || child.wait());
            }
        })
    }

    pub fn write(&self, name: &str, content: &str) {
        write(&self.dir.join(name), content);
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join(name)).unwrap_or_default()).into_owned()
    }

    /// The end of each program's log.
    pub fn log_tails(&self) -> String {
        let mut tail = command(&self.dir, "sh");
        let tails = tail.args(["-c", "tail -n 6 *.log */*.log | cut -c-300"]);
        let tails = tails.output().map(|output| output.stdout);
        String::from_utf8_lossy(&tails.unwrap_or_default()).into_owned()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // This closes its stdin first.
        let _ = self.keeper.wait();
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// The cluster's users are strangers to this process, so the umask must not shut them out.
fn write(path: &Path, content: &str) {
    fs::write(path, content).expect("the directory is writable");
    fs::set_permissions(path, Permissions::from_mode(0o755)).expect("it is our file");
}

fn command(dir: &Path, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment().iter().cloned());
    command.env("HOME", dir).current_dir(dir);
    command
}

/// Takes the program to run inside as its arguments.
fn enter(dir: &Path, init: &str) -> Command {
    let mut command = command(dir, "nsenter");
    command.args(["--target", init, "--user", "--mount", "--pid", "--net"]);
    command
}
