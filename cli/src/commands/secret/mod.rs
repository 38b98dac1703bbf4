//! `nodestamp secret`.

mod apply;
mod copy;
mod expiring;
mod generate;
mod mistaken;
mod read;
mod restart;
mod sources;
mod store;
mod uses;

use anyhow::Result;
use clap::{Args, Subcommand};
use nodestamp_shared::input::invalid::Invalid;
use serde_json::Value;

use crate::cluster::{ConnectionArgs, Target};
use crate::console::exit::Exit;
use crate::pipeline::preview::{Consent, Guard, PreviewArgs, YesArg};
use crate::pipeline::select::Selection;
use crate::{flags::Format, report::Report};
use crate::{
    flags::{DryRun, WriteArgs},
    pipeline::{Pipeline, Planner, Step, Write},
};

/// Apply, copy, list, read and delete Secrets, without showing their values by accident
#[derive(Subcommand)]
pub enum SecretCommand {
    Apply(Box<apply::ApplyArgs>),
    Copy(Box<copy::CopyArgs>),
    List(read::ListArgs),
    Get(read::GetArgs),
    Uses(uses::UsesArgs),
    Delete(DeleteArgs),
}

impl SecretCommand {
    pub async fn run(&self, connection: &ConnectionArgs) -> Result<Exit> {
        match self {
            Self::Apply(args) => apply::run(args, connection).await,
            Self::Copy(args) => copy::run(args, connection).await,
            Self::Uses(args) => uses::run(args, connection).await,
            Self::List(args) => read::list(args, connection).await,
            Self::Get(args) => read::get(args, connection).await,
            Self::Delete(args) => delete(args, connection).await,
        }
    }

    pub fn report_format(&self) -> Option<(Format, DryRun)> {
        match self {
            Self::Apply(args) => Some(args.store.write.report_format()),
            Self::Copy(args) => Some(args.store.write.report_format()),
            Self::Uses(args) => Some((args.output.format.into(), DryRun::None)),
            Self::List(args) => Some((args.output, DryRun::None)),
            Self::Get(_) => None,
            Self::Delete(args) => Some(args.write.report_format()),
        }
    }
}

/// Delete Secrets; one that is already gone counts as done
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp secret delete db-password old-token -n shop")]
pub struct DeleteArgs {
    /// The Secrets
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Accepted for kubectl's sake: it is always so
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    yes: YesArg,
    #[command(flatten)]
    preview: PreviewArgs,
    #[command(flatten)]
    write: WriteArgs,
}

async fn delete(args: &DeleteArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let selection = Selection::named("secret", &args.names)?;
    let consent = Consent::new(&(&args.yes).into(), &args.preview, Guard::OwnTaints)?;
    let pipeline = Pipeline::connect(connection, &args.write)?;
    let mut report = Report::new(&args.write);
    let jobs = pipeline.plan(&selection, &DeletePlanner).await?;
    pipeline.write_with(&consent, jobs, &mut report).await;
    Ok(report.finish())
}

struct DeletePlanner;

impl Planner for DeletePlanner {
    fn plan(&self, secret: &Value) -> Result<Step, Invalid> {
        let mut step = Step::default();
        if secret["metadata"]["deletionTimestamp"].is_null() {
            step.write = Write::Delete;
        }
        Ok(step)
    }

    fn plan_absent(&self, _: &Target) -> Option<Result<Step, Invalid>> {
        Some(Ok(Step::default()))
    }
}
