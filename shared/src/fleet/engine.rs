//! The engine's two doors, [`Fleet::handle`] and [`Fleet::next`], and the way of news between its parts.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    daemon_sets::DaemonSetNews,
    drains::Drains,
    ledger::Ledger,
    message::{Action, Event, Notice, Outcome, Write},
    pace::Pace,
    rollouts::{Need, Rollouts, drain_shifts, stamp_node_pools},
    roster::{Choice, Leave, Phase, Roster},
    timers::{Timer, Timers},
    turn::Turns,
};
use crate::{
    model::{facts::Reads, node::Node},
    policy::Policy,
    workloads::Workloads,
};

/// All replicas act under one name, because the Lease already keeps them apart.
const SERVER: &str = "server";
/// Ending a hold takes a look at every node, so the nodes of a rollout share one.
const TIDY_DELAY: Duration = Duration::from_millis(100);

pub struct Fleet {
    pub(super) roster: Roster,
    pub(super) rollouts: Rollouts,
    pub(super) drains: Drains,
    pub(super) turns: Turns,
    pace: Pace,
    timers: Timers,
    /// How many writes that close a node are under way. No pod moves before the last is answered.
    closing: usize,
    notices: VecDeque<Notice>,
    /// Something may have changed since the last report.
    changed: bool,
    is_winding_down: bool,
}

impl Fleet {
    /// The fleet of a leader, or of a plan that shows what a leader would do.
    ///
    /// `ledger` is the stored one, and `earlier` are policies of which it may have judged one.
    pub fn new(
        policy: Arc<Policy>,
        ledger: Ledger,
        earlier: &[Arc<Policy>],
        now: Timestamp,
    ) -> Self {
        let mut timers = Timers::default();
        timers.set(Timer::Policy, policy.next_change(now));
        Self {
            roster: Roster::default(),
            rollouts: Rollouts::new(policy, ledger, earlier, now),
            drains: Drains::new(SERVER),
            // The last leader may have evicted a moment ago, so a term starts with a whole interval.
            turns: Turns::new(SERVER, Some(now)),
            pace: Pace::default(),
            timers,
            closing: 0,
            notices: VecDeque::new(),
            changed: true,
            is_winding_down: false,
        }
    }

    /// The same, driven by a command. `name` is its alone, and `last_eviction` is the one in the
    /// server's status. With `force`, every drain evicts bare pods, marked ones and unfinished ones.
    #[must_use]
    pub fn driven_by(self, name: &str, last_eviction: Option<Timestamp>, force: bool) -> Self {
        Self {
            rollouts: self.rollouts.forcing(force),
            drains: Drains::new(name),
            turns: Turns::new(name, last_eviction),
            ..self
        }
    }

    /// Gives up every write and every request that has not been answered, so that all that is left to do
    /// is to hand back the surges and the turn.
    pub fn wind_down(&mut self) {
        self.is_winding_down = true;
        self.drains.stop_all();
        self.turns.abandon_swap();
    }

