//! Keeps the fleet's picture of each node true: who is there, and what is due on it.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    backoff::fingerprint,
    engine::Fleet,
    ledger::{NodeId, NodeSet},
    member::{Member, Phase},
    message::Notice,
    outlook::Outlook,
};
use crate::{
    model::node::Node,
    nodes::node_plan::ClosedGate,
    policy::{Guard, Policy},
};

/// Ending a hold takes a look at every node, so the nodes of a rollout share one.
const TIDY_DELAY: Duration = Duration::from_millis(100);

impl Fleet {
    pub(super) fn begin_list(&mut self) {
        self.complete = false;
        for member in self.members.values_mut() {
            member.unconfirmed = true;
        }
    }

    pub(super) fn end_list(&mut self, now: Timestamp) {
        let gone = self.members().filter(|member| member.unconfirmed);
        let gone: Vec<_> = gone
            .map(|member| (member.node.name().to_owned(), member.node.uid().to_owned()))
            .collect();
        for (name, uid) in gone {
            self.forget(&name, &uid, now);
        }
        self.complete = true;
        self.changed = true;
    }

    pub(super) fn observe(&mut self, node: Node, now: Timestamp) {
        let name = node.name.clone();
        if !self.replace_node(node, now) {
            return;
        }
        match self.complete {
            true => self.assess_first(&name, now),
            false => self.assess(&name, now),
        }
    }

    /// Takes in a version of a node, and gives whether that can change its plan.
    pub(super) fn replace_node(&mut self, node: Node, now: Timestamp) -> bool {
        if self
            .members
            .get(&node.name)
            .is_some_and(|member| member.is_ahead_of(&node))
        {
            return false;
        }
        let predecessor = self
            .members
            .get(&node.name)
            .filter(|member| member.node.uid() != node.uid);
        if let Some(uid) = predecessor.map(|member| member.node.uid().to_owned()) {
            self.forget(&node.name, &uid, now);
        }

        let is_new = !self.members.contains_key(&node.name);
        let member = self.members.entry(node.name.clone()).or_default();
        member.unconfirmed = false;
        let old = std::mem::replace(&mut member.node, node.into());
        if !is_new && old.plans_like(&member.node) {
            return false;
        }
        if is_new {
            member.id = NodeId::of(member.node.unlabelled());
        }
        member.backoff.expire(now);
        // Whoever made it, the next one keeps its distance.
        let mut evictions = member
            .due
            .all()
            .filter(|pending| pending.takes_a_turn() && !pending.drained);
        if evictions.any(|pending| member.node.unlabelled().shows(&pending.step.change)) {
            self.pace.saw_eviction(now);
        }
        true
    }

    pub(super) fn forget(&mut self, name: &str, uid: &str, now: Timestamp) {
        if self
            .members
            .get(name)
            .is_none_or(|member| member.node.uid() != uid)
        {
            return;
        }
        let Some(member) = self.members.remove(name) else {
            return;
        };
        self.pace.dequeue(name);
        self.end_drain(name, now);
        for hold in &mut self.ledger.holds {
            let spares_joiners =
                hold.by_edit && self.policy.rollout_of(&hold.rule).guard() == Guard::Workloads;
            hold.outlived |= spares_joiners && member.is_held_by(&hold.rule);
        }
        self.tidy_at.get_or_insert(now + TIDY_DELAY);
        self.changed = true;
    }

    pub(super) fn assess_all(&mut self, now: Timestamp) {
        let names: Vec<_> = self.members.keys().cloned().collect();
        for name in &names {
            self.assess(name, now);
        }
    }

    /// A node that has just joined or changed does not wait for a rollout to the whole fleet.
    pub(super) fn assess_first(&mut self, name: &str, now: Timestamp) {
        self.assess(name, now);
        if self.phase(name) == Some(Phase::Queued) && self.queue.len() < 2 * self.members.len() {
            self.queue.push_front(name.to_owned());
        }
    }

