//! The life of a hold: how it begins, and the few ways in which it ends.
//!
//! No change that could be held is made before a judgement has seen it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{
    backoff::retry_delay,
    edit::Difference,
    engine::{Authority, Fleet},
    harm::{self, Depth},
    ledger::{Hold, Ledger, NodeSet, hold_id, version_of},
    member::{Harm, Member, Pending},
    message::{Action, Notice},
    objection::{MAX_MESSAGE_BYTES, Objection},
};
use crate::{input::printable::shorten, workloads::Workloads};

/// If the ledger is lost, an old `--force` must not count again.
const FORCE_LAPSES: Duration = Duration::from_secs(3600);

/// The listing of what a judgement must see.
#[derive(Default)]
pub(super) enum Survey {
    #[default]
    Idle,
    Running {
        depth: Depth,
        failures: u32,
    },
    Failed {
        failures: u32,
        retry_at: Timestamp,
    },
}

impl Fleet {
    /// Judges what is due, or asks for the survey that it takes.
    pub(super) fn seek_judgement(&mut self, now: Timestamp) -> Option<Action> {
        let (failures, may_survey) = match self.survey {
            Survey::Failed { failures, retry_at } => (failures, retry_at <= now),
            _ => (0, true),
        };
        let is_retry = failures > 0 && may_survey;
        if !(self.wants_judgement || is_retry) || !self.may_judge(now) {
            return None;
        }
        self.wants_judgement = false;

        self.take_approvals(now);
        self.take_forces(now);
        match self.depth_needed() {
            Depth::Nodes => {
                self.survey = Survey::Idle;
                self.survey_error = None;
                self.judge(&Workloads::default(), Depth::Nodes, now);
            }
            depth if may_survey => {
                self.survey = Survey::Running { depth, failures };
                return Some(Action::Survey(depth.resources()));
            }
            // An edit is judged whole. Other changes need not wait for those that cannot be judged.
            _ if self.edit.is_none() => self.judge(&Workloads::default(), Depth::Nodes, now),
            _ => {}
        }
        None
    }

    pub(super) fn surveyed(&mut self, answer: Result<Workloads, String>, now: Timestamp) {
        let Survey::Running { depth, failures } = std::mem::take(&mut self.survey) else {
            return;
        };
        self.keep_time(now);
        self.wants_judgement = true;
        let workloads = match answer {
            Ok(workloads) => workloads,
            Err(error) => {
                let retry_at = now + retry_delay(failures, &error);
                self.survey = Survey::Failed {
                    failures: failures + 1,
                    retry_at,
                };
                if self.survey_error.replace(error.clone()).is_none() {
                    self.tell(Notice::Stalled(error));
                    self.requeue_unjudged();
                }
                return;
            }
        };
        self.survey_error = None;
        // Meanwhile the policy may have changed, or a change have come up that takes more to judge.
        if self.may_judge(now) && self.depth_needed() <= depth {
            self.judge(&workloads, depth, now);
        }
    }

    /// Whether a judgement can begin now, were one wanted.
    pub(super) fn may_judge(&mut self, now: Timestamp) -> bool {
        let knows_gates = self.policy.gates().all(|gate| self.daemon_sets.knows(gate));
        if let Some(edit) = &mut self.edit {
            edit.waits_until
                .take_if(|until| knows_gates || *until <= now);
        }
        self.complete
            && self.authority != Authority::Consent
            && !self.policy.is_paused()
            && !matches!(self.survey, Survey::Running { .. })
            && self
                .edit
                .as_ref()
                .is_none_or(|edit| edit.waits_until.is_none())
    }

    fn depth_needed(&self) -> Depth {
        let pending = self.members().flat_map(|member| member.due.ahead());
        let unjudged = pending.filter(|pending| pending.harm == Harm::Unjudged);
        let depths = unjudged.map(|pending| Depth::to_judge(&self.policy, &pending.step));
        depths.max().unwrap_or(Depth::Nodes)
    }

