//! Polling with a deadline.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Generous, because test machines are loaded. It is only ever spent by a failing test.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives a value, or `None` once `deadline` has passed.
pub fn within<T>(deadline: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return Some(value);
        }
        let waited = start.elapsed();
        if waited > deadline {
            return None;
        }
        std::thread::sleep(
            (waited / 8).clamp(Duration::from_millis(10), Duration::from_millis(200)),
        );
    }
}

/// Polls until `probe` gives a value. `what` completes "timed out waiting until".
#[track_caller]
pub fn eventually_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match within(DEADLINE, probe) {
        Some(value) => value,
        None => panic!("timed out waiting until {what}"),
    }
}

/// Polls until `holds`.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// Polls until `read` gives `wanted`, and shows the last reading if it never does.
#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<W>, W: Debug>(mut read: impl FnMut() -> T, wanted: W) {
    if within(DEADLINE, || (read() == wanted).then_some(())).is_none() {
        assert_eq!(read(), wanted, "timed out waiting for the right-hand value");
    }
}