    /// Works out what is due on a node, and queues it if there is work.
    pub(super) fn assess(&mut self, name: &str, now: Timestamp) {
        let Some(joining) = self
            .members
            .get(name)
            .map(|member| self.joining(member, now))
        else {
            return;
        };
        if let Some(member) = self.members.get_mut(name) {
            member.joining = joining;
        }
        let outlook = self.outlook(&self.members[name], now);
        self.tell_findings(name, &outlook);
        let drain_goes_on =
            self.phase(name) == Some(Phase::Draining) && *self.members[name].due == outlook.due;
        if !drain_goes_on {
            self.end_drain(name, now);
        }
        let Some(member) = self.members.get_mut(name) else {
            return;
        };

        self.changed = true;
        self.wants_judgement |= outlook.due.awaits_judgement();
        self.timers
            .extend(outlook.look_again.map(|at| (at, name.to_owned())));
        let was_undecided = std::mem::replace(&mut member.undecided, outlook.undecided);
        if (!member.due.is_empty() && *member.due != outlook.due)
            || was_undecided != member.undecided
        {
            self.tidy_at.get_or_insert(now + TIDY_DELAY);
        }
        member.due = self.dues.share(outlook.due);
        if member.due.all().all(|pending| !pending.drained) {
            member.closed = None;
        }
        member.closed_by = outlook.closed_by;
        member.differs = !outlook.audit.is_empty();
        member.gated_since = gated_since(member, &outlook.gates, &self.policy, now);
        member.gates = outlook.gates.into();

        // A pass is for one rollout. Under a pause nothing is due, though that is not over.
        let passes = self
            .ledger
            .passes
            .iter_mut()
            .filter(|_| !self.policy.is_paused() && self.edit.is_none());
        for pass in passes.filter(|pass| !member.due.has_rule(&pass.rule)) {
            if let NodeSet::Only(nodes) = &mut pass.nodes {
                nodes.remove(&member.id);
            }
        }

        if member.phase == Phase::AwaitingTurn {
            self.pace.dequeue(name);
        }
        member.phase = match member.phase {
            Phase::Writing => Phase::Writing,
            Phase::Draining if drain_goes_on => Phase::Draining,
            Phase::Queued if outlook.has_work => Phase::Queued,
            _ if outlook.has_work => {
                self.queue.push_back(name.to_owned());
                Phase::Queued
            }
            _ => {
                member.backoff.recovered();
                if member.due.is_empty() {
                    Phase::InLine
                } else {
                    Phase::Held
                }
            }
        };
    }

    pub(super) fn requeue_unjudged(&mut self) {
        for (name, member) in &mut self.members {
            if member.phase == Phase::Unjudged {
                member.phase = Phase::Queued;
                self.queue.push_back(name.clone());
            }
        }
        self.changed = true;
    }

    fn tell_findings(&mut self, name: &str, outlook: &Outlook) {
        let Some(member) = self.members.get_mut(name) else {
            return;
        };
        let skipped: Vec<_> = outlook.skipped.iter().map(ToString::to_string).collect();
        let findings = fingerprint(&(&outlook.audit, skipped, outlook.unreadable.is_some()));
        if std::mem::replace(&mut member.told, findings) == findings {
            return;
        }
        for change in outlook.audit.iter().cloned() {
            self.tell(Notice::Finding {
                node: name.to_owned(),
                change,
            });
        }
        for skipped in outlook.skipped.iter().cloned() {
            self.tell(Notice::Skipped {
                node: name.to_owned(),
                skipped,
            });
        }
        if let Some(problem) = outlook.unreadable {
            self.tell(Notice::Unreadable {
                node: name.to_owned(),
                problem,
            });
        }
    }
}

/// A gate that does not repeat has been closed since the node's creation.
fn gated_since(
    member: &Member,
    gates: &[ClosedGate],
    policy: &Policy,
    now: Timestamp,
) -> Option<Timestamp> {
    let repeats = |closed: &ClosedGate| {
        policy
            .gates()
            .any(|gate| gate.repeat && gate.taint == closed.taint)
    };
    let created = member
        .node
        .unlabelled()
        .created
        .filter(|_| !gates.iter().all(repeats));
    (!gates.is_empty()).then(|| member.gated_since.or(created).unwrap_or(now))
}
