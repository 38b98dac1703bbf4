//! `--restart`: rolling the workloads that read a Secret's changed keys.

use nodestamp_shared::edits::restart::{self, Owed};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::workloads::Owner;
use serde_json::Value;

use crate::cluster::{Kind, Target};
use crate::console::terminal;
use crate::pipeline::secret_users::SecretUsers;
use crate::pipeline::select::{Found, Selection};
use crate::pipeline::{Pipeline, Planner, Review, Step};
use crate::report::{Item, Report};

/// The kinds that replace their pods when the template changes.
const ROLLED: [&str; 3] = ["DaemonSet", "Deployment", "StatefulSet"];

/// Makes the restart that the Secret says is owed, and reports each workload. A dry run goes by the
/// Secret as `predicted`.
pub async fn users_of(
    pipeline: &Pipeline<'_>,
    selection: &Selection,
    target: Target,
    predicted: Option<Value>,
    report: &mut Report,
) {
    let title = selection.title(&target);
    let secret = match predicted {
        Some(secret) => Ok(Some(secret)),
        None => pipeline.cluster.get(&target).await,
    };
    let done = match secret {
        Ok(Some(secret)) => {
            let owed = Owed::of(&secret);
            let restart = Restart {
                pipeline,
                selection,
                target,
                secret,
                owed,
            };
            restart.run(report).await
        }
        Ok(None) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    if let Err(cause) = done {
        let problem = Invalid::new(format!("{title}: the restart is unfinished: {cause}"));
        report.fail(problem.hint("the next run with --restart finishes it"));
    }
}

struct Restart<'a> {
    pipeline: &'a Pipeline<'a>,
    selection: &'a Selection,
    target: Target,
    secret: Value,
    owed: Option<Owed>,
}

impl Restart<'_> {
    async fn run(&self, report: &mut Report) -> Result<(), String> {
        // With nothing owed, a wait is still for the rollouts of the last change.
        if self.owed.is_none() && !report.keep_objects {
            return Ok(());
        }
        let (cluster, name) = (&self.pipeline.cluster, &self.target.name);
        let namespace = self.target.namespace.as_deref().unwrap_or_default();
        let users = SecretUsers::running(cluster, namespace, name).await;
        let mut found = Vec::new();
        for (owner, user) in users.of(name) {
            let is_concerned = |owed: &Owed| user.uses.iter().any(|used| owed.concerns(used));
            if self.owed.as_ref().is_none_or(is_concerned) {
                found.extend(self.read(owner).await);
            }
        }
        if self.owed.is_some() && users.of(name).next().is_none() && users.gaps.is_empty() {
            terminal::note(format_args!(
                "no pod in the namespace {namespace} uses {}",
                self.target
            ));
        }

        let first = report.items.len();
        let jobs = Pipeline::plan_found(found, self.selection, self);
        self.pipeline.write(jobs, report).await;
        match (users.gap(), &self.owed) {
            (Some(gap), _) => Err(gap),
            _ if !report.items[first..].iter().all(Item::is_done) => {
                Err("a workload was not restarted".into())
            }
            (None, Some(owed)) if !self.pipeline.args.is_dry_run() => self.settle(owed).await,
            _ => Ok(()),
        }
    }

    /// The workload, if it is to be rolled. Says why one is not.
    async fn read(&self, owner: &Owner) -> Option<Found> {
        let Some(kind) = ROLLED.into_iter().find(|kind| *kind == owner.kind) else {
            self.cannot_roll(
                owner,
                match owner.kind.as_str() {
                    "Pod" => "nothing would re-create it",
                    _ if owner.is_job() => "its running pods keep the old values to their end",
                    _ => "it is no Deployment, StatefulSet or DaemonSet; delete its pods",
                },
            );
            return None;
        };
        let target = Target::new(Kind::of(kind), &owner.namespace, &owner.name);
        let object = self.pipeline.cluster.get(&target).await;
        let workload = match &object {
            Ok(Some(workload)) => workload,
            // Its pods are orphans, or belong to a custom kind of the same name.
            Ok(None) => {
                self.cannot_roll(owner, "apps/v1 has no such object; delete its pods");
                return None;
            }
            Err(_) => return Some(Found { target, object }),
        };
        if self.owed.is_none() {
            let was_restarted = restart::was_restarted_for(&self.target.name, workload);
            return was_restarted.then_some(Found { target, object });
        }
        if restart::is_reloaded(&self.secret, workload) {
            terminal::note(format_args!("{owner} is left to Reloader"));
            return None;
        }
        if let Some(obstacle) = restart::obstacle(workload) {
            self.cannot_roll(owner, obstacle);
            return None;
        }
        let partition = &workload["spec"]["updateStrategy"]["rollingUpdate"]["partition"];
        if let Some(partition @ 1..) = partition.as_u64() {
            terminal::warn(format_args!(
                "{owner} does not restart its pods below the partition {partition}"
            ));
        }
        Some(Found { target, object })
    }

    fn cannot_roll(&self, owner: &Owner, cause: &str) {
        if self.owed.is_some() {
            terminal::warn(format_args!("{owner} is not restarted: {cause}"));
        }
    }

    async fn settle(&self, owed: &Owed) -> Result<(), String> {
        let found = Found {
            target: self.target.clone(),
            object: Ok(Some(self.secret.clone())),
        };
        let planner = Settle(owed);
        for job in Pipeline::plan_found(vec![found], self.selection, &planner) {
            let item = self.pipeline.carry_out(job).await;
            if !item.is_done() {
                return Err(item.error.map_or("interrupted".into(), |it| it.to_string()));
            }
        }
        Ok(())
    }
}

impl Planner for Restart<'_> {
    fn plan(&self, workload: &Value) -> Result<Step, Invalid> {
        let plan = |owed: &Owed| owed.restart(&self.target.name, workload);
        Ok(self.owed.as_ref().map(plan).unwrap_or_default().into())
    }

    fn plan_absent(&self, _: &Target) -> Option<Result<Step, Invalid>> {
        Some(Ok(Step::default()))
    }

    /// The default looks only at the workload's own metadata.
    fn review(&self, _: &Value, step: &Step, stored: &Value) -> Review {
        let changed = self.plan(stored).is_ok_and(|again| again.is_empty());
        Review {
            changed,
            changes: step.plan.changes.clone(),
            diff: Vec::new(),
            problem: (!changed)
                .then(|| Invalid::new("admission undid the change of its pod template")),
        }
    }
}

struct Settle<'a>(&'a Owed);

impl Planner for Settle<'_> {
    fn plan(&self, secret: &Value) -> Result<Step, Invalid> {
        Ok(self.0.settle(secret).into())
    }

    fn plan_absent(&self, _: &Target) -> Option<Result<Step, Invalid>> {
        Some(Ok(Step::default()))
    }
}
