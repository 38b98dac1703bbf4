//! `nodestamp policy sync`.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use nodestamp_shared::{input::invalid::Invalid, nodes::node_plan::Scope, policy::Policy};
use serde_json::Value;

use super::outline::{Detail, Outline};
use super::plan::Survey;
use super::pods::{self, Awaited, Upheaval};
use super::source::{self, Source, name_of, namespace_of};
use crate::cluster::install::{Install, Stored};
use crate::cluster::{ApiError, ConnectionArgs, Kind, Target};
use crate::console::exit::{Exit, Refused};
use crate::console::{interrupt, terminal};
use crate::pipeline::evictions::{self, EvictionArgs};
use crate::pipeline::select::{Found, Selection};
use crate::report::Report;
use crate::{
    flags::WriteArgs,
    pipeline::{Job, Pipeline, Planner, Step},
};

/// How often a sync looks whether its policy still stands.
const RECHECK: Duration = Duration::from_millis(500);

/// Bring the existing nodes and Secrets into line with the policy, with your own credentials
///
/// It shows the plan first, and asks if that evicts pods or is one that the server holds. NoExecute
/// taints go to one node per rollout.evictionInterval. It needs no server.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp policy sync
  nodestamp policy sync -f policy.yaml --max-evictions 10")]
pub struct SyncArgs {
    /// The policy, where none is stored; refused if a different one is
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    evictions: EvictionArgs,
    #[command(flatten)]
    pub write: WriteArgs,
}

pub async fn run(args: &SyncArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let given = args.file.as_deref().map(super::read_policy).transpose()?;
    let pipeline = Pipeline::connect(connection, &args.write)?;
    let install = Install::find(&pipeline.cluster, connection).await?;
    let policy = match given {
        Some(policy) => policy,
        None => install.policy().await?,
    };
    check_live(&install, &policy).await?;
    let source = Source::Cluster(&pipeline.cluster);
    let survey = Survey::take(&policy, source, &install.excluded_namespaces()).await?;
    let forecast = &survey.forecast;
    let outline = Outline::of(forecast, &policy, Detail::Brief);
    outline.into_lines().into_iter().for_each(terminal::note);

    let (nodes, secrets) = (Selection::all("node"), Selection::all("secret"));
    let node_planner = NodePlanner {
        policy: &policy,
        awaited: &survey.awaited,
    };
    let secret_planner = SecretPlanner(&policy);
    let mut jobs = Pipeline::plan_found(found("Node", survey.nodes), &nodes, &node_planner);
    let preview = preview(source, &mut jobs).await;
    let (interval, mut paced) = (policy.rollout().eviction_interval, 0);
    for job in &mut jobs {
        if job
            .pending()
            .is_some_and(|step| !step.evicting_taints().is_empty())
        {
            (job.pace, paced) = (Some(interval), paced + 1);
        }
    }
    if paced > 1 {
        terminal::note(format_args!(
            "{paced} nodes get a NoExecute taint, one every {interval:?}; Ctrl-C stops it"
        ));
    }
    let found_secrets = found("Secret", survey.secrets);
    jobs.extend(Pipeline::plan_found(
        found_secrets,
        &secrets,
        &secret_planner,
    ));

    if jobs.is_empty() {
        terminal::note("there is no node, and no Secret to mend");
    }

    let held = forecast.held.then(|| {
        format!(
            "makes disruptive changes on {}, where rollout.maxNodes allows {}",
            terminal::count(forecast.disrupted, "node"),
            forecast.limit
        )
    });
    let mut report = Report::new(&args.write);
    report.hide_unchanged = jobs.len() > 1;
    let consent = evictions::confirm(&jobs, preview, held, &args.evictions, &args.write).await;
    // The question may have stood for a long time.
    let stored = install.stored().await?;
    if let Some(refusal) = consent.err().or_else(|| objection(&stored, &policy)) {
        Pipeline::refuse(jobs, refusal, &mut report);
        return Ok(report.finish());
    }
    let mut stopped = None;
    tokio::select! {
        () = pipeline.write(jobs, &mut report) => {}
        () = stop_on_objection(&install, &policy, &mut stopped) => {}
    }
    if let Some(objection) = stopped.filter(|_| !report.succeeded()) {
        report.fail(objection);
        report.finish();
        return Ok(Exit::Failed);
    }
    Ok(report.finish())
}

