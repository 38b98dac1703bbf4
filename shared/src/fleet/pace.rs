//! Spaces out the writes that evict, also between a server and a `policy sync`.
//!
//! Each takes the stored [`Turn`] before it evicts, and hands it back with the time of the eviction.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    backoff::retry_delay,
    turn::{Awaited, Claim, Turn, TurnSwap},
};

/// How long a claim keeps others out if its holder dies.
const CLAIM: Duration = Duration::from_secs(30);
/// A write starts only while the claim has this long to run, so that it ends within it.
const MARGIN: Duration = Duration::from_secs(15);
/// For a wait shorter than this, handing the turn back is not worth two writes.
const KEEP: Duration = Duration::from_secs(1);
/// How often to look whether another's claim has been handed back.
const POLL: Duration = Duration::from_secs(1);
/// Whoever has had the claim for this long hands it back before the next node, so that none starves.
const TENURE: Duration = Duration::from_secs(60);
/// How long they then leave it to others, who learn of that by polling.
const STAND_BACK: Duration = POLL.saturating_mul(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    /// A swap of the stored turn is under way.
    Swapping,

    /// The stored turn could not be reached.
    Failed {
        retry_at: Timestamp,
    },
}

/// What the pace has the engine do next.
pub(super) enum Move {
    Swap(TurnSwap),
    /// This node may evict now. If it does, call [`Pace::start`].
    Go(String),
}

pub(super) struct Pace {
    me: String,
    state: State,
    /// A node has the turn.
    is_taken: bool,
    /// Since when the claim has been ours without a break.
    claimed_since: Option<Timestamp>,
    stands_back_until: Timestamp,
    /// Another has evicted since our last turn.
    is_overtaken: bool,
    failures: u32,
    stored: Turn,
    /// When `stored` was first seen. Another's clock may be ahead, so none of its times counts as later.
    first_seen: Timestamp,
    last_read: Timestamp,
    /// A time at which someone may have evicted without saying so.
    floor: Option<Timestamp>,
    pub last_eviction: Option<Timestamp>,
    /// The nodes that wait for a turn, by the interval that must pass before it.
    waiting: BTreeMap<Duration, BTreeSet<String>>,
    /// Turns go round by name, so a node that keeps failing or being undone cannot take them all.
    last_node: String,
}

impl Pace {
    pub fn new(me: &str, floor: Option<Timestamp>) -> Self {
        Self {
            me: me.to_owned(),
            state: State::Idle,
            is_taken: false,
            claimed_since: None,
            stands_back_until: Timestamp::UNIX_EPOCH,
            is_overtaken: false,
            failures: 0,
            stored: Turn::default(),
            first_seen: Timestamp::UNIX_EPOCH,
            last_read: Timestamp::UNIX_EPOCH,
            floor,
            last_eviction: None,
            waiting: BTreeMap::new(),
            last_node: String::new(),
        }
    }

    pub fn enqueue(&mut self, node: &str, interval: Duration) {
        self.waiting
            .entry(interval)
            .or_default()
            .insert(node.to_owned());
    }

    pub fn dequeue(&mut self, node: &str) {
        for nodes in self.waiting.values_mut() {
            nodes.remove(node);
        }
        self.waiting.retain(|_, nodes| !nodes.is_empty());
    }

    pub fn next(&mut self, now: Timestamp) -> Option<Move> {
        match self.state {
            _ if self.is_taken => return None,
            State::Idle => {}
            State::Failed { retry_at } if retry_at <= now => self.state = State::Idle,
            _ => return None,
        }
        if self.has_had_its_time(now) {
            return Some(self.swap(None));
        }
        let has_claim = self.our_claim().is_some();
        if self.next_claim().is_none_or(|at| at > now) {
            let is_needed_soon = self.next_turn().is_some_and(|due| due <= now + KEEP);
            return (has_claim && !is_needed_soon).then(|| self.swap(None));
        }
        if has_claim && self.next_turn().is_some_and(|due| due > now) {
            return None;
        }
        if self.covers_a_write(now) {
            return self.take_node(now).map(Move::Go);
        }
        match self.their_claim() {
            Some(until) if until > now => {
                (self.last_read + POLL <= now).then(|| self.swap_for(self.stored.clone()))
            }
            // Its holder died, and may have evicted at any time until then.
            Some(until) if self.floor < Some(until) => {
                self.floor = Some(until);
                self.next(now)
            }
            _ => Some(self.swap(Some(Claim {
                by: self.me.clone(),
                until: now + CLAIM,
            }))),
        }
    }

    /// When time alone will give another move.
    pub fn wake(&self) -> Option<Timestamp> {
        match self.state {
            _ if self.is_taken => None,
            State::Idle => {
                let poll = self.their_claim().map(|_| self.last_read + POLL);
                let due = match self.our_claim() {
                    Some(_) => self.next_turn(),
                    None => self.next_claim(),
                };
                due.map(|due| due.max(poll.unwrap_or(due)))
            }
            State::Failed { retry_at } => Some(retry_at),
            State::Swapping => None,
        }
    }

