//! Tells how the fleet stands: in the status ConfigMap, the metrics, Events and the log.

use jiff::Timestamp;
use nodestamp_shared::fleet::{Fleet, MoveOutcome, Notice, Outcome, Write};
use nodestamp_shared::workloads::{Request, Step};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::{events::Events, store::Publication};
use crate::{
    state::Shared,
    telemetry::metrics::{self, Author},
};

pub struct Reporter<'a> {
    shared: &'a Shared,
    identity: &'a str,
    publication: watch::Sender<Option<Publication>>,
    oldest_gate: Option<Timestamp>,
    pub events: Events,
}

impl<'a> Reporter<'a> {
    pub fn new(
        shared: &'a Shared,
        identity: &'a str,
        publication: watch::Sender<Option<Publication>>,
        events: Events,
    ) -> Self {
        Self {
            shared,
            identity,
            publication,
            oldest_gate: None,
            events,
        }
    }

    /// Reports if something has changed.
    pub fn refresh(&mut self, fleet: &mut Fleet) {
        let expiry = self.shared.tls.expiry();
        let is_renewed = self
            .publication
            .borrow()
            .as_ref()
            .is_some_and(|old| old.report.status.certificate_expiry != expiry);
        if fleet.take_changed() || (is_renewed && fleet.is_complete()) {
            self.report(fleet);
        }
        let waited = self
            .oldest_gate
            .map(|since| Timestamp::now().duration_since(since).as_secs());
        self.shared
            .metrics
            .oldest_gate
            .set(waited.unwrap_or_default().max(0));
    }

    fn report(&mut self, fleet: &Fleet) {
        let mut report = fleet.report();
        self.identity.clone_into(&mut report.status.leader);
        report
            .status
            .policy_error
            .clone_from(&self.shared.in_force.borrow().error);
        report.status.certificate_expiry = self.shared.tls.expiry();
        self.shared.metrics.set_fleet(&report, fleet.policy());
        self.oldest_gate = fleet.oldest_gate();

        let new = Publication::new(report, fleet);
        self.publication
            .send_if_modified(|old| old.replace(new) != *old);
    }

    pub fn tell(&mut self, fleet: &Fleet, notice: Notice) {
        match notice {
            Notice::Held(hold) => {
                warn!(id = hold.id, rule = hold.rule, reason = %hold.reason, why = hold.message, "holding disruptive changes");
                self.events.held(&hold, fleet.held_nodes(&hold));
            }
            Notice::HoldEnded(hold) => info!(id = hold.id, rule = hold.rule, "the hold has ended"),
            Notice::Finding { node, change } => {
                self.shared
                    .metrics
                    .found(fleet.policy(), change.rule.as_deref().unwrap_or_default());
                debug!(node, rule = change.rule, %change, "audit finding");
            }
            Notice::Skipped { node, skipped } => info!(node, %skipped, "entry skipped"),
            Notice::Unreadable { node, problem } => warn!(node, %problem, "record left as it is"),
            Notice::BackingOff { node, trouble } => warn!(node, trouble, "backing off from a node"),
            Notice::DrainStalled {
                node,
                rule,
                waits_for,
            } => {
                warn!(node, rule, waits_for, "a drain has stalled");
                if let Some(node) = fleet.node(&node) {
                    self.events.stalled(&node, &rule, &waits_for);
                }
            }
            Notice::Stalled(error) => warn!(error, "changes that may hurt workloads wait"),
        }
    }

    pub fn moved(&mut self, fleet: &Fleet, request: &Request, outcome: &MoveOutcome) {
        if request.evicts() {
            self.shared.metrics.evicted(outcome);
        }
        let Request { pod, step } = request;
        let (node, rule) = (
            &*pod.node,
            fleet.draining_rule(&pod.node).unwrap_or_default(),
        );
        match step {
            _ if *outcome != MoveOutcome::Done => {}
            Step::Evict { .. } => {
                info!(node, rule, %pod, "evicted");
                self.events.evicted(pod, rule, fleet.node(node).as_ref());
            }
            Step::Surge { .. } => info!(node, rule, %pod, "starting a replacement first"),
            Step::HandBack(_) => info!(node, %pod, "gave a pod back to its ReplicaSet"),
        }
    }

    pub fn wrote(&mut self, fleet: &Fleet, write: &Write, outcome: &Outcome) {
        let metrics = &self.shared.metrics;
        metrics.wrote(match outcome {
            Outcome::Stored(_) => metrics::Write::Written,
            Outcome::Stale(_) | Outcome::Gone => metrics::Write::Conflict,
            Outcome::Refused(_) | Outcome::Unknown(_) => metrics::Write::Failed,
        });
        let Outcome::Stored(node) = outcome else {
            return;
        };
        let planned: Vec<_> = write.plan.changes.iter().map(ToString::to_string).collect();
        info!(
            node = write.node,
            changes = planned.join(", "),
            "patched node"
        );
        // Another webhook can have undone part of the patch.
        let mut made = write.plan.changes.clone();
        made.retain(|change| node.shows(change));
        metrics.changed(fleet.policy(), &made, Author::Reconciler);
        self.events.changed(node, &made);
    }
}
