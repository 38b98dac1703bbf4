//! Finds rules in which something that matters hangs on a label or a fact that a kubelet can change.

use std::collections::{BTreeMap, HashSet};

use super::{
    Budget, LintId,
    platform::{Controller, KARPENTER},
};
use crate::{
    model::{
        key,
        pattern::{KeyPattern, TaintPattern},
        slot::SlotKind,
    },
    policy::{NodeRule, Policy, Window},
};

/// The keys that some rule protects from kubelets.
#[derive(Default)]
pub struct KeptFromKubelets<'a> {
    named: HashSet<&'a str>,
    patterns: BTreeMap<&'a str, &'a KeyPattern>,
    taints: Vec<&'a TaintPattern>,
}

impl<'a> KeptFromKubelets<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        let kubelet = ("system:node:x", ["system:nodes", "system:authenticated"]);
        let lasting = policy
            .nodes
            .iter()
            .filter(|rule| rule.active == Window::default());
        let protections = lasting.filter_map(|rule| rule.protect.as_ref());
        let binding = protections.filter(|protect| !protect.allow.includes(kubelet.0, &kubelet.1));
        let mut kept = Self::default();
        kept.taints
            .extend(binding.clone().flat_map(|protect| &protect.keys.taints));
        for pattern in binding.flat_map(|protect| &protect.keys.labels) {
            if let Some(label) = pattern.literal() {
                kept.named.insert(label);
            } else {
                kept.patterns.insert(pattern.as_str(), pattern);
            }
        }
        kept
    }

    fn is_exposed(&self, label: &str) -> bool {
        key::kubelet_may_set(label)
            && !self.named.contains(label)
            && !self.patterns.values().any(|pattern| pattern.matches(label))
    }

    /// The message and the hint, if the rule depends on something that is not among these.
    pub fn dependence(&self, rule: &NodeRule, budget: &mut Budget) -> Option<(String, String)> {
        let keys = rule.reads().count() + rule.present.len() + rule.absent.labels.len();
        budget.spend(keys * self.patterns.len())?;
        self.on_label(rule).or_else(|| self.on_fact(rule, budget))
    }

    /// A kubelet reports every fact. A taint that is not protected is its to bring about.
    fn on_fact(&self, rule: &NodeRule, budget: &mut Budget) -> Option<(String, String)> {
        let fact = rule.matches.beyond_labels()?;
        budget.spend((rule.present.len() + rule.absent.taints.len()) * self.taints.len())?;
        let is_kept = |kind: SlotKind, key: &str| match kind {
            SlotKind::Label => !self.is_exposed(key),
            SlotKind::Annotation => false,
            SlotKind::Taint(effect) => self.taints.iter().any(|it| it.covers(key, effect)),
        };
        let set = rule
            .present
            .iter()
            .filter(|it| is_kept(it.kind, &it.key.sample()));
        let labels = rule
            .absent
            .labels
            .iter()
            .filter(|it| !self.is_exposed(it.as_str()));
        let taints = rule.absent.taints.iter().map(|pattern| &pattern.key);
        let taints = taints.filter(|absent| {
            (self.taints.iter()).any(|kept| kept.key.glob().could_meet(absent.glob()))
        });
        let gate = (rule.gate.iter()).filter(|it| is_kept(it.slot().kind, &it.taint.key));
        let mut keys = (set.map(|present| present.key.to_string()))
            .chain(labels.chain(taints).map(ToString::to_string))
            .chain(gate.map(|gate| gate.taint.key.clone()));
        let message = format!(
            "in rule {:?}, the restricted or protected key {:?} depends on {fact}, which a kubelet can change on its node",
            rule.name,
            keys.next()?
        );
        let hint = format!(
            "match on a name or on a label under node-restriction.kubernetes.io/, or add `acknowledge: [{}]`",
            LintId::KubeletControlled
        );
        Some((message, hint))
    }

    fn on_label(&self, rule: &NodeRule) -> Option<(String, String)> {
        let guarded = || {
            rule.present.iter().filter(|present| match present.kind {
                SlotKind::Label => !self.is_exposed(&present.key.sample()),
                SlotKind::Annotation => false,
                SlotKind::Taint(_) => true,
            })
        };
        let matters = guarded().next().is_some()
            || rule.protect.is_some()
            || !rule.absent.taints.is_empty()
            || (rule.absent.labels.iter()).any(|pattern| !self.is_exposed(pattern.as_str()));
        if !matters {
            return None;
        }
        let filled = guarded().flat_map(|present| present.key.reads().chain(present.value.reads()));
        let label = rule
            .matches
            .reads()
            .chain(filled)
            .find(|label| self.is_exposed(label))?;
        let message = format!(
            "rule {:?} depends on the label {label:?}, which a kubelet can change on its node",
            rule.name
        );
        let allowing = match Controller::of_label(label) {
            Some(controller) => format!("allow {}", controller.whom_to_allow()),
            None => format!(
                "if it is a node pool's, allow {}",
                KARPENTER.whom_to_allow()
            ),
        };
        let hint = format!(
            "use a label under node-restriction.kubernetes.io/, or add `acknowledge: [{}]`, or protect \
             the label and {allowing}",
            LintId::KubeletControlled
        );
        Some((message, hint))
    }
}