    pub fn handle(&mut self, event: Event, now: Timestamp) {
        match event {
            Event::Policy(policy) => {
                self.changed = true;
                if self.rollouts.set_policy(policy, now) {
                    self.roster.start_afresh(self.rollouts.policy());
                    self.follow_policy(now);
                }
            }
            Event::Control(control) => {
                self.changed |= control != *self.rollouts.control();
                self.rollouts.set_control(control);
            }
            Event::ListBegan => self.roster.begin_list(),
            Event::ListEnded => {
                self.changed = true;
                for name in self.roster.end_list() {
                    self.forget(&name, now);
                }
            }
            Event::Node(node) => {
                let name = node.name.clone();
                if self.replace(node, now) {
                    self.assess(&name, now);
                    if self.roster.is_complete() {
                        self.roster.put_first(&name);
                    }
                }
            }
            Event::NodeGone { name, uid } => {
                if self
                    .roster
                    .get(&name)
                    .is_some_and(|it| it.node.uid() == uid)
                {
                    self.forget(&name, now);
                }
            }
            Event::DaemonSet(name, news) => {
                let only = match &news {
                    DaemonSetNews::Node { name, .. } => Some(name.clone()),
                    _ => None,
                };
                self.roster.daemon_sets.learn(name, news);
                match only {
                    Some(node) => {
                        self.assess(&node, now);
                        self.roster.put_first(&node);
                    }
                    None => {
                        self.assess_all(now);
                        self.timers.set_by(Timer::Tidy, now);
                    }
                }
            }
            Event::DaemonSets(known) => {
                if std::mem::replace(&mut self.roster.daemon_sets, known) != self.roster.daemon_sets
                {
                    self.assess_all(now);
                }
            }
            Event::Patched(write, outcome) => self.patched(&write, outcome, now),
            Event::Listed(query, answer) => {
                self.changed = true;
                match query.is_for_drain {
                    true => self.listed_for_drain(answer.map(|it| *it), now),
                    false => self.listed_for_judgement(answer.map(|it| *it), now),
                }
            }
            Event::Moved(request, outcome) => self.drains.answered(&request, &outcome, now),
            Event::Turn(answer) => {
                self.changed = true;
                self.turns.swapped(answer, now);
            }
            Event::Published(answer) => {
                if self.rollouts.note_stored(answer) {
                    self.changed = true;
                    self.roster.requeue_unjudged();
                }
            }
        }
    }

    /// The next thing to do. Call it until it gives `None`, after each event and at [`Self::wake`].
    pub fn next(&mut self, now: Timestamp) -> Option<Action> {
        if !self.roster.is_complete() {
            return self.notices.pop_front().map(Action::Tell);
        }
        if self.is_winding_down {
            let hand_back = self.drains.next(&self.turns, now);
            return hand_back.or_else(|| self.turns.next(None, now).map(Action::SwapTurn));
        }
        self.keep_time(now);
        let action = (self.next_judgement(now))
            .or_else(|| self.next_message())
            .or_else(|| self.next_write(now))
            .or_else(|| self.next_move(now));
        if action.is_none() {
            let needed = self.turn_needed(now);
            let wakes = [
                (Timer::Rollouts, self.rollouts.wake()),
                (Timer::Drains, self.drains.wake()),
                (Timer::Turn, self.turns.wake(needed)),
            ];
            // What is due already waits for an answer, and not for the time.
            for (timer, at) in wakes {
                self.timers.set(timer, at.filter(|at| *at > now));
            }
        }
        action
    }

    /// When time alone will give another action, once [`Self::next`] has given `None`.
    pub fn wake(&self) -> Option<Timestamp> {
        self.timers.first().filter(|_| self.roster.is_complete())
    }

    pub fn policy(&self) -> &Arc<Policy> {
        self.rollouts.policy()
    }

    /// The ledger as it is to be stored.
    pub fn ledger(&self) -> &Ledger {
        self.rollouts.ledger()
    }

    /// The policy that the ledger has judged, which the next leader needs to make sense of an edit.
    pub fn judged_policy(&self) -> Option<&Arc<Policy>> {
        self.rollouts.judged_policy()
    }

    /// Goes up whenever the ledger changes in a way that must be stored before it is acted on.
    pub fn revision(&self) -> u64 {
        self.rollouts.revision()
    }

    /// Whether all that is due has been judged, as far as it can be.
    pub fn is_judged(&self) -> bool {
        self.rollouts.is_judged()
    }

    /// What must be kept of each node to judge an edit to this policy, and to carry it out.
    pub fn reads_for(&self, policy: &Policy) -> Reads {
        self.rollouts.reads_for(policy)
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.roster.get(name).map(|member| member.node.unpacked())
    }

    pub fn phase(&self, node: &str) -> Option<Phase> {
        self.roster.get(node).map(|member| member.phase)
    }

