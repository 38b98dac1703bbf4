//! `nodestamp secret delete`.

use anyhow::Result;
use clap::Args;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::key;
use serde_json::Value;

use crate::cluster::{ConnectionArgs, Target};
use crate::commands::consent_args::SecretConsentArgs;
use crate::console::exit::Exit;
use crate::console::terminal;
use crate::flags::WriteArgs;
use crate::pipeline::select::Selection;
use crate::pipeline::{Pipeline, Planner, Step, Write};
use crate::report::Report;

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
    consent: SecretConsentArgs,
    #[command(flatten)]
    pub write: WriteArgs,
}

pub async fn run(args: &DeleteArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let selection = Selection::named("secret", &args.names)?;
    for name in args.names.iter().filter(|name| !key::is_subdomain(name)) {
        terminal::warn(format_args!(
            "no Secret can be named {name:?}; give names in lower case, with spaces between them"
        ));
    }
    let consent = args.consent.resolve()?;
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
