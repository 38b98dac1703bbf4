//! Slows the writes to one node when they keep failing, or something keeps undoing them.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    time::Duration,
};

use nodestamp_shared::model::plan::Change;
use tokio::time::Instant;

use crate::cluster::retry_delay;

const MAX_FAILURE_DELAY: Duration = Duration::from_secs(30);
const MAX_FIGHT_DELAY: Duration = Duration::from_secs(300);
/// Conflicts, and repairs of the same drift, are everyday events until they come this often.
const PATIENCE: u32 = 3;
/// A change that stood for this long after its delay was not being fought over.
const PEACE: Duration = Duration::from_secs(60);
const REMEMBERED_CHANGES: usize = 32;

pub fn fingerprint(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn prints(change: &Change) -> (u64, u64) {
    (
        fingerprint(&(&change.key, change.effect)),
        fingerprint(&change.new),
    )
}

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    repeats: u32,
    /// Of each, the fingerprints of its key and of its new value.
    recent_changes: Vec<(u64, u64)>,
    not_before: Option<Instant>,
    /// What to report while the node is out of line.
    pub trouble: Option<String>,
}

impl Backoff {
    /// When the node may be written again, if not `now`.
    pub fn waits_until(&self, now: Instant) -> Option<Instant> {
        self.not_before.filter(|at| *at > now)
    }

    pub fn failed(&mut self, error: String, now: Instant) {
        self.not_before = Some(now + retry_delay(self.failures, MAX_FAILURE_DELAY));
        self.failures += 1;
        self.trouble = Some(error);
    }

    pub fn conflicted(&mut self, now: Instant) {
        match self.failures.checked_sub(PATIENCE) {
            None => self.failures += 1,
            Some(_) => self.failed("it changes faster than it can be patched".to_owned(), now),
        }
    }

    /// The node came into line without a write.
    pub fn recovered(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            (self.not_before, self.trouble) = (None, None);
        }
    }

    /// Trouble that is long over must not be given as the reason for a later wait.
    pub fn expire(&mut self, now: Instant) {
        if self.not_before.is_some_and(|at| now > at + PEACE) {
            *self = Self::default();
        }
    }

    /// For a key that comes and goes by design: only the same change twice in a row is a fight.
    pub fn forget_opposite(&mut self, change: &Change) {
        let (key, value) = prints(change);
        self.recent_changes
            .retain(|recent| recent.0 != key || recent.1 == value);
    }

    pub fn wrote<'a>(&mut self, changes: impl Iterator<Item = &'a Change>, now: Instant) {
        self.expire(now);
        let mut again = None;
        for change in changes {
            let print = prints(change);
            if self.recent_changes.contains(&print) {
                again.get_or_insert(change);
            } else if self.recent_changes.len() < REMEMBERED_CHANGES {
                self.recent_changes.push(print);
            }
        }
        self.failures = 0;
        self.repeats += u32::from(again.is_some());
        (self.not_before, self.trouble) = match again.zip(self.repeats.checked_sub(PATIENCE)) {
            Some((change, round)) => (
                Some(now + retry_delay(round + 2, MAX_FIGHT_DELAY)),
                Some(format!("something keeps undoing `{change}`")),
            ),
            None => (Some(now), None),
        };
    }
}

#[cfg(test)]
mod tests {
    use nodestamp_shared::model::plan::Field;

    use super::*;

    #[test]
    fn only_a_change_that_keeps_being_undone_is_slowed() {
        let change = |key| Change::between(Field::Label, key, None, Some("1")).unwrap();
        let (mut backoff, now) = (Backoff::default(), Instant::now());
        for key in ["a", "b", "c", "d", "a", "a"] {
            backoff.wrote([change(key)].iter(), now);
            assert_eq!(backoff.waits_until(now), None, "{key}");
        }
        backoff.wrote([change("a")].iter(), now);
        assert!(backoff.waits_until(now).is_some());
        assert_eq!(
            backoff.trouble.as_deref(),
            Some("something keeps undoing `+ label a=1`")
        );

        let later = now + PEACE * 2;
        backoff.expire(later);
        assert_eq!(backoff.trouble, None);
        backoff.wrote([change("a")].iter(), later);
        assert_eq!((backoff.waits_until(later), backoff.trouble), (None, None));
    }
}
