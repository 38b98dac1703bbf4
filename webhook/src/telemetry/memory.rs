//! The allocator, and handing back what it no longer needs.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// glibc's is slower on reviews, and keeps the memory of large ones in each thread's arena.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// For a thread that is about to go idle. Left alone, mimalloc keeps its empty pages, and the
/// resident size creeps up with each burst of work.
pub fn trim() {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() >= TRIM_INTERVAL {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}
