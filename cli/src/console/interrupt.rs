//! Ctrl-C and SIGTERM. Before any write, one ends the command. After that, the first lets the writes
//! in flight finish so that the report is true, and the second abandons them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Once};

use anyhow::Result;
use tokio::sync::watch;

static SIGNALS: LazyLock<watch::Sender<u32>> = LazyLock::new(watch::Sender::default);
static WRITING: AtomicBool = AtomicBool::new(false);

#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted; nothing was changed")
    }
}

impl std::error::Error for Interrupted {}

/// Takes over the signals. From here on the main thread must not block, so read stdin first.
pub fn listen() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        #[cfg(unix)]
        {
            use tokio::signal::unix::{SignalKind, signal};
            let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
            for mut signals in kinds.into_iter().flat_map(signal) {
                tokio::spawn(async move {
                    while signals.recv().await.is_some() {
                        request();
                    }
                });
            }
        }
        #[cfg(not(unix))]
        tokio::spawn(async move {
            while tokio::signal::ctrl_c().await.is_ok() {
                request();
            }
        });
    });
}

/// From here on, neither a closed terminal nor `Ctrl-\` ends the process. They do not count as an
/// interrupt, because a command under `nohup` must go on.
pub fn outlive_the_terminal() {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        for kind in [SignalKind::hangup(), SignalKind::quit()] {
            // The handler stays when its receiver is dropped.
            let _ = signal(kind);
        }
    }
}

/// Does what a signal does.
pub fn request() {
    SIGNALS.send_modify(|count| *count += 1);
}

/// From here on a signal no longer ends the command: the caller reports what was and was not done.
pub fn writes_begin() {
    WRITING.store(true, Ordering::Relaxed);
}

pub fn is_requested() -> bool {
    *SIGNALS.borrow() > 0
}

/// Waits until there have been this many signals.
pub async fn after(signals: u32) {
    let _ = SIGNALS
        .subscribe()
        .wait_for(|count| *count >= signals)
        .await;
}

/// Runs `command`, and ends it at a signal that comes before its writes begin.
pub async fn guard<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let mut command = std::pin::pin!(command);
    tokio::select! {
        result = &mut command => result,
        () = after(1) => match WRITING.load(Ordering::Relaxed) {
            true => command.await,
            false => Err(Interrupted.into()),
        },
    }
}
