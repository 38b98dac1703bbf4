//! What an edit of the policy means for holds: which are judged afresh, which changes it caused,
//! and which of those are approved.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    engine::{Authority, Fleet},
    ledger::{Ledger, NodeId, NodeSet, Pass, hold_id, version_of},
    member::Member,
};
use crate::{
    model::{facts::Reads, record::Record},
    nodes::step::Step,
    policy::{Earlier, HoldReason, Policy},
};

/// How long an edit waits to learn of the DaemonSets that its gates name.
const DAEMON_SET_WAIT: Duration = Duration::from_secs(5);

/// The nodes that have something to do with each rule.
pub(super) type NodesByRule = BTreeMap<String, BTreeSet<NodeId>>;

/// An edit that has yet to be judged.
pub(super) struct Edit {
    /// The ledger before it, which is what stays stored until then.
    pub before: Ledger,
    /// Until when it waits to learn of the DaemonSets that its gates name.
    pub waits_until: Option<Timestamp>,
}

/// The difference between the policy that was judged last and this one.
pub(super) struct Difference {
    /// The former without its held edits. `None` where it is not known, as on the first day.
    baseline: Option<Policy>,
    /// The rules that the nodes' records name. They also stand in for an unknown baseline.
    pub recorded: BTreeSet<String>,
    pub caused: NodesByRule,
}

impl Difference {
    /// How the rule was before, if that is known.
    pub fn earlier(&self, rule: &str) -> Option<Earlier> {
        match &self.baseline {
            Some(baseline) => Some(baseline.earlier(rule)),
            None => (!self.recorded.contains(rule)).then(Earlier::default),
        }
    }
}

impl Fleet {
    /// If the policy is not the one that was judged last, or a window has opened, sets aside the holds
    /// and passes that no longer fit it. Under a pause nothing is due, so that waits for the pause's end.
    pub(super) fn begin_edit(&mut self, now: Timestamp) {
        self.changes_at = self.policy.next_change(now);
        let has_opened = self
            .ledger
            .windows
            .opened(&self.policy, now)
            .next()
            .is_some();
        if self.authority != Authority::Ledger
            || self.policy.is_paused()
            || (self.ledger.has_judged(&self.policy) && !has_opened)
        {
            return;
        }
        self.edit = Some(Edit {
            before: self.ledger.clone(),
            waits_until: Some(now + DAEMON_SET_WAIT),
        });
        let policy = &self.policy;
        self.ledger.holds.retain(|hold| {
            let rollout = policy.rollout_of(&hold.rule);
            hold.version == version_of(policy, &hold.rule)
                && hold.terms == rollout.terms()
                && rollout.guards_against(hold.reason)
        });
        self.ledger
            .passes
            .retain(|pass| pass.version == version_of(policy, &pass.rule));
    }

    /// Enters the edit in the ledger, with a pass for each rollout that needs no judgement.
    pub(super) fn enter_edit(&mut self, before: &Ledger, now: Timestamp) -> Difference {
        let previous = self.judged.replace(self.policy.clone());
        let in_force = (previous.as_ref()).map(|previous| before.windows.in_force(previous, now));
        let mut difference = Difference {
            baseline: in_force
                .as_ref()
                .map(|previous| previous.without_edits(&before.edits)),
            recorded: self.recorded_rules(),
            caused: NodesByRule::new(),
        };
        let edited = difference
            .baseline
            .as_ref()
            .map(|baseline| differing(baseline, &self.policy));
        let is_edited = |rule: &str| {
            before.holds_edit_of(rule) || edited.as_ref().is_none_or(|rules| rules.contains(rule))
        };
        difference.caused = self.rollouts(in_force.as_deref(), now, |rule, is_new| {
            is_edited(rule) || is_new()
        });

        match previous {
            Some(previous) => self.pass_reverts(&previous, before, now),
            None => self.retire_absences(&difference, now),
        }
        self.pass_approved(&difference.caused);
        self.ledger.policy = self.policy.digest();
        self.ledger.windows = before
            .windows
            .after(&self.policy, difference.baseline.as_ref(), now);
        difference
    }

    /// What must be kept of each node to judge an edit to this policy, and to carry it out.
    pub fn reads_for(&self, policy: &Policy) -> Reads {
        let mut reads = policy.index.reads.clone();
        for other in self.judged.iter().chain([&self.policy]) {
            reads.add(&other.index.reads);
        }
        if !self.ledger().edits.is_empty() {
            reads.add(&policy.without_edits(&self.ledger().edits).index.reads);
        }
        reads
    }

