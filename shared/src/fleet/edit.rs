//! What an edit of the policy means for holds: which are judged afresh, which changes it caused,
//! and which of those are approved or a revert.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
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
    policy::{Earlier, Guard, HoldReason, Policy},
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
    /// The rules that the nodes' records name. They stand in for an unknown baseline.
    recorded: BTreeSet<String>,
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
            recorded: if previous.is_none() {
                self.recorded_rules()
            } else {
                BTreeSet::new()
            },
            caused: NodesByRule::new(),
        };
        let edited = difference
            .baseline
            .as_ref()
            .map(|baseline| differing(baseline, &self.policy));
        let was_held_edit = |rule: &str| {
            before
                .holds
                .iter()
                .any(|hold| hold.rule == rule && hold.by_edit)
        };
        let is_edited = |rule: &str| {
            was_held_edit(rule) || edited.as_ref().is_none_or(|rules| rules.contains(rule))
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
        self.ledger.windows = before.windows.after(&self.policy, now);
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
            None => difference.recorded.clone(),
        });
        let unmatched = candidates.filter(|rule| !after.contains(*rule) && before.contains(*rule));
        unmatched.map(String::as_str).collect()
    }

    fn pass_reverts(&mut self, previous: &Arc<Policy>, before: &Ledger, now: Timestamp) {
        let changed = differing(previous, &self.policy);
        let mut reverted = BTreeSet::new();
        for rule in &changed {
            let is_revert = self
                .ledger
                .is_revert(rule, &version_of(&self.policy, rule), now);
            let was_held = before
                .holds
                .iter()
                .any(|hold| hold.rule == *rule && hold.nodes == NodeSet::All);
            self.ledger.retire(
                rule,
                version_of(previous, rule),
                !is_revert && !was_held && !before.windows.is_waiting(rule),
                now,
            );
            if is_revert {
                reverted.insert(rule.as_str());
            }
        }
        if reverted.is_empty() {
            return;
        }

        // What follows for other rules is the revert's too, unless the edit does something else besides.
        let is_pure = reverted.len() == changed.len();
        let rollouts = self.rollouts(Some(previous), now, |rule, is_new| {
            (is_pure || reverted.contains(rule))
                && self.policy.rollout_of(rule).guard() == Guard::Workloads
                && is_new()
        });
        for (rule, nodes) in rollouts {
            self.pass(
                rule,
                vec![HoldReason::TooManyNodes, HoldReason::Opened],
                nodes,
            );
        }
    }

    /// A rule that has work to do and is in no record is new, so deleting it is a revert.
    fn retire_absences(&mut self, difference: &Difference, now: Timestamp) {
        let empty = Policy::load("version: 1").expect("this is the policy with no rules");
        for rule in difference
            .caused
            .keys()
            .filter(|rule| !difference.recorded.contains(*rule))
        {
            self.ledger
                .retire(rule, version_of(&empty, rule), true, now);
        }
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

    fn pass(&mut self, rule: String, reasons: Vec<HoldReason>, nodes: BTreeSet<NodeId>) {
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
    fn rollouts(
        &self,
        previous: Option<&Policy>,
        now: Timestamp,
        picks: impl Fn(&str, &dyn Fn() -> bool) -> bool,
    ) -> NodesByRule {
        let mut rollouts = NodesByRule::new();
        for member in self.members() {
            let already =
                LazyCell::new(|| previous.map(|previous| self.steps_under(previous, member, now)));
            for pending in member
                .due
                .ahead()
                .filter(|pending| !pending.step.kind.lifts())
            {
                let is_new = || {
                    !already
                        .iter()
                        .flatten()
                        .any(|step| step.change == pending.step.change)
                };
                if picks(pending.step.rule(), &is_new) {
                    rollouts
                        .entry(pending.step.rule().to_owned())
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
        let record = Record::read(member.node.record.as_deref());
        self.daemon_sets.with_facts(&member.node, now, |facts| {
            policy
                .observe(&member.node, &record, facts)
                .steps()
                .collect()
        })
    }

    fn matching_rules(&self, policy: &Policy) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for member in self.members() {
            let record = Record::read(member.node.record.as_deref()).ok();
            let desired = policy.observe_anew(&member.node, record.as_ref());
            names.extend(desired.matched.iter().map(|rule| rule.name.clone()));
        }
        names
    }

    fn recorded_rules(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for member in self.members() {
            let record = Record::read(member.node.record.as_deref()).unwrap_or_default();
            names.extend(record.entries.values().map(|entry| entry.rule.to_string()));
        }
        names
    }
}

/// The rules that are in only one of the two, or say different things.
fn differing(a: &Policy, b: &Policy) -> BTreeSet<String> {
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
