//! The requests that the API server has turned down, and when each may be sent again.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::{
    fleet::{message::MoveOutcome, retry::retry_delay},
    workloads::{Obstacle, Pod, Request, Step},
};

/// By the pod's UID.
#[derive(Default)]
pub(super) struct Refusals(HashMap<Box<str>, Refusal>);

struct Refusal {
    step: Step,
    failures: u32,
    retry_at: Timestamp,
    obstacle: Obstacle,
}

impl Refusals {
    /// Drops from a round's requests those that must wait, and tells `obstruct` of each that has been
    /// refused. It forgets those that the round does not repeat.
    pub fn sift(
        &mut self,
        requests: &mut Vec<Request>,
        now: Timestamp,
        mut obstruct: impl FnMut(&Pod, &Obstacle),
    ) {
        let mut earlier = std::mem::take(&mut self.0);
        requests.retain(|Request { pod, step }| {
            let is_alike = |it: &Refusal| {
                matches!((&it.step, step), (Step::Surge { .. }, Step::Surge { .. }))
                    || it.step == *step
            };
            let Some(refusal) = earlier.remove(&pod.uid).filter(is_alike) else {
                return true;
            };
            obstruct(pod, &refusal.obstacle);
            let is_due = refusal.retry_at <= now;
            self.0.insert(pod.uid.clone(), refusal);
            is_due
        });
    }

    pub fn note(&mut self, request: &Request, outcome: &MoveOutcome, now: Timestamp) {
        let Request { pod, step } = request;
        let verb = if request.evicts() {
            "evicted"
        } else {
            "patched for its surge"
        };
        let obstacle = match outcome {
            MoveOutcome::Done => {
                self.0.remove(&pod.uid);
                return;
            }
            MoveOutcome::Gone => return,
            MoveOutcome::Deferred(words) | MoveOutcome::Failed(words) => {
                Obstacle::wait(format!("{pod}: {words}"))
            }
            MoveOutcome::Forbidden(words) => {
                Obstacle::block(format!("{pod} may not be {verb}: {words}"))
            }
        };
        let failures = self.0.get(&pod.uid).map_or(0, |it| it.failures);
        let refusal = Refusal {
            step: step.clone(),
            failures: failures + 1,
            retry_at: now + retry_delay(failures, &pod.uid),
            obstacle,
        };
        self.0.insert(pod.uid.clone(), refusal);
    }
}