    pub fn is_complete(&self) -> bool {
        self.roster.is_complete()
    }

    /// Whether the report may differ from the last one. None can be made while a list is under way.
    pub fn take_changed(&mut self) -> bool {
        self.is_complete() && std::mem::take(&mut self.changed)
    }

    /// When a node or a drain next needs the turn to evict.
    pub(super) fn turn_needed(&self, now: Timestamp) -> Option<Timestamp> {
        let by_drains = self
            .drains
            .needs_turn()
            .filter(|_| self.rollouts.lets_drains_run());
        by_drains.or(self.pace.needed(&self.turns, self.drains.is_moving(now)))
    }

    fn keep_time(&mut self, now: Timestamp) {
        while let Some(timer) = self.timers.take_due(now) {
            match timer {
                Timer::Policy => {
                    self.rollouts.begin_edit(now);
                    self.follow_policy(now);
                }
                Timer::Node(name) | Timer::Backoff(name) => self.assess(&name, now),
                Timer::Tidy => {
                    self.changed = true;
                    self.roster.forget_unused();
                    if !self.roster.awaits_a_drain() {
                        self.drains.forget_unused();
                    }
                    if self.rollouts.tidy(&self.roster, now) {
                        self.assess_all(now);
                    }
                }
                Timer::Rollouts | Timer::Drains | Timer::Turn => {}
            }
        }
    }

    /// Plans every node anew before any is written, so that the judgement sees the policy's whole effect.
    fn follow_policy(&mut self, now: Timestamp) {
        self.timers
            .set(Timer::Policy, self.policy().next_change(now));
        self.drains.reconsider();
        self.assess_all(now);
    }

    /// Takes in a version of a node, and gives whether that can change anything.
    fn replace(&mut self, node: Node, now: Timestamp) -> bool {
        let name = node.name.clone();
        if self.roster.is_successor(&node) {
            self.forget(&name, now);
        }
        let news = self.roster.replace(node, now);
        if news.is_uncordoned {
            self.drains.sweep();
        }
        let Some(member) = self.roster.get(&name).filter(|_| news.is_changed) else {
            return false;
        };
        // It may be the one that a pod was to go to.
        self.drains.reconsider();
        // Whoever has made an eviction that was due, the next one keeps its distance.
        for pending in member.due.all().filter(|it| it.evicts() && !it.drained) {
            if member.node.unlabelled().shows(&pending.step.change) {
                let settings = self.rollouts.policy().rollout_of(pending.step.rule());
                self.turns.evicted(settings.eviction_interval, now);
            }
        }
        true
    }

    fn forget(&mut self, name: &str, now: Timestamp) {
        self.roster.remove(name);
        self.pace.dequeue(name);
        self.drains.stop(name);
        self.drains.reconsider();
        self.timers.set(Timer::Node(name.to_owned()), None);
        self.timers.set_by(Timer::Tidy, now + TIDY_DELAY);
        self.changed = true;
    }

    fn assess_all(&mut self, now: Timestamp) {
        for name in self.roster.names() {
            self.assess(&name, now);
        }
    }

    fn assess(&mut self, name: &str, now: Timestamp) {
        let assessed = self.roster.assess(name, self.rollouts.in_force(), now);
        let Some((assessed, member)) = assessed.zip(self.roster.get(name)) else {
            return;
        };
        self.changed = true;
        self.notices.extend(assessed.notices);
        self.timers
            .set(Timer::Node(name.to_owned()), assessed.look_again);
        if assessed.may_end_something {
            self.timers.set_by(Timer::Tidy, now + TIDY_DELAY);
        }
        if member.due.awaits_judgement() {
            self.rollouts.want_judgement();
        }
        self.rollouts.end_waivers_of(member);
        self.pace.dequeue(name);
        if assessed.is_reopened && self.drains.state(name).is_none() {
            self.drains.sweep();
        }
        if member.due.drained().next().is_none() {
            self.drains.stop(name);
        } else if assessed.is_due_changed {
            self.drains.doubt(name);
        }
    }

