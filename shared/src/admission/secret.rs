//! Admission for Secrets. Nothing that leaves here holds a value.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Decision, Finding, decision::Remark, review::Caller};
use crate::{
    model::{object::Object, plan::Field},
    policy::{Audit, Policy},
    secrets::last_applied,
};

/// It empties a namespace that is being deleted, which would otherwise stay Terminating.
const NAMESPACE_CONTROLLER: &str = "system:serviceaccount:kube-system:namespace-controller";
/// It fills in service account tokens, and without per-controller credentials it is every controller.
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
/// It deletes a Secret whose owners have gone. Anyone who may edit the Secret can name an owner, so
/// it is not let through.
const GARBAGE_COLLECTOR: &str = "system:serviceaccount:kube-system:generic-garbage-collector";

pub fn mutate(policy: &Policy, old: Option<&Object>, new: &Object, decision: &mut Decision) {
    let planned = policy.plan_secret(new);
    for change in planned
        .plan
        .changes
        .iter()
        .filter(|change| change.key != last_applied::ANNOTATION)
    {
        let [before, asked] = [old, Some(new)].map(|secret| match change.field {
            Field::Label => secret?.metadata.labels.get(&change.key).map(String::as_str),
            _ => secret?.metadata.annotations.get(&change.key),
        });
        if before != asked {
            let rule = change.rule.as_deref().unwrap_or_default();
            let why = format!("rule {rule:?} decides {} {}", change.field, change.key);
            decision.remark(Remark::Undone(why));
        }
    }
    decision
        .findings
        .extend(planned.audit.into_iter().map(Finding::from));
    decision.plan = planned.plan;
}

pub fn check(
    policy: &Policy,
    old: Option<&Object>,
    new: &Object,
    now: Timestamp,
    decision: &mut Decision,
) {
    for violation in policy.check_secret(new, old, now) {
        match (violation.deny, violation.audit) {
            (true, audit) => decision.deny(&violation.rule, !audit, &violation.problem),
            (false, false) => decision.warn(violation),
            (false, true) => {
                decision.audit_verdict(&violation.rule, format!("warn: {}", violation.problem));
            }
        }
    }
}

/// `new` is `None` for a deletion.
pub fn protect(
    policy: &Policy,
    old: &Object,
    new: Option<&Object>,
    caller: &Caller,
    decision: &mut Decision,
) {
    if caller.name() == CONTROLLER_MANAGER
        || (new.is_none() && caller.name() == NAMESPACE_CONTROLLER)
    {
        return;
    }
    let binding = policy.secrets.iter().filter(|rule| {
        (rule.protect_delete || (rule.protect_data && new.is_some()))
            && (rule.holds_for(old) || new.is_some_and(|new| rule.holds_for(new)))
            && !rule.allow.includes(caller.name(), caller.groups())
    });
    for rule in binding {
        let mut deny = |why: String| {
            decision.deny(
                &rule.name,
                policy.enforces(rule.mode, Audit::Honoured),
                &why,
            )
        };
        let Some(new) = new else {
            let mut why = format!(
                "the Secret {:?} is protected, and {}",
                old.metadata.name(),
                rule.allow.who_may("delete it")
            );
            if caller.name() == GARBAGE_COLLECTOR {
                why += &format!(
                    "; it outlives its owner, whose foreground deletion waits for it, unless \
                     protect.allow.users has {GARBAGE_COLLECTOR}"
                );
            }
            deny(why);
            continue;
        };
        // Otherwise a label first, and the change or the deletion next, would get round the rule.
        // A label that `/mutate` was going to set anyway is not the caller's doing.
        if !rule.holds_for(new) && policy.keeps_under(rule, old) {
            deny(format!(
                "the Secret {:?} is protected, and {}",
                old.metadata.name(),
                rule.allow.who_may("take it out of the rule's selector")
            ));
        }
        let keys = old.data.iter().chain(new.data.iter()).map(|(key, _)| key);
        for key in keys
            .filter(|key| rule.protect_data && old.data.get(key) != new.data.get(key))
            .collect::<BTreeSet<_>>()
        {
            deny(format!(
                "the key {key:?} is protected, and {}",
                rule.allow.who_may("change it")
            ));
        }
    }
}
