//! Getting one object written, through conflicts and lost answers.
//!
//! Every write is pinned to the version that it was planned from. So it can undo nobody's work, and
//! however often one is sent, the server applies it at most once.

use std::time::Duration;

use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::plan::{pointer, set};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{Doubt, Job, Pipeline, Review, Step, Write};
use crate::cluster::{ApiError, Commit, jitter, version_of};
use crate::console::interrupt;
use crate::flags::DryRun;
use crate::report::{Item, Status};

/// How long one object may go on meeting conflicts.
const RETRY_DEADLINE: Duration = Duration::from_secs(120);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// How often a write is sent when it fails for another cause than being stale.
const MAX_FAILURES: u32 = 5;

/// The end of a job that was sent.
enum Ending {
    /// The server's answer. `None` after a delete.
    Stored(Option<Value>),
    /// The answer was lost, but the object shows that the write took effect.
    Observed(Option<Value>),
    /// The job's latest step needs no write, or could not be planned.
    Settled,
}

pub(super) enum SendError {
    Api(ApiError),
    /// Not to be tried again.
    Final(Invalid),
}

impl From<ApiError> for SendError {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl Pipeline<'_> {
    pub(super) async fn carry_out(&self, mut job: Job<'_>) -> Item {
        let Some(step) = job.pending() else {
            return job.into_item(Status::Unchanged);
        };
        if interrupt::is_requested() {
            return job.into_item(Status::NotStarted);
        }
        // Stopping between the delete and the create would lose the Secret.
        let may_abandon = !matches!(step.write, Write::Recreate(_));
        let ending = tokio::select! {
            ending = self.persist(&mut job) => ending,
            () = interrupt::after(2), if may_abandon => Err(in_doubt("interrupted")),
        };
        match ending {
            Ok(Ending::Settled) => job.into_item(Status::Unchanged),
            Ok(Ending::Stored(stored)) => written(job, stored, true),
            Ok(Ending::Observed(now)) => written(job, now, false),
            Err(problem) => {
                job.step = Err(problem);
                job.object = None;
                job.into_item(Status::Unchanged)
            }
        }
    }

    async fn persist(&self, job: &mut Job<'_>) -> Result<Ending, Invalid> {
        let deadline = Instant::now() + RETRY_DEADLINE;
        let previewed = job.pending().map(Step::evicting_taints).unwrap_or_default();
        let mut backoff = Duration::from_millis(10);
        // Whether a write for this very version may have been applied, or may still be.
        let mut doubt = false;
        let mut failures = 0;
        while let Some(step) = job.pending() {
            if !step
                .evicting_taints()
                .iter()
                .all(|taint| previewed.contains(taint))
            {
                return Err(Invalid::new(
                    "it changed meanwhile, so the eviction preview no longer holds",
                )
                .hint("run the command again"));
            }
            let error = match self.send(job, step).await {
                Ok(stored) => return Ok(Ending::Stored(stored)),
                Err(SendError::Final(problem)) => return Err(problem),
                Err(SendError::Api(error)) => error,
            };
            failures += u32::from(error.is_in_doubt());
            doubt |= error.is_in_doubt() && !self.args.is_dry_run();
            let give_up = |cause: &dyn std::fmt::Display| match doubt {
                true => in_doubt(cause),
                false => Invalid::new(cause.to_string()),
            };
            // A stale patch gets 422 in place of 409 if one of its operations no longer applies.
            let may_be_stale = matches!(error.code(), Some(404 | 409 | 422));
            if !may_be_stale && !error.is_in_doubt() {
                return Err(give_up(&error));
            }
            let _ = timeout(jitter(backoff), interrupt::after(1)).await;
            backoff = (backoff * 2).min(MAX_BACKOFF);
            let now = job.selection.read_one(&self.cluster, &job.target).await;
            let now = now.map_err(|_| give_up(&error))?;
            if now.as_ref().map(version_of) != job.object.as_ref().map(version_of) {
                if doubt {
                    match settle_doubt(job, step, now.as_ref()) {
                        Doubt::Applied => {
                            return Ok(Ending::Observed(
                                now.filter(|_| step.write != Write::Delete),
                            ));
                        }
                        Doubt::Unknown => {
                            return Err(in_doubt(
                                "the answer was lost, and the object has changed",
                            ));
                        }
                        Doubt::Replan => doubt = false,
                    }
                }
                (job.step, job.object) = (job.plan(now.as_ref()), now);
            } else if matches!(error.code(), Some(404 | 422)) {
                return Err(Invalid::new(error.to_string()));
            } else if error.code() == Some(409) {
                // Not about this object's version: a quota's, perhaps, or one that will never end.
                failures += 1;
            }
            let exhausted = failures >= MAX_FAILURES
                || matches!(error, ApiError::TimedOut { .. } if failures > 1)
                || Instant::now() > deadline
                || interrupt::is_requested();
            if exhausted && job.pending().is_some() {
                return Err(match error.code() {
                    // The server has finished with the request, and the object is as it was.
                    Some(500) => Invalid::new(error.to_string()),
                    _ if doubt => in_doubt(error),
                    _ => Invalid::new(error.to_string()),
                });
            }
        }
        Ok(Ending::Settled)
    }

