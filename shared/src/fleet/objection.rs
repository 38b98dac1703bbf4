//! The reasons to hold a rule. All changes that are not yet held are judged together.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    edit::{Difference, NodesByRule},
    engine::Fleet,
    harm::{changes, may_shut_out},
    ledger::NodeId,
    member::{Harm, Member, Pending},
};
use crate::{
    input::{printable::shorten, wording},
    nodes::{closing::without_closing, step::StepKind},
    policy::HoldReason,
    workloads::{Consequence, ConsequenceId, Site, Workloads},
};

/// The most that a hold stores of its message.
pub(super) const MAX_MESSAGE_BYTES: usize = 400;
/// The most nodes that one edit may open.
const MAX_OPENED: usize = 3;

pub(super) struct Objection {
    pub rule: String,
    pub reason: HoldReason,
    pub message: String,
    /// The nodes at fault, where the rule's other nodes are not.
    pub nodes: Option<BTreeSet<NodeId>>,
}

impl Objection {
    fn to_rule(rule: &str, reason: HoldReason, message: String) -> Self {
        Self {
            rule: rule.to_owned(),
            reason,
            message,
            nodes: None,
        }
    }

    /// Also says how many more workloads fare alike. That is never cut off.
    fn and_more(mut self, workloads: usize) -> Self {
        if workloads > 0 {
            let more = format!(
                " (and {} {})",
                wording::count(workloads, "more workload"),
                self.reason
            );
            self.message = shorten(self.message, MAX_MESSAGE_BYTES - more.len()) + &more;
        }
        self
    }
}

impl Fleet {
    /// `pods` is given if they have been listed, and `edit` if the policy has just changed.
    pub(super) fn objections(
        &self,
        pods: Option<&Workloads>,
        edit: Option<&Difference>,
        now: Timestamp,
    ) -> Vec<Objection> {
        let mut found = self.too_many_nodes(now);
        if let Some(edit) = edit {
            found.extend(self.no_match(edit));
            found.extend(self.opened(edit));
        }
        if let Some(workloads) = pods {
            let find = |before: &_, after: &_| workloads.stranded_or_closed(before, after);
            found.extend(self.no_place(HoldReason::Closed, ConsequenceId::Closed, find));
            found.extend(self.no_place(HoldReason::Stranded, ConsequenceId::Stranded, find));
        }
        if let Some((workloads, edit)) = pods.zip(edit) {
            found.extend(self.deselected(workloads, edit, &found));
        }
        found
    }

    /// Whether a change can get its rule held for this reason.
    pub(super) fn answers_for(
        &self,
        member: &Member,
        pending: &Pending,
        reason: HoldReason,
    ) -> bool {
        let rule = pending.step.rule();
        pending.harm != Harm::Joining
            && self.policy.rollout_of(rule).guards_against(reason)
            && !self.ledger.lets_pass(rule, reason, member.id)
    }

    fn too_many_nodes(&self, now: Timestamp) -> Vec<Objection> {
        let reason = HoldReason::TooManyNodes;
        let mut waiting: BTreeMap<&str, BTreeSet<NodeId>> = BTreeMap::new();
        for member in self.members() {
            let counts =
                |it: &&Pending| it.harm == Harm::Disruptive && self.answers_for(member, it, reason);
            for pending in member.due.ahead().filter(counts) {
                waiting
                    .entry(pending.step.rule())
                    .or_default()
                    .insert(member.id);
            }
        }

        // A rule that is allowed more nodes than another does not use up the other's allowance.
        let limit = |rule: &str| self.policy.rollout_of(rule).limit(self.members.len());
        let mut by_limit: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
        for rule in waiting.keys() {
            by_limit.entry(limit(rule)).or_default().push(rule);
        }
        let (mut together, mut judged) = (BTreeSet::new(), Vec::new());
        let mut over = BTreeMap::new();
        for (limit, rules) in by_limit {
            together.extend(rules.iter().flat_map(|rule| &waiting[rule]).copied());
            judged.extend(&rules);
            if together.len() > limit {
                over.extend(judged.iter().map(|rule| (*rule, (together.len(), limit))));
                continue;
            }
            for rule in rules
                .into_iter()
                .filter(|rule| self.ledger.has_recent(rule))
            {
                let was_disrupted = |it: &&Member| {
                    !together.contains(&it.id) && self.ledger.counts(rule, &it.node, it.id, now)
                };
                let count = together.len() + self.members().filter(was_disrupted).count();
                if count > limit {
                    over.insert(rule, (count, limit));
                }
            }
        }
        let object = |(rule, (count, limit)): (&str, (usize, usize))| {
            let nodes = wording::count(count, "node");
            let message =
                format!("disruptive changes on {nodes}, and rollout.maxNodes allows {limit}");
            Objection::to_rule(rule, reason, message)
        };
        over.into_iter().map(object).collect()
    }

    fn no_match(&self, edit: &Difference) -> Vec<Objection> {
        let reason = HoldReason::NoMatch;
        let is_approved = |rule: &str| {
            edit.caused[rule]
                .iter()
                .all(|node| self.ledger.lets_pass(rule, reason, *node))
        };
        let message = "the rule matched nodes before this edit, and matches none now";
        let rules = self
            .unmatched(edit)
            .into_iter()
            .filter(|rule| !is_approved(rule));
        rules
            .map(|rule| Objection::to_rule(rule, reason, message.to_owned()))
            .collect()
    }

