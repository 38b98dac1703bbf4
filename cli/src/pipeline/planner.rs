//! What a command gives the pipeline: how to plan an object, and how to judge what was stored.

use nodestamp_shared::edits::edit;
use nodestamp_shared::edits::user_patch::Difference;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::plan::{Change, Field, Plan};
use nodestamp_shared::model::taint::Taint;
use serde_json::Value;

use crate::cluster::Target;
use crate::report::Listing;

/// What to do to one object.
#[derive(Default)]
pub struct Step {
    pub plan: Plan,
    pub write: Write,
}

#[derive(Default, PartialEq)]
pub enum Write {
    /// Send the plan's patch, pinned, unless it is empty.
    #[default]
    Patch,
    Create(Value),
    Delete,
    /// Delete the Secret and create this one in its place.
    Recreate(Value),
}

impl From<Plan> for Step {
    fn from(plan: Plan) -> Self {
        Self {
            plan,
            write: Write::Patch,
        }
    }
}

impl Step {
    pub fn is_empty(&self) -> bool {
        self.write == Write::Patch && self.plan.is_empty()
    }

    /// The `NoExecute` taints that this adds or gives a new value.
    pub fn evicting_taints(&self) -> Vec<Taint> {
        let changes = self.plan.changes.iter();
        changes.filter_map(Change::evicting_taint).collect()
    }
}

/// What a write really did.
#[derive(Default)]
pub struct Review {
    pub changed: bool,
    pub changes: Vec<Change>,
    /// Shown in place of `changes`.
    pub diff: Vec<Difference>,
    /// Set if the server did not keep all that was asked.
    pub problem: Option<Invalid>,
}

/// What to do about a write whose answer was lost, going by the object as it is now.
pub enum Doubt {
    Applied,
    /// Planning again does no harm, whatever became of the write.
    Replan,
    /// It may have been applied, and must not be applied twice.
    Unknown,
}

pub trait Planner {
    /// Refuses a target for what it is, whatever it holds.
    fn check(&self, _target: &Target) -> Result<(), Invalid> {
        Ok(())
    }

    /// Called again with the newer object after a conflict.
    fn plan(&self, object: &Value) -> Result<Step, Invalid>;

    /// The step for an object that does not exist. With `None`, that is an error.
    fn plan_absent(&self, _target: &Target) -> Option<Result<Step, Invalid>> {
        None
    }

    /// Compares the object that the write was pinned to with the one that the server stored. The
    /// default suits a wanted state, which holds if a second plan is empty.
    fn review(&self, before: &Value, step: &Step, stored: &Value) -> Review {
        let mut changes = edit::changes_between(before, stored);
        let changed = !changes.is_empty();
        changes.retain_mut(|change| {
            let same = |planned: &&Change| {
                (planned.field, &planned.key, planned.effect)
                    == (change.field, &change.key, change.effect)
            };
            let planned = step.plan.changes.iter().find(same);
            change.rule = planned.and_then(|planned| planned.rule.clone());
            // Admission's own book-keeping is not news.
            planned.is_some() || change.field != Field::Annotation
        });
        let problem = match self.plan(stored) {
            Ok(again) if again.is_empty() => None,
            Ok(again) => Some(undone(&again.plan.changes)),
            Err(problem) => Some(problem),
        };
        Review {
            changed: changed || step.write != Write::Patch,
            changes,
            diff: Vec::new(),
            problem,
        }
    }

    /// `step` was sent for `before`, and its answer lost. The object has changed since.
    fn settle_doubt(&self, _before: &Value, _step: &Step, now: &Value) -> Doubt {
        match self.plan(now) {
            Ok(again) if again.is_empty() => Doubt::Applied,
            _ => Doubt::Replan,
        }
    }

    /// What to list of the object as it ends up.
    fn listing(&self, _object: &Value) -> Option<Listing> {
        None
    }
}

pub(super) fn undone(missing: &[Change]) -> Invalid {
    let missing: Vec<String> = missing.iter().map(Change::to_string).collect();
    Invalid::new(format!(
        "the server accepted the write, but undid: {}",
        missing.join(", ")
    ))
    .hint("an admission webhook or policy wants it otherwise; see any warning above")
}

pub(super) fn preview_is_stale() -> Invalid {
    Invalid::new("it changed meanwhile, so the eviction preview no longer holds")
        .hint("run the command again")
}
