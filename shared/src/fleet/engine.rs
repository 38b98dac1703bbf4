//! The engine's state, and its two doors: [`Fleet::handle`] and [`Fleet::next`].

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    backoff::Backoff,
    control::Control,
    daemon_sets::{DaemonSetNews, DaemonSets},
    dispatch::Permit,
    drain::Drains,
    edit::Edit,
    judge::Survey,
    ledger::Ledger,
    member::{Dues, Member, Phase},
    message::{Action, Event, Notice},
    pace::{Move, Pace},
};
use crate::{model::node::Node, policy::Policy};

/// All replicas claim the turn under one name, because the Lease already keeps them apart.
const SERVER: &str = "server";

/// What lets a disruptive change go ahead.
#[derive(PartialEq, Eq)]
pub(super) enum Authority {
    /// A judgement, which is entered in the ledger.
    Ledger,
    /// A person who has seen the plan. One judgement remains to be made, of which changes take a drain.
    FreshConsent,
    /// The same person. What has become due since, they have not seen.
    Consent,
}

pub struct Fleet {
    pub(super) authority: Authority,
    pub(super) policy: Arc<Policy>,
    pub(super) control: Control,
    pub(super) daemon_sets: DaemonSets,

    pub(super) members: BTreeMap<String, Box<Member>>,
    pub(super) dues: Dues,
    /// No list is under way, so `members` is the whole cluster.
    pub(super) complete: bool,
    /// The nodes in [`Phase::Queued`]. A name can be here twice, or after its phase has moved on.
    pub(super) queue: VecDeque<String>,
    /// When to look at a node again.
    pub(super) timers: BTreeSet<(Timestamp, String)>,
    pub(super) pace: Pace,
    pub(super) drains: Drains,
    pub(super) forces_drains: bool,

    pub(super) ledger: Ledger,
    /// The policy that the ledger names, if it is known.
    pub(super) judged: Option<Arc<Policy>>,
    /// The policy without its held edits, if it has any.
    pub(super) for_joining: Option<Arc<Policy>>,
    pub(super) edit: Option<Edit>,
    pub(super) wants_judgement: bool,
    pub(super) survey: Survey,
    pub(super) survey_error: Option<String>,
    pub(super) tidy_at: Option<Timestamp>,
    /// When time next changes what the policy wants.
    pub(super) changes_at: Option<Timestamp>,
    revision: u64,
    published: u64,
    pub(super) publish_error: Option<String>,