    fn opened(&self, edit: &Difference) -> Vec<Objection> {
        let reason = HoldReason::Opened;
        let (mut count, mut rules) = (0, BTreeSet::new());
        for member in self.members() {
            let may_open = |it: &&Pending| {
                let is_caused = edit
                    .caused
                    .get(it.step.rule())
                    .is_some_and(|nodes| nodes.contains(&member.id));
                it.step.kind == StepKind::ChangeTaint
                    && is_caused
                    && self.answers_for(member, it, reason)
            };
            let removals: Vec<_> = member.due.ahead().filter(may_open).collect();
            if removals.is_empty() {
                continue;
            }
            let before = member.node.site();
            if !before.is_open() && before.after(&changes(member.due.ahead())).is_open() {
                count += 1;
                rules.extend(removals.iter().map(|pending| pending.step.rule()));
            }
        }
        let message = format!("the edit takes the last hard taint off {count} nodes");
        let rules = rules.into_iter().filter(|_| count > MAX_OPENED);
        rules
            .map(|rule| Objection::to_rule(rule, reason, message.clone()))
            .collect()
    }

    /// A small pool's driver can go for a typo well within `maxNodes`. An edit that is held for another
    /// reason, approved or a revert has a person's eye on it, and needs no second approval.
    fn deselected(
        &self,
        workloads: &Workloads,
        edit: &Difference,
        others: &[Objection],
    ) -> Vec<Objection> {
        let find = |before: &_, after: &_| workloads.emptied_daemon_sets(before, after);
        let mut found = self.no_place(HoldReason::Deselected, ConsequenceId::Deselected, find);
        found.retain(|Objection { rule, .. }| {
            edit.caused.contains_key(rule)
                && others.iter().all(|other| other.rule != *rule)
                && self.ledger.passes.iter().all(|pass| pass.rule != *rule)
        });
        found
    }

    /// For the consequences with this id that `find` gives of the nodes before and after. The changes
    /// that cannot be held for the reason are taken as made.
    fn no_place(
        &self,
        reason: HoldReason,
        id: ConsequenceId,
        find: impl Fn(&[Site], &[Site]) -> Vec<Consequence>,
    ) -> Vec<Objection> {
        let is_suspect = |member: &Member, it: &Pending| {
            may_shut_out(&it.step) && self.answers_for(member, it, reason)
        };
        if !self
            .members()
            .any(|member| member.due.ahead().any(|it| is_suspect(member, it)))
        {
            return Vec::new();
        }
        let sites = |member: &Member| {
            let lasting = member
                .due
                .ahead()
                .filter(|it| !matches!(it.step.kind, StepKind::CloseGate { .. }));
            let given = lasting
                .clone()
                .filter(|it| !self.answers_for(member, it, reason));
            let stored = member.node.site();
            without_closing(
                member.node.unlabelled(),
                stored.after(&changes(given)),
                stored.after(&changes(lasting)),
            )
        };
        let (before, after): (Vec<_>, Vec<_>) = self.members().map(sites).unzip();

        // For each rule: the objection for its first consequence, and how many more it has.
        let mut found: Vec<(Objection, usize)> = Vec::new();
        for consequence in find(&before, &after).into_iter().filter(|it| it.id == id) {
            let mut at_fault = NodesByRule::new();
            for member in consequence
                .nodes
                .iter()
                .filter_map(|name| self.members.get(name))
            {
                let suspects: Vec<_> = member
                    .due
                    .ahead()
                    .filter(|it| is_suspect(member, it))
                    .collect();
                for pending in likeliest(suspects, id) {
                    at_fault
                        .entry(pending.step.rule().to_owned())
                        .or_default()
                        .insert(member.id);
                }
            }
            for (rule, nodes) in at_fault {
                match found.iter_mut().find(|(first, _)| first.rule == rule) {
                    Some((first, more)) => {
                        first.nodes.get_or_insert_default().extend(nodes);
                        *more += 1;
                    }
                    None => {
                        let first = Objection {
                            rule,
                            reason,
                            message: consequence.message.clone(),
                            nodes: Some(nodes),
                        };
                        found.push((first, 0));
                    }
                }
            }
        }
        found
            .into_iter()
            .map(|(first, more)| first.and_more(more))
            .collect()
    }
}

/// Spares a change that merely comes along: only taints close a cluster, only labels deselect, and a
/// harmless new label is blamed only where nothing else can be.
fn likeliest(suspects: Vec<&Pending>, id: ConsequenceId) -> Vec<&Pending> {
    let is_likely = |it: &&Pending| match it.step.kind {
        StepKind::AddLabel => id != ConsequenceId::Closed && it.harm == Harm::Disruptive,
        StepKind::ChangeLabel => id != ConsequenceId::Closed,
        _ => id != ConsequenceId::Deselected,
    };
    let likely: Vec<_> = suspects.iter().copied().filter(is_likely).collect();
    if likely.is_empty() { suspects } else { likely }
}