    fn next_judgement(&mut self, now: Timestamp) -> Option<Action> {
        // A judgement can bring up changes that take another.
        while self.rollouts.is_due(&self.roster, now) {
            if self.rollouts.take_approvals(&self.roster) {
                self.assess_all(now);
            }
            match self.rollouts.need(&self.roster, now)? {
                Need::List(query) => return Some(Action::List(query)),
                Need::Nothing => self.judge(None, now),
            }
        }
        self.rollouts.recheck(now).map(Action::List)
    }

    fn listed_for_judgement(&mut self, answer: Result<Workloads, String>, now: Timestamp) {
        let listed = self.rollouts.listed(answer, now);
        self.keep_time(now);
        // Meanwhile the policy may have changed.
        match listed.filter(|_| self.rollouts.is_due(&self.roster, now)) {
            Some((mut workloads, took)) => {
                let sites = self.roster.members().map(|it| it.node.site());
                stamp_node_pools(self.policy(), &mut workloads, sites, now);
                if self.rollouts.take_approvals(&self.roster) {
                    self.assess_all(now);
                }
                self.judge(Some(&workloads), now);
                if self.roster.awaits_a_drain() {
                    self.drains.given(workloads, took, now);
                }
            }
            None => self.roster.requeue_unjudged(),
        }
    }

    fn judge(&mut self, workloads: Option<&Workloads>, now: Timestamp) {
        let (before, is_any_mended) = self.rollouts.lift_mended(workloads);
        if is_any_mended {
            self.assess_all(now);
        }
        let hearing = self.rollouts.open(&self.roster, workloads, before, now);
        // Joining nodes get whatever is let through, so the judgement must not count on their being spared.
        if hearing.is_of_edit() || is_any_mended {
            for name in self.roster.joining() {
                self.assess(&name, now);
            }
        }
        let ruling = loop {
            match self.rollouts.weigh(&hearing, &self.roster, now) {
                Some(ruling) => break ruling,
                None => self.assess_all(now),
            }
        };
        for (name, due) in self.roster.names().iter().zip(ruling.dues) {
            self.roster.set_judged(name, due, &ruling.accepted);
        }
        if self.rollouts.close(&hearing, &self.roster, now) {
            self.assess_all(now);
        }
        self.rollouts.take_forces(&self.roster, now);
        self.roster.requeue_unjudged();
        self.changed = true;
    }

    fn next_message(&mut self) -> Option<Action> {
        self.notices.extend(self.rollouts.take_notices());
        if self.rollouts.take_unstored() {
            self.changed = true;
            return Some(Action::Publish);
        }
        self.notices.pop_front().map(Action::Tell)
    }

    /// The queue comes before any turn, so that every node of a drain is closed before a pod moves.
    fn next_write(&mut self, now: Timestamp) -> Option<Action> {
        loop {
            let (name, has_turn) = match self.roster.next_queued() {
                Some(name) => (name, false),
                None if self.closing > 0 => return None,
                None => (
                    self.pace
                        .take(&self.turns, self.drains.is_moving(now), now)?,
                    true,
                ),
            };
            if let Some(write) = self.dispatch(&name, has_turn, now) {
                return Some(Action::Patch(write));
            }
        }
    }