    /// Sends the step once, and returns the object as stored.
    async fn send(&self, job: &Job<'_>, step: &Step) -> Result<Option<Value>, SendError> {
        let current = job.object.as_ref().unwrap_or(&Value::Null);
        let commit = match self.args.dry_run {
            DryRun::None => Commit::Store,
            DryRun::Server => Commit::DryRun,
            DryRun::Client => return predict(current, step).map_err(SendError::Final),
        };
        let (cluster, target) = (&self.cluster, &job.target);
        Ok(match &step.write {
            Write::Patch => {
                let patch = step.plan.pinned(version_of(current));
                Some(cluster.patch(target, current, &patch, commit).await?)
            }
            Write::Create(object) => Some(cluster.create(target, object, commit).await?),
            Write::Delete => cluster.delete(target, current, commit).await?,
            Write::Recreate(object) => Some(self.recreate(target, current, object, commit).await?),
        })
    }
}

fn settle_doubt(job: &Job<'_>, step: &Step, now: Option<&Value>) -> Doubt {
    match (&job.object, now) {
        // One that has been created again since is not the one to delete.
        (Some(before), _) if step.write == Write::Delete && now.map(uid) != Some(uid(before)) => {
            Doubt::Applied
        }
        (_, None) => Doubt::Replan,
        (before, Some(now)) => {
            let before = before.as_ref().unwrap_or(&Value::Null);
            job.planner.settle_doubt(before, step, now)
        }
    }
}

fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}

fn in_doubt(cause: impl std::fmt::Display) -> Invalid {
    Invalid::new(format!("{cause}; the change may or may not have been made"))
        .hint("look at the object before you try again")
}

/// What the server would store, were it to add nothing of its own.
fn predict(current: &Value, step: &Step) -> Result<Option<Value>, Invalid> {
    Ok(match &step.write {
        Write::Patch => {
            let mut object = current.clone();
            nodestamp_shared::edits::user_patch::apply(&mut object, &step.plan.patch)?;
            Some(object)
        }
        Write::Create(object) | Write::Recreate(object) => Some(object.clone()),
        Write::Delete => None,
    })
}

/// The report's entry for a write. Unless `answered`, `stored` may hold others' later work too.
fn written(mut job: Job<'_>, stored: Option<Value>, answered: bool) -> Item {
    let step = std::mem::replace(&mut job.step, Ok(Step::default())).unwrap_or_default();
    let before = std::mem::replace(&mut job.object, stored).unwrap_or_default();
    let review = match &job.object {
        Some(stored) if answered && step.write != Write::Delete => {
            job.planner.review(&before, &step, stored)
        }
        _ => Review {
            changed: true,
            changes: step.plan.changes,
            ..Review::default()
        },
    };
    let (status, patch) = match step.write {
        Write::Patch if review.changed => (Status::Changed, step.plan.patch),
        Write::Patch => (Status::Unchanged, step.plan.patch),
        Write::Create(object) => (Status::Created, vec![set(pointer(&[]), Some(object))]),
        Write::Recreate(object) => (Status::Recreated, vec![set(pointer(&[]), Some(object))]),
        Write::Delete if job.object.is_some() => (Status::Terminating, Vec::new()),
        Write::Delete => (Status::Deleted, Vec::new()),
    };
    let mut item = job.into_item(status);
    (item.changes, item.diff, item.error) = (review.changes, review.diff, review.problem);
    item.patch = patch;
    item
}