    /// The rules that matched nodes before the edit, and match none after it.
    pub(super) fn unmatched<'d>(&self, difference: &'d Difference) -> Vec<&'d str> {
        let candidates = difference.caused.keys().filter(|rule| {
            self.policy.node_rule(rule).is_some()
                && self
                    .policy
                    .rollout_of(rule)
                    .guards_against(HoldReason::NoMatch)
        });
        let after = LazyCell::new(|| self.matching_rules(&self.policy));
        let before = LazyCell::new(|| match &difference.baseline {
            Some(baseline) => self.matching_rules(baseline),
            None => BTreeSet::new(),
        });
        // A typo that came in under audit has matched nothing since, but the rule's keys still stand.
        let had_nodes = |rule| difference.recorded.contains(rule) || before.contains(rule);
        let unmatched = candidates.filter(|rule| !after.contains(*rule) && had_nodes(*rule));
        unmatched.map(String::as_str).collect()
    }

    fn pass_approved(&mut self, caused: &NodesByRule) {
        for (rule, nodes) in caused {
            let (rollout, version) = (self.policy.rollout_of(rule), version_of(&self.policy, rule));
            let is_approved =
                |reason: &HoldReason| rollout.approves(&hold_id(rule, &version, *reason));
            let reasons: Vec<_> = HoldReason::ALL.into_iter().filter(is_approved).collect();
            if !reasons.is_empty() {
                self.pass(rule.clone(), reasons, nodes.clone());
            }
        }
    }

    pub(super) fn pass(&mut self, rule: String, reasons: Vec<HoldReason>, nodes: BTreeSet<NodeId>) {
        let version = version_of(&self.policy, &rule);
        self.ledger.passes.push(Pass {
            rule,
            version,
            reasons,
            force: false,
            nodes: NodeSet::of(nodes),
        });
    }

    /// The nodes with a change that `picks` picks, given its rule and whether `previous` did not want it.
    /// A change that an exemption puts off counts too.
    pub(super) fn rollouts(
        &self,
        previous: Option<&Policy>,
        now: Timestamp,
        picks: impl Fn(&str, &dyn Fn() -> bool) -> bool,
    ) -> NodesByRule {
        let mut rollouts = NodesByRule::new();
        let put_off = self.put_off(now);
        for member in self.members() {
            let already =
                LazyCell::new(|| previous.map(|previous| self.steps_under(previous, member, now)));
            let ahead = member.due.ahead().map(|pending| &pending.step);
            let steps = ahead.chain(put_off.get(&member.id).into_iter().flatten());
            for step in steps.filter(|step| !step.kind.lifts()) {
                let is_new = || {
                    !already
                        .iter()
                        .flatten()
                        .any(|old| old.change == step.change)
                };
                if picks(step.rule(), &is_new) {
                    rollouts
                        .entry(step.rule().to_owned())
                        .or_default()
                        .insert(member.id);
                }
            }
        }
        rollouts
    }

    pub(super) fn steps_under(
        &self,
        policy: &Policy,
        member: &Member,
        now: Timestamp,
    ) -> Vec<Step> {
        let node = member.node.unpacked();
        let record = Record::read(node.record.as_deref());
        self.daemon_sets.with_facts(&node, now, |facts| {
            policy.observe(&node, &record, facts).steps().collect()
        })
    }

    fn matching_rules(&self, policy: &Policy) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for member in self.members() {
            let node = member.node.unpacked();
            let record = Record::read(node.record.as_deref()).ok();
            let desired = policy.observe_anew(&node, record.as_ref());
            names.extend(desired.matched.iter().map(|rule| rule.name.clone()));
        }
        names
    }

    fn recorded_rules(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for member in self.members() {
            let text = member.node.unlabelled().record.as_deref();
            let record = Record::read(text).unwrap_or_default();
            names.extend(record.entries.values().map(|entry| entry.rule.to_string()));
        }
        names
    }
}

/// The rules that are in only one of the two, or say different things.
pub(super) fn differing(a: &Policy, b: &Policy) -> BTreeSet<String> {
    let names: BTreeSet<_> = a
        .nodes
        .iter()
        .chain(&b.nodes)
        .map(|rule| &rule.name)
        .collect();
    let differs = |name: &&String| {
        a.node_rule(name) != b.node_rule(name) && version_of(a, name) != version_of(b, name)
    };
    names.into_iter().filter(differs).cloned().collect()
}
