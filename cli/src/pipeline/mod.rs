//! The one loop that all commands share: select, read, plan, preview, write, report.

mod attempt;
mod control;
mod fate;
mod job;
mod planner;
pub(crate) mod preview;
mod recreate;
pub(crate) mod references;
pub(crate) mod rollout;
pub(crate) mod secret_users;
pub mod select;
mod signature;
pub(crate) mod sweep;
pub(crate) mod wait;

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, future::OptionFuture, stream};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::workloads::Resource;

pub use self::job::{Job, not_found};
pub use self::planner::{Doubt, Planner, Review, Step, Write};
use self::preview::Consent;
use self::select::{Found, Selection};
pub use self::signature::ReasonArg;
use self::signature::Signature;
use crate::cluster::{ApiError, Cluster, ConnectionArgs};
use crate::console::{interrupt, terminal};
use crate::flags::WriteArgs;
use crate::report::{Report, Status};

/// Who may list pods can be told much without the other kinds, so the lack of those rights is no failure.
pub fn unless_optional<T>(resource: Resource, listed: Result<T, ApiError>) -> Result<(), ApiError> {
    match listed {
        Err(error) if error.is_withheld() && Resource::OPTIONAL.contains(&resource) => Ok(()),
        Err(error) if error.is_forbidden() && resource != Resource::PODS => {
            terminal::warn_once(format!(
                "cannot list {}, so they are not judged: {error}",
                resource.plural
            ));
            Ok(())
        }
        listed => listed.map(drop),
    }
}

pub struct Pipeline<'a> {
    pub cluster: Cluster,
    pub args: &'a WriteArgs,
    pub signature: Signature,
}

impl<'a> Pipeline<'a> {
    /// Also takes over Ctrl-C, so read any input on stdin first.
    pub fn connect(connection: &ConnectionArgs, args: &'a WriteArgs) -> Result<Self> {
        let cluster = Cluster::connect(connection)?;
        interrupt::listen();
        Ok(Self {
            cluster,
            args,
            signature: Signature::new(),
        })
    }

    pub fn concurrency(&self) -> usize {
        self.args.concurrency.into()
    }

    /// Previews the jobs, and carries them out if there is consent to that.
    pub(crate) async fn write_with(
        &self,
        consent: &Consent,
        mut jobs: Vec<Job<'_>>,
        report: &mut Report,
    ) {
        let user = OptionFuture::from(jobs.iter().any(|it| self.signs(it)).then(|| self.user()));
        let consent = consent.obtain(&self.cluster, &mut jobs, self.args, report);
        match tokio::join!(consent, user).0 {
            Ok(_) => self.write(jobs, report).await,
            Err(refusal) => Self::refuse(jobs, refusal, report),
        }
    }

    /// Reads the selected objects and plans each. Nothing is written.
    pub async fn plan<'j>(
        &self,
        selection: &'j Selection,
        planner: &'j dyn Planner,
    ) -> Result<Vec<Job<'j>>> {
        let found = selection.read(&self.cluster, self.concurrency()).await?;
        Ok(Self::plan_found(found, selection, planner))
    }

    /// Plans objects that have already been read.
    pub fn plan_found<'j>(
        found: Vec<Found>,
        selection: &'j Selection,
        planner: &'j dyn Planner,
    ) -> Vec<Job<'j>> {
        let plan = |Found { target, object }| {
            let mut job = Job {
                target,
                object: None,
                step: Ok(Step::default()),
                evictions: Vec::new(),
                selection,
                planner,
            };
            match object {
                Ok(object) => (job.step, job.object) = (job.plan(object.as_ref()), object),
                Err(error) => job.step = Err(Invalid::new(error.to_string())),
            }
            job
        };
        found.into_iter().map(plan).collect()
    }

    /// Reports that none of the jobs is carried out.
    pub fn refuse(jobs: Vec<Job<'_>>, refusal: Invalid, report: &mut Report) {
        for job in jobs {
            let status = match job.pending() {
                Some(_) => Status::Refused,
                None => Status::Unchanged,
            };
            report.add(job.into_item(status));
        }
        report.fail(refusal);
    }

    /// Carries out the jobs, and adds each to the report in the order given.
    pub async fn write(&self, jobs: Vec<Job<'_>>, report: &mut Report) {
        interrupt::writes_begin();
        let progress = terminal::Progress::writing(jobs.len());
        let writes = jobs.iter().filter_map(Job::pending).count();
        self.cluster.expect_writes(writes);

        // Unordered, so that one contended object holds up no other.
        let mut done = stream::iter(jobs.into_iter().enumerate())
            .map(|(index, job)| async move { (index, self.carry_out(job).await) })
            .buffer_unordered(self.concurrency());
        let mut early = BTreeMap::new();
        let mut next = 0;
        while let Some((index, item)) = done.next().await {
            progress.advance();
            early.insert(index, item);
            while let Some(item) = early.remove(&next) {
                report.add(item);
                next += 1;
            }
        }
    }
}
