//! Spaces out the changes that evict.

use std::{collections::BTreeSet, ops::Bound, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

pub struct Pace {
    since: Instant,
    /// How many intervals to wait from then.
    intervals: u32,
    /// The node whose evicting write is under way.
    under_way: Option<String>,
    /// The node that had the last turn.
    last: String,
    pub last_eviction: Option<Timestamp>,
}

impl Pace {
    /// The last leader may have evicted a moment ago, so a term starts with a whole interval.
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            intervals: 1,
            under_way: None,
            last: String::new(),
            last_eviction: None,
        }
    }

    /// When the next one may start; unknown while one is under way.
    pub fn next(&self, interval: Duration) -> Option<Instant> {
        self.under_way
            .is_none()
            .then(|| self.since + interval * self.intervals)
    }

    /// Turns go round by name, so a node that keeps failing or being undone cannot take them all.
    pub fn take_turn(&self, waiting: &mut BTreeSet<String>) -> Option<String> {
        let mut later = waiting.range::<String, _>((Bound::Excluded(&self.last), Bound::Unbounded));
        let name = later.next().or(waiting.first())?.clone();
        waiting.take(&name)
    }

    pub fn start(&mut self, node: &str) {
        node.clone_into(&mut self.last);
        self.under_way = Some(node.to_owned());
    }

    /// The interval runs from the answer, because the write can have landed as late as that.
    pub fn finish(&mut self, may_have_evicted: bool, now: Instant) {
        self.under_way = None;
        if may_have_evicted {
            self.restart(1, now);
        }
    }

    /// If it was not ours, `policy sync` is going at the same pace. Waiting longer than it does
    /// leaves the rest to it, where taking turns would double the pace.
    pub fn saw_eviction(&mut self, node: &str, now: Instant) {
        self.restart(
            if self.under_way.as_deref() == Some(node) {
                1
            } else {
                2
            },
            now,
        );
    }

    fn restart(&mut self, intervals: u32, now: Instant) {
        (self.since, self.intervals, self.last_eviction) = (now, intervals, Some(Timestamp::now()));
    }
}