    fn dispatch(&mut self, name: &str, has_turn: bool, now: Timestamp) -> Option<Write> {
        let drain = self.drains.state(name);
        let leave = Leave { has_turn, drain };
        let choice = (self.roster).dispatch(name, self.rollouts.in_force(), leave, now)?;
        let member = self.roster.get(name)?;
        self.changed = true;
        self.pace.dequeue(name);
        let (plan, turn, closes) = match choice {
            Choice::Write { plan, made, turn } => {
                (self.rollouts).count(member, &made, self.roster.members().len(), now);
                self.pace.is_writing |= turn.is_some();
                (plan, turn, false)
            }
            Choice::Close(plan) => {
                self.drains.stop(name);
                self.closing += 1;
                (plan, None, true)
            }
            Choice::Drain => {
                let settings = |it: &_| self.rollouts.policy().rollout_of(it).drain_timeout;
                let timeout = member
                    .due
                    .drained()
                    .map(|it| settings(it.step.rule()))
                    .min()?;
                self.drains.start(name, timeout, now);
                return None;
            }
            Choice::AwaitTurn(wait) => {
                self.pace.enqueue(name, wait);
                return None;
            }
            Choice::BackOff(until) => {
                self.timers
                    .set(Timer::Backoff(name.to_owned()), Some(until));
                return None;
            }
            Choice::Wait(_) => return None,
        };
        Some(Write {
            node: name.to_owned(),
            uid: member.node.uid().to_owned(),
            resource_version: member.node.resource_version().to_owned(),
            plan,
            turn,
            closes,
        })
    }

    fn patched(&mut self, write: &Write, outcome: Outcome, now: Timestamp) {
        self.closing -= usize::from(write.closes);
        if let Some(interval) = write.turn {
            self.pace.is_writing = false;
            // The interval runs from the answer, because the write can have landed as late as that.
            if matches!(outcome, Outcome::Stored(_) | Outcome::Unknown(_)) {
                self.turns.evicted(interval, now);
            }
        }
        if (self.roster.get(&write.node)).is_none_or(|member| member.node.uid() != write.uid) {
            return;
        }
        let trouble = (self.roster).wrote(write, &outcome, self.rollouts.policy(), now);
        self.notices.extend(trouble);
        match outcome {
            Outcome::Stored(node) | Outcome::Stale(node) => {
                self.replace(node, now);
            }
            Outcome::Gone => self.forget(&write.node, now),
            Outcome::Refused(_) | Outcome::Unknown(_) => {}
        }
        self.assess(&write.node, now);
    }

    fn next_move(&mut self, now: Timestamp) -> Option<Action> {
        if self.closing > 0 {
            return None;
        }
        let of_drains = self
            .rollouts
            .lets_drains_run()
            .then(|| self.drains.next(&self.turns, now));
        if let Some(action) = of_drains.flatten() {
            return Some(action);
        }
        if self.pace.is_writing || self.drains.is_sending() {
            return None;
        }
        (self.turns.next(self.turn_needed(now), now)).map(Action::SwapTurn)
    }

    fn listed_for_drain(&mut self, answer: Result<Workloads, String>, now: Timestamp) {
        let in_force = self.rollouts.in_force();
        let shifts = match self.drains.nodes().next() {
            Some(_) => drain_shifts(&self.roster, in_force, |it| self.drains.state(it).is_some()),
            None => Vec::new(),
        };
        let is_closed = |name: &str| self.roster.get(name).is_some_and(|it| it.is_closed());
        for node in self.drains.listed(answer, &shifts, is_closed, now) {
            let drained = self
                .roster
                .get(&node)
                .and_then(|it| it.due.drained().next());
            let obstacle = self.drains.state(&node).and_then(|it| it.obstacles.first());
            self.notices.push_back(Notice::DrainStalled {
                node: node.to_string(),
                rule: drained.map_or("", |it| it.step.rule()).to_owned(),
                waits_for: obstacle.map(|it| it.text.clone()).unwrap_or_default(),
            });
        }
        if !(self.is_winding_down || (self.rollouts.lets_drains_run() && self.is_complete())) {
            self.drains.reconsider();
        }
        for node in self.drains.nodes() {
            let state = self.drains.state(node);
            if state.is_some_and(|it| it.is_done || it.missing_closing.is_some()) {
                self.roster.requeue(node);
            }
        }
    }
}
