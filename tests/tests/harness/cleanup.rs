use std::path::Path;
use std::process::Command;

use nodestamp_tests::{Daemon, Run, eventually, eventually_some, net::RUNTIME, scratch_dir};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

const VICTIM: &str = "NODESTAMP_TEST_VICTIM";

fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps")
        .args(["-o", "stat=", "-p", pid])
        .output()
        .unwrap()
        .stdout;
    !matches!(state.trim_ascii().first(), None | Some(b'Z'))
}

/// Runs itself again as the victim, which starts a frozen child and waits to be killed.
#[test]
fn a_killed_test_binary_leaves_no_process_and_no_file() {
    if std::env::var_os(VICTIM).is_some() {
        let mut child = Daemon::start(Command::new("sleep").arg("300"));
        child.signal(Signal::STOP);
        // A shell's background job ignores Ctrl-C, and would pass that on to us.
        let mut interrupt = RUNTIME.block_on(async { signal(SignalKind::interrupt()).unwrap() });
        RUNTIME.spawn(async move {
            interrupt.recv().await;
            std::process::exit(130)
        });
        println!(
            "\nleft {} {} end",
            child.pid(),
            scratch_dir("victim").display()
        );
        eventually("it is killed", || false);
    }
    for signal in [Signal::KILL, Signal::INT] {
        let run = Run::new(std::env::current_exe().unwrap()).env(VICTIM, "1");
        let mut victim = Daemon::start(
            &mut run
                .args(["--nocapture", "a_killed_test_binary"])
                .into_command(),
        );
        let (pid, dir) = eventually_some("the victim has a child", || {
            let log = victim.log();
            let (pid, dir) = log
                .split_once("\nleft ")?
                .1
                .split_once(" end")?
                .0
                .split_once(' ')?;
            Some((pid.to_owned(), dir.to_owned()))
        });
        assert!(is_alive(&pid) && Path::new(&dir).exists());
        victim.signal(signal);
        eventually("the child and its files are gone", || {
            !is_alive(&pid) && !Path::new(&dir).exists()
        });
    }
}