    fn judge(&mut self, workloads: &Workloads, depth: Depth, now: Timestamp) {
        if self.authority == Authority::FreshConsent {
            self.authority = Authority::Consent;
            self.judge_harm(workloads, depth, now);
            self.note_strandings(workloads);
            return self.requeue_unjudged();
        }
        let edit = self.edit.take();
        let before = edit
            .as_ref()
            .map_or_else(|| self.ledger.clone(), |edit| edit.before.clone());
        let difference = edit.map(|_| self.enter_edit(&before, now));
        let pods = (depth == Depth::Pods).then_some(workloads);

        // A hold can leave another rule's changes without those that made them safe.
        loop {
            self.judge_harm(workloads, depth, now);
            let mut is_new = false;
            for objection in self.objections(pods, difference.as_ref(), now) {
                is_new |= self.hold(objection, difference.as_ref(), &before, now);
            }
            if !is_new {
                break;
            }
            self.holds_changed(now);
        }
        if let Some(workloads) = pods {
            self.note_strandings(workloads);
        }
        self.drop_finished(now);
        self.conclude(&before, now);
        let is_left = self.members().any(|member| member.due.awaits_judgement());
        self.wants_judgement = is_left && self.survey_error.is_none();
        self.requeue_unjudged();
    }

    fn judge_harm(&mut self, workloads: &Workloads, depth: Depth, now: Timestamp) {
        let mut now_held = Vec::new();
        for member in self
            .members
            .values_mut()
            .filter(|member| member.due.awaits_judgement())
        {
            let due = harm::judged(member, &self.policy, workloads, depth);
            // A held rule still adds a label where that is harmless, but not here.
            let is_held = |it: &Pending| {
                it.harm == Harm::Disruptive && self.ledger.is_held(it.step.rule(), member.id)
            };
            if due.ahead().any(is_held) {
                now_held.push(member.node.name().to_owned());
            }
            member.due = self.dues.share(due);
        }
        for name in now_held {
            self.assess(&name, now);
        }
    }

    /// Gives whether more is held than was.
    fn hold(
        &mut self,
        objection: Objection,
        edit: Option<&Difference>,
        before: &Ledger,
        now: Timestamp,
    ) -> bool {
        let Objection {
            rule,
            reason,
            message,
            nodes,
        } = objection;
        let version = version_of(&self.policy, &rule);
        let id = hold_id(&rule, &version, reason);
        let edit = edit.filter(|edit| edit.caused.contains_key(&rule));
        let nodes = nodes.filter(|_| edit.is_none());

        if let Some(hold) = self.ledger.holds.iter_mut().find(|hold| hold.id == id) {
            let wider = match (&hold.nodes, nodes) {
                (NodeSet::Only(held), Some(more)) => NodeSet::of(held | &more),
                _ => NodeSet::All,
            };
            if wider == hold.nodes {
                return false;
            }
            // An approval that is on its way was given for less.
            hold.since = now;
            hold.nodes = wider;
            return true;
        }

        if let Some(earlier) = edit.and_then(|edit| edit.earlier(&rule)) {
            self.ledger.edits.insert(rule.clone(), earlier);
        }
        let standing = before.holds.iter().find(|hold| hold.id == id);
        self.ledger.holds.push(Hold {
            id,
            reason,
            message: shorten(message, MAX_MESSAGE_BYTES),
            since: standing.map_or(now, |hold| hold.since),
            by_edit: edit.is_some(),
            version,
            terms: self.policy.rollout_of(&rule).terms(),
            nodes: nodes.map_or(NodeSet::All, NodeSet::of),
            outlived: false,
            rule,
        });
        true
    }

    fn take_approvals(&mut self, now: Timestamp) {
        let is_approved = |hold: &&Hold| {
            self.control.approves(hold)
                || (hold.by_edit && self.policy.rollout_of(&hold.rule).approves(&hold.id))
        };
        let approved: Vec<_> = self
            .ledger
            .holds
            .iter()
            .filter(is_approved)
            .cloned()
            .collect();
        if approved.is_empty() {
            return;
        }
        let before = self.ledger.clone();
        for hold in &approved {
            let nodes = self.members_held_by(hold).map(|member| member.id).collect();
            self.ledger.approve(&hold.id, nodes);
        }
        self.holds_changed(now);
        if self.edit.is_none() {
            self.conclude(&before, now);
        }
    }