    pub fn swapped(&mut self, answer: Result<Turn, String>, now: Timestamp) {
        let Ok(stored) = answer else {
            let retry_at = now + retry_delay(self.failures, &self.me);
            self.state = State::Failed { retry_at };
            self.failures += 1;
            return;
        };
        if stored != self.stored {
            let theirs = stored.last_eviction.map(|at| at.min(now));
            self.is_overtaken |= theirs > self.last_eviction;
            self.last_eviction = self.last_eviction.max(theirs);
            self.stored = stored;
            self.first_seen = now;
        }
        if self.has_had_its_time(now) && self.our_claim().is_none() {
            self.stands_back_until = now + STAND_BACK;
        }
        self.claimed_since = self.our_claim().and(self.claimed_since.or(Some(now)));
        self.state = State::Idle;
        self.failures = 0;
        self.last_read = now;
    }

    /// Who else has the claim, if a node waits for it.
    pub fn waits_for(&self) -> Option<&str> {
        let claim = self.stored.claim.as_ref()?;
        (claim.by != self.me && !self.waiting.is_empty()).then_some(&claim.by)
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0 && !self.waiting.is_empty()
    }

    pub fn start(&mut self, node: &str) {
        node.clone_into(&mut self.last_node);
        self.is_taken = true;
        self.is_overtaken = false;
    }

    /// The interval runs from the answer, because the write can have landed as late as that.
    pub fn finish(&mut self, may_have_evicted: bool, now: Timestamp) {
        self.is_taken = false;
        if may_have_evicted {
            self.saw_eviction(now);
        }
    }

    pub fn saw_eviction(&mut self, now: Timestamp) {
        self.last_eviction = Some(now);
    }

    pub fn awaited(&self) -> &BTreeMap<String, Awaited> {
        &self.stored.awaited
    }

    /// Whether a drain that has the turn may evict or write now, with these workloads stored as awaited.
    pub fn is_secure(&self, awaited: &BTreeMap<String, Awaited>, now: Timestamp) -> bool {
        self.covers_a_write(now) && self.stored.awaited == *awaited
    }

    /// The swap that makes it so, unless the claim has been lost.
    pub fn secure(
        &mut self,
        awaited: BTreeMap<String, Awaited>,
        now: Timestamp,
    ) -> Option<TurnSwap> {
        self.our_claim()?;
        let claim = Some(Claim {
            by: self.me.clone(),
            until: now + CLAIM,
        });
        self.state = State::Swapping;
        let next = Turn {
            claim,
            last_eviction: self.last_eviction,
            awaited,
        };
        Some(TurnSwap {
            expected: self.stored.clone(),
            next,
        })
    }

    fn turn_after(&self, interval: Duration) -> Timestamp {
        let last = self.floor.max(self.last_eviction);
        last.map_or(Timestamp::UNIX_EPOCH, |last| last + interval)
    }

    fn next_turn(&self) -> Option<Timestamp> {
        let shortest = self.waiting.keys().next()?;
        Some(self.turn_after(*shortest).max(self.stands_back_until))
    }

    /// Whoever has been overtaken claims early. Otherwise one with a shorter interval would always win.
    fn next_claim(&self) -> Option<Timestamp> {
        let lead = match self.is_overtaken {
            true => CLAIM - MARGIN,
            false => Duration::ZERO,
        };
        Some((self.next_turn()? - lead).max(self.stands_back_until))
    }

    /// After a swap with no answer, the claim may have been handed back.
    fn covers_a_write(&self, now: Timestamp) -> bool {
        self.failures == 0 && self.our_claim().is_some_and(|until| until >= now + MARGIN)
    }

    fn has_had_its_time(&self, now: Timestamp) -> bool {
        (self.claimed_since).is_some_and(|since| since + TENURE <= now)
    }

    fn take_node(&mut self, now: Timestamp) -> Option<String> {
        let due = || {
            let lists = self.waiting.iter();
            lists
                .filter(|(interval, _)| self.turn_after(**interval) <= now)
                .map(|(_, nodes)| nodes)
        };
        let later = (Bound::Excluded(&self.last_node), Bound::Unbounded);
        let next = due()
            .filter_map(|nodes| nodes.range::<String, _>(later).next())
            .min();
        let node = next
            .or_else(|| due().filter_map(BTreeSet::first).min())?
            .clone();
        self.dequeue(&node);
        Some(node)
    }

    fn our_claim(&self) -> Option<Timestamp> {
        let claim = self.stored.claim.as_ref()?;
        (claim.by == self.me).then_some(claim.until)
    }

    fn their_claim(&self) -> Option<Timestamp> {
        let claim = self.stored.claim.as_ref()?;
        (claim.by != self.me).then_some(claim.until.min(self.first_seen + CLAIM))
    }

    fn swap(&mut self, claim: Option<Claim>) -> Move {
        let last_eviction = self.last_eviction;
        let awaited = self.stored.awaited.clone();
        self.swap_for(Turn {
            claim,
            last_eviction,
            awaited,
        })
    }

    fn swap_for(&mut self, next: Turn) -> Move {
        self.state = State::Swapping;
        Move::Swap(TurnSwap {
            expected: self.stored.clone(),
            next,
        })
    }
}