    outbox: VecDeque<Action>,
    /// Something changed since the last report.
    pub(super) changed: bool,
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
        let mut candidates = std::iter::once(&policy).chain(earlier);
        let judged = candidates.find(|policy| ledger.has_judged(policy));
        let mut fleet = Self {
            judged: judged.map(|policy| Arc::new(Policy::clone(policy).with_pause(false))),
            for_joining: ledger.for_joining(&policy),
            ledger,
            // The last leader may have evicted a moment ago, so a term starts with a whole interval.
            ..Self::with(Authority::Ledger, policy, Pace::new(SERVER, Some(now)))
        };
        fleet.begin_edit(now);
        fleet
    }

    /// The fleet of someone who has seen what is due and agreed to it, so that nothing is held.
    ///
    /// `name` is theirs alone, and `last_eviction` is the one in the server's status.
    pub fn consented(policy: Arc<Policy>, name: &str, last_eviction: Option<Timestamp>) -> Self {
        Self::with(
            Authority::FreshConsent,
            policy,
            Pace::new(name, last_eviction),
        )
    }

    /// Lets every drain evict bare pods, and those marked do-not-disrupt.
    pub fn force_drains(&mut self) {
        self.forces_drains = true;
    }

    fn with(authority: Authority, policy: Arc<Policy>, pace: Pace) -> Self {
        Self {
            authority,
            policy,
            control: Control::default(),
            daemon_sets: DaemonSets::default(),
            members: BTreeMap::new(),
            dues: Dues::default(),
            complete: false,
            queue: VecDeque::new(),
            timers: BTreeSet::new(),
            pace,
            drains: Drains::default(),
            forces_drains: false,
            ledger: Ledger::default(),
            judged: None,
            for_joining: None,
            edit: None,
            wants_judgement: true,
            survey: Survey::Idle,
            survey_error: None,
            tidy_at: None,
            changes_at: None,
            revision: 0,
            published: 0,
            publish_error: None,
            outbox: VecDeque::new(),
            changed: true,
        }
    }

    pub fn handle(&mut self, event: Event, now: Timestamp) {
        match event {
            Event::Policy(policy) => self.set_policy(policy, now),
            Event::Control(control) => {
                self.wants_judgement |= control != self.control;
                self.changed |= control != self.control;
                self.control = control;
            }
            Event::ListBegan => self.begin_list(),
            Event::ListEnded => self.end_list(now),
            Event::Node(node) => self.observe(node, now),
            Event::NodeGone { name, uid } => self.forget(&name, &uid, now),
            Event::DaemonSet(name, news) => {
                let only = match &news {
                    DaemonSetNews::Node { name, .. } => Some(name.clone()),
                    _ => None,
                };
                self.daemon_sets.learn(name, news);
                match only {
                    Some(node) => self.assess_first(&node, now),
                    None => {
                        self.assess_all(now);
                        self.tidy_at.get_or_insert(now);
                    }
                }
            }
            Event::DaemonSets(known) => {
                if std::mem::replace(&mut self.daemon_sets, known) != self.daemon_sets {
                    self.assess_all(now);
                }
            }
            Event::Patched(write, outcome) => self.patched(&write, outcome, now),
            Event::Surveyed(answer) => {
                self.changed = true;
                self.surveyed(answer, now);
            }
            Event::Turn(answer) => {
                self.changed = true;
                self.pace.swapped(answer, now);
                self.turn_swapped(now);
            }
            Event::Inspected(inspection, answer) => self.inspected(&inspection, answer, now),
            Event::Evicted(eviction, outcome) => self.evicted(&eviction, outcome, now),
            Event::Published(answer) => self.note_published(answer),
        }
    }

    /// The next thing to do. Call it until it gives `None`, after each event and at [`Self::wake`].
    pub fn next(&mut self, now: Timestamp) -> Option<Action> {
        if !self.complete {
            return self.outbox.pop_front();
        }
        self.keep_time(now);
        while self.timers.first().is_some_and(|(at, _)| *at <= now) {
            let (_, name) = self.timers.pop_first()?;
            self.assess(&name, now);
        }
        if self.tidy_at.take_if(|at| *at <= now).is_some() {
            self.tidy(now);
        }
        // A judgement can bring up changes that take a survey to judge.
        let survey = self
            .seek_judgement(now)
            .or_else(|| self.seek_judgement(now));
        if survey.is_some() {
            return survey;
        }
        (self.outbox.pop_front())
            .or_else(|| self.next_write(now))
            .or_else(|| self.next_inspection(now))
    }

    /// When time alone will give another action.
    pub fn wake(&self) -> Option<Timestamp> {
        let retry = match self.survey {
            Survey::Failed { retry_at, .. } if !self.policy.is_paused() => Some(retry_at),
            _ => None,
        };
        let timer = self.timers.first().map(|(at, _)| *at);
        let edit_waits = self.edit.as_ref().and_then(|edit| edit.waits_until);
        // No survey starts while an edit waits for its DaemonSets.
        let times = [
            timer,
            edit_waits.or(retry),
            self.tidy_at,
            self.changes_at,
            self.drain_wake(),
            self.pace.wake().filter(|_| self.drains.closing == 0),
        ];
        times.into_iter().flatten().min().filter(|_| self.complete)
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// The ledger as it is to be stored.
    pub fn ledger(&self) -> &Ledger {
        self.edit.as_ref().map_or(&self.ledger, |edit| &edit.before)
    }

    /// The policy that the ledger has judged, which the next leader needs to make sense of an edit.
    pub fn judged_policy(&self) -> Option<&Arc<Policy>> {
        self.judged.as_ref()
    }

    /// Goes up whenever the ledger changes in a way that must be stored before it is acted on.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether all that is due has been judged, as far as it can be.
    pub fn is_judged(&self) -> bool {
        let is_due = self.wants_judgement
            || self.edit.is_some()
            || matches!(self.survey, Survey::Running { .. });
        !is_due || self.policy.is_paused() || self.survey_error.is_some()
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.members.get(name).map(|member| member.node.unpacked())
    }

    pub fn phase(&self, node: &str) -> Option<Phase> {
        self.members.get(node).map(|member| member.phase)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values().map(Box::as_ref)
    }

    pub(super) fn send(&mut self, action: Action) {
        self.outbox.push_back(action);
    }

    pub(super) fn tell(&mut self, notice: Notice) {
        self.send(Action::Tell(notice));
    }

    pub(super) fn publish(&mut self) {
        self.revision += 1;
        self.changed = true;
        self.outbox.push_back(Action::Publish);
    }

    pub(super) fn is_published(&self) -> bool {
        self.published == self.revision
    }

    /// Whether a judgement, or its storing, is failing and so cannot be expected in a moment.
    pub(super) fn is_stalled(&self) -> bool {
        self.survey_error.is_some() || self.publish_error.is_some()
    }

    fn note_published(&mut self, answer: Result<u64, String>) {
        let before = (self.published, self.publish_error.is_some());
        self.published = self.published.max(answer.clone().unwrap_or_default());
        self.publish_error = answer.err();
        if before != (self.published, self.publish_error.is_some()) {
            self.requeue_unjudged();
        }
    }

    /// Plans every node anew before any is written, so that the judgement sees the policy's whole effect.
    fn set_policy(&mut self, policy: Arc<Policy>, now: Timestamp) {
        self.changed = true;
        if Arc::ptr_eq(&policy, &self.policy) {
            return;
        }
        if let Some(edit) = self.edit.take() {
            self.ledger = edit.before;
        }
        self.daemon_sets.keep_only(&policy);
        self.policy = policy;
        self.begin_edit(now);
        for member in self.members.values_mut() {
            member.backoff = Backoff::default();
        }
        self.wants_judgement = true;
        self.holds_changed(now);
    }

    pub(super) fn holds_changed(&mut self, now: Timestamp) {
        self.for_joining = self.ledger.for_joining(&self.policy);
        self.assess_all(now);
    }

    /// The queue comes before any turn, so that every node of a drain is closed before a pod moves.
    fn next_write(&mut self, now: Timestamp) -> Option<Action> {
        loop {
            let (name, phase, permit) = match self.queue.pop_front() {
                Some(name) => (name, Phase::Queued, Permit::None),
                None if self.drains.closing > 0 => return None,
                None => match self.pace.next(now)? {
                    Move::Swap(swap) => return Some(Action::SwapTurn(swap)),
                    Move::Go(name) => (name, Phase::AwaitingTurn, Permit::Turn),
                },
            };
            if self.phase(&name) == Some(phase)
                && let Some(write) = self.dispatch(&name, permit, now)
            {
                return Some(Action::Patch(write));
            }
        }
    }
}
