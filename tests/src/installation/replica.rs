//! One server process, as a pod of the Deployment would run it.

use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Signal;
use serde_json::Value;

use crate::net::Port;
use crate::{Api, Daemon, eventually};

pub struct Replica {
    daemon: Mutex<Daemon>,
    frozen: AtomicBool,
    admission: Port,
    admin: Api,
    _admin_port: Port,
}

impl Replica {
    /// Starts `command`, a `nodestamp-webhook` with every argument but its listen addresses.
    pub fn start(mut command: Command) -> Self {
        let (admission, admin) = (Port::reserve(), Port::reserve());
        command.args([
            format!("--listen={}", admission.address()),
            format!("--admin-listen={}", admin.address()),
        ]);
        Self {
            daemon: Mutex::new(Daemon::start(&mut command)),
            frozen: AtomicBool::new(false),
            admission,
            admin: Api::new(&format!("http://{}", admin.address()), "", None, None),
            _admin_port: admin,
        }
    }

    /// Where it serves `/mutate` and `/validate`.
    pub fn address(&self) -> std::net::SocketAddr {
        self.admission.address()
    }

    /// A client of its admin port.
    pub fn admin(&self) -> &Api {
        &self.admin
    }

    /// Neither ended nor frozen.
    pub fn is_running(&self) -> bool {
        !self.frozen.load(Ordering::SeqCst) && self.daemon().exit_status().is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.is_running() && self.admin.get("/readyz").is_ok()
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the replica is ready", || {
            self.daemon().assert_running();
            self.is_ready()
        });
    }

    pub fn pid(&self) -> u32 {
        self.daemon().pid()
    }

    /// Still readable after it has ended.
    pub fn log(&self) -> String {
        self.daemon().log()
    }

    /// The lines of the log that are JSON.
    pub fn log_entries(&self) -> Vec<Value> {
        self.log()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        let response = self.admin.get("/metrics");
        assert!(response.is_ok(), "no metrics: {}", response.text);
        response.text
    }

    /// The sum of the series of this name that have these labels; 0 when there is none.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ',']
                    .iter()
                    .any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
            };
            let selected = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            selected.then(|| value.parse::<f64>().expect("a sample is a number"))
        };
        self.metrics().lines().filter_map(value).sum()
    }

    /// Sends SIGTERM, without waiting.
    pub fn terminate(&self) {
        self.daemon().signal(Signal::TERM);
    }

    /// Sends SIGTERM, and waits for its end.
    pub fn stop(&self) -> ExitStatus {
        self.terminate();
        self.wait()
    }

    pub fn wait(&self) -> ExitStatus {
        crate::eventually_some("the replica exits", || self.daemon().exit_status())
    }

    pub fn kill(&self) {
        self.daemon().kill();
    }

    /// SIGSTOP: its open connections hang, and it is sent no new ones.
    pub fn freeze(&self) {
        self.frozen.store(true, Ordering::SeqCst);
        self.daemon().signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.daemon().signal(Signal::CONT);
        self.frozen.store(false, Ordering::SeqCst);
    }

    fn show_log(&self) {
        eprintln!(
            "--- the end of the log of replica {}\n{}",
            self.address(),
            self.daemon().log_tail()
        );
    }

    fn daemon(&self) -> MutexGuard<'_, Daemon> {
        self.daemon.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_log();
        }
    }
}