    /// Each `approve --force` counts once, for the nodes that wait for its rule then.
    fn take_forces(&mut self, now: Timestamp) {
        // During an edit the ledger may yet be set back, and it is not known what is due.
        if self.edit.is_some() || self.ledger.forces_seen == self.control.forces {
            return;
        }
        let seen = std::mem::replace(&mut self.ledger.forces_seen, self.control.forces.clone());
        for (rule, at) in &self.control.forces {
            if seen.get(rule) != Some(at) && *at > now - FORCE_LAPSES {
                let nodes = self
                    .members()
                    .filter(|member| member.due.has_rule(rule))
                    .map(|member| member.id)
                    .collect();
                self.ledger
                    .force(rule, version_of(&self.policy, rule), nodes);
            }
        }
        self.publish();
    }

    pub(super) fn members_held_by<'a>(
        &'a self,
        hold: &'a Hold,
    ) -> impl Iterator<Item = &'a Member> {
        self.members()
            .filter(|member| member.is_held_by(&hold.rule) && hold.nodes.contains(member.id))
    }

    /// Ends the holds and passes that have nothing left to do.
    pub(super) fn tidy(&mut self, now: Timestamp) {
        // Under a pause nothing is due, and during an edit the ledger is not the stored one.
        if !self.policy.is_paused() && self.edit.is_none() {
            let before = self.ledger.clone();
            self.drop_finished(now);
            self.conclude(&before, now);
        }
    }

    /// What is not known yet, as after a restart, must not end a hold.
    fn may_have_work(&self, hold: &Hold, now: Timestamp) -> bool {
        let is_unjudged = |it: &Pending| it.harm == Harm::Unjudged && it.step.rule() == hold.rule;
        let gate = self
            .policy
            .node_rule(&hold.rule)
            .and_then(|rule| rule.gate.as_ref());
        self.members_held_by(hold).next().is_some()
            || self.has_exempt_work(hold, now)
            || gate.is_some_and(|gate| !self.daemon_sets.knows(gate))
            || self
                .members()
                .any(|member| member.undecided.contains(&hold.rule))
            || self
                .members()
                .any(|member| hold.nodes.contains(member.id) && member.due.ahead().any(is_unjudged))
    }

    fn drop_finished(&mut self, now: Timestamp) {
        let mut holds = self.ledger.holds.clone();
        for hold in &mut holds {
            let is_empty = self.members_held_by(hold).next().is_none();
            hold.outlived &= is_empty;
        }
        holds.retain(|hold| hold.outlived || self.may_have_work(hold, now));
        self.ledger.holds = holds;

        let members = &self.members;
        self.ledger.passes.retain(|pass| {
            let mut waiting = members
                .values()
                .filter(|member| member.due.has_rule(&pass.rule));
            waiting.any(|member| pass.nodes.contains(member.id))
        });
        self.ledger.forget_old(
            members.values().map(|member| (member.id, &member.node)),
            now,
        );
        self.dues.forget_unused();
        self.forget_finished_drains();
    }

    /// Tells what has changed since `before`, and has it stored.
    fn conclude(&mut self, before: &Ledger, now: Timestamp) {
        let held: BTreeSet<_> = self
            .ledger
            .holds
            .iter()
            .map(|hold| hold.rule.clone())
            .collect();
        self.ledger.edits.retain(|rule, _| held.contains(rule));
        if self.ledger.edits != before.edits {
            self.holds_changed(now);
        }

        let only_in = |these: &Ledger, those: &Ledger| -> Vec<Hold> {
            let is_in_those = |hold: &&Hold| those.holds.iter().any(|other| other.id == hold.id);
            these
                .holds
                .iter()
                .filter(|hold| !is_in_those(hold))
                .cloned()
                .collect()
        };
        let ended = only_in(before, &self.ledger)
            .into_iter()
            .map(Notice::HoldEnded);
        let begun = only_in(&self.ledger, before).into_iter().map(Notice::Held);
        for notice in ended.chain(begun) {
            self.tell(notice);
        }
        if !self.ledger.restrains_like(before) {
            self.publish();
        }
    }
}
