//! The one loop that all commands share: select, read, plan, write, report.

mod attempt;
pub mod evictions;
mod fate;
mod planner;
mod recreate;
pub mod select;
pub(crate) mod wait;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use nodestamp_shared::{input::invalid::Invalid, workloads::eviction::Eviction};
use serde_json::Value;

pub use self::planner::{Doubt, Planner, Review, Step, Write};
use crate::cluster::{Cluster, ConnectionArgs, Target};
use crate::console::{interrupt, terminal};
pub use crate::flags::{DryRun, WriteArgs};
use crate::pipeline::evictions::EvictionArgs;
use crate::pipeline::select::{Found, Selection};
use crate::report::{Item, Report, Status};

/// One object between planning and writing.
pub struct Job<'a> {
    pub target: Target,
    /// `None` if it does not exist.
    pub object: Option<Value>,
    pub step: Result<Step, Invalid>,
    /// The pods that the step evicts, once previewed.
    pub evictions: Vec<Eviction>,
    /// Paced jobs are written last, one at a time, with this long between two.
    pub pace: Option<Duration>,
    selection: &'a Selection,
    planner: &'a dyn Planner,
}

impl Job<'_> {
    /// The step, if there is something to write.
    pub fn pending(&self) -> Option<&Step> {
        self.step.as_ref().ok().filter(|step| !step.is_empty())
    }

    pub fn title(&self) -> String {
        self.selection.title(&self.target)
    }

    fn plan(&self, object: Option<&Value>) -> Result<Step, Invalid> {
        self.planner.check(&self.target)?;
        match object {
            Some(object) if self.selection.still_matches(&self.target, object) => {
                self.planner.plan(object)
            }
            Some(_) => Ok(Step::default()),
            None => match self.planner.plan_absent(&self.target) {
                Some(step) => step,
                None if self.selection.tolerates_absence() => Ok(Step::default()),
                None => Err(not_found(&self.target)),
            },
        }
    }

    /// The report's entry for a job that writes nothing.
    fn into_item(self, status: Status) -> Item {
        let mut item = Item::new(self.title(), self.target, status);
        item.evictions = self.evictions;
        item.listing = self
            .object
            .as_ref()
            .and_then(|object| self.planner.listing(object));
        item.object = self.object;
        item.error = self.step.err();
        item
    }
}

pub fn not_found(target: &Target) -> Invalid {
    let place = target
        .namespace
        .as_ref()
        .map(|name| format!(" in the namespace {name}"));
    let part = target
        .subresource
        .as_ref()
        .map(|name| format!(", or has no subresource {name}"));
    Invalid::new(format!(
        "not found{}{}",
        place.unwrap_or_default(),
        part.unwrap_or_default()
    ))
}

pub struct Pipeline<'a> {
    pub cluster: Cluster,
    pub args: &'a WriteArgs,
}

impl<'a> Pipeline<'a> {
    /// Also takes over Ctrl-C, so read any input on stdin first.
    pub fn connect(connection: &ConnectionArgs, args: &'a WriteArgs) -> Result<Self> {
        let cluster = Cluster::connect(connection)?;
        interrupt::listen();
        Ok(Self { cluster, args })
    }

    pub fn concurrency(&self) -> usize {
        self.args.concurrency.into()
    }

    /// All the steps below in order. Without `evictions`, the plans must add no `NoExecute` taint.
    pub async fn run(
        &self,
        selection: &Selection,
        planner: &dyn Planner,
        evictions: Option<&EvictionArgs>,
        mut report: Report,
    ) -> Result<Report> {
        let mut jobs = self.plan(selection, planner).await?;
        let consent = match evictions {
            Some(args) => {
                let preview = evictions::preview(self, &mut jobs).await;
                evictions::confirm(&jobs, preview, None, args, self.args).await
            }
            None => Ok(()),
        };
        match consent {
            Ok(()) => self.write(jobs, &mut report).await,
            Err(refusal) => Self::refuse(jobs, refusal, &mut report),
        }
        Ok(report)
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
                pace: None,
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

    /// Carries out the jobs, and adds each to the report in the order given, paced ones last.
    pub async fn write(&self, jobs: Vec<Job<'_>>, report: &mut Report) {
        interrupt::writes_begin();
        let progress =
            terminal::Progress::start("writing", if jobs.len() > 1 { jobs.len() } else { 0 });
        let is_paced =
            |job: &Job| job.pace.is_some() && job.pending().is_some() && !self.args.is_dry_run();
        let (paced, free): (Vec<_>, Vec<_>) = jobs.into_iter().partition(is_paced);

        // Unordered, so that one contended object holds up no other.
        let mut done = stream::iter(free.into_iter().enumerate())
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

        for (index, job) in paced.into_iter().enumerate() {
            if let Some(pace) = job.pace.filter(|_| index > 0) {
                let _ = tokio::time::timeout(pace, interrupt::after(1)).await;
            }
            report.add(self.carry_out(job).await);
            progress.advance();
        }
    }
}