/// Refuses a policy that a server would undo, or that someone has paused.
async fn check_live(install: &Install<'_>, policy: &Policy) -> Result<()> {
    let stored = install.stored().await?;
    if let Some(objection) = objection(&stored, policy) {
        bail!(Refused(objection));
    }
    if !matches!(stored.policy, Some(Ok(_)))
        && let Some(leader) = install.leader().await?
        && leader
            .status
            .is_none_or(|status| status.policy != policy.digest())
    {
        let problem = "a different policy is live: the server keeps the last good one in force";
        bail!(Refused(Invalid::new(problem).hint(STORE_FIRST)));
    }
    Ok(())
}

const STORE_FIRST: &str = "store this policy first, then run `nodestamp policy sync` without -f";

fn objection(stored: &Stored, policy: &Policy) -> Option<Invalid> {
    match &stored.policy {
        _ if stored.paused => {
            Some(Invalid::new("the policy is paused").hint(
                "`nodestamp policy plan` shows what is due; `nodestamp resume` ends the pause",
            ))
        }
        Some(Ok(live)) if !live.same_as(policy) => {
            Some(Invalid::new("a different policy is live").hint(STORE_FIRST))
        }
        _ => None,
    }
}

/// A paced sync can take hours, and a pause or a revert must end it as Ctrl-C does. Never returns.
async fn stop_on_objection(install: &Install<'_>, policy: &Policy, stopped: &mut Option<Invalid>) {
    while stopped.is_none() {
        tokio::time::sleep(RECHECK).await;
        let stored = install.stored().await.ok();
        *stopped = stored
            .and_then(|stored| objection(&stored, policy))
            .map(|why| {
                Invalid::new(format!("stopped: {why} now"))
                    .hint("`nodestamp policy plan` shows what is left to do")
            });
    }
    if !interrupt::is_requested() {
        interrupt::request();
    }
    std::future::pending().await
}

pub(super) fn found(kind: &'static str, objects: Vec<Value>) -> Vec<Found> {
    let kind = Rc::new(Kind::of(kind));
    let found = |object: Value| Found {
        target: Target::new(kind.clone(), namespace_of(&object), name_of(&object)),
        object: Ok(Some(object)),
    };
    objects.into_iter().map(found).collect()
}

/// Fills in the `evictions` of jobs for nodes, DaemonSet pods included.
pub(super) async fn preview(source: Source<'_>, jobs: &mut [Job<'_>]) -> Result<(), ApiError> {
    let upheavals: Vec<_> = jobs
        .iter()
        .filter_map(|job| {
            Some(Upheaval::of(
                job.object.as_ref()?,
                &job.pending()?.plan.changes,
            ))
        })
        .collect();
    let mut by_node = pods::evictions(source, &upheavals).await?;
    for job in jobs {
        job.evictions = by_node.remove(&job.target.name).unwrap_or_default();
    }
    Ok(())
}

struct NodePlanner<'a> {
    policy: &'a Policy,
    awaited: &'a Awaited,
}

impl Planner for NodePlanner<'_> {
    fn plan(&self, object: &Value) -> Result<Step, Invalid> {
        let node = source::node(object)?;
        let planned =
            (self.awaited).around(|around| self.policy.plan_node(&node, around, Scope::All));
        Ok(planned.plan.without_bookkeeping().into())
    }
}

struct SecretPlanner<'a>(&'a Policy);

impl Planner for SecretPlanner<'_> {
    fn plan(&self, object: &Value) -> Result<Step, Invalid> {
        Ok(self.0.plan_secret(&source::secret(object)?).plan.into())
    }
}
