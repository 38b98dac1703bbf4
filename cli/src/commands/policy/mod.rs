//! `nodestamp policy`.

mod admission;
mod approve;
mod check;
mod daemon_sets;
mod explain;
pub(super) mod fleet_args;
mod holds;
mod init;
mod markdown;
mod objects;
mod outline;
mod plan;
mod release;
mod show;
mod simulate;
mod source;
mod survey;
mod sync;
mod test;
mod windows;

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Subcommand;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::policy::{self, MAX_POLICY_BYTES, Policy};

pub(super) use self::explain::node_name;
use crate::cluster::ConnectionArgs;
use crate::console::exit::Exit;
use crate::console::input;
use crate::flags::DryRun;
use crate::{flags::Format, report::print_json};

/// Room for a policy at its limit, saved as UTF-16 among a chart's other manifests.
const MAX_FILE_BYTES: usize = 16 * MAX_POLICY_BYTES;

/// Write a first policy, check and test one, see what it would do, carry it out, or leave
#[derive(Subcommand)]
pub enum PolicyCommand {
    Init(init::InitArgs),
    Show(show::ShowArgs),
    Check(check::CheckArgs),
    Test(test::TestArgs),
    /// Print the policy's JSON Schema, for editors
    #[command(after_help = "Examples:
  nodestamp policy schema > policy.schema.json
  nodestamp policy schema --team-file > team-file.schema.json")]
    Schema {
        /// Print the schema of a file that a policy includes
        #[arg(long)]
        team_file: bool,
        /// Print the schema of a file for `policy test`
        #[arg(long, conflicts_with = "team_file")]
        tests: bool,
    },
    Simulate(simulate::SimulateArgs),
    Plan(plan::PlanArgs),
    Sync(sync::SyncArgs),
    Approve(approve::ApproveArgs),
    Explain(explain::ExplainArgs),
    Release(release::ReleaseArgs),
}

impl PolicyCommand {
    pub async fn run(&self, connection: &ConnectionArgs) -> Result<Exit> {
        match self {
            Self::Check(args) => check::run(args),
            Self::Init(args) => init::run(args, connection).await,
            Self::Show(args) => show::run(args, connection).await,
            Self::Test(args) => test::run(args).await,
            Self::Schema { team_file, tests } => {
                print_json(&match team_file {
                    true => policy::team_file_schema(),
                    false if *tests => policy::suite::schema(),
                    false => policy::schema(),
                });
                Ok(Exit::Done)
            }
            Self::Simulate(args) => simulate::run(args, connection),
            Self::Plan(args) => plan::run(args, connection).await,
            Self::Sync(args) => sync::run(args, connection).await,
            Self::Approve(args) => approve::run(args, connection).await,
            Self::Explain(args) => explain::run(args, connection).await,
            Self::Release(args) => release::run(args, connection).await,
        }
    }

    pub fn report_format(&self) -> Option<(Format, DryRun)> {
        let format = match self {
            Self::Init(_) | Self::Schema { .. } => return None,
            Self::Show(args) => args.output.format.into(),
            Self::Test(args) => args.failure_format(),
            Self::Sync(args) => return Some(args.write.report_format()),
            Self::Approve(args) => return Some(args.write.report_format()),
            Self::Release(args) => return Some(args.write.report_format()),
            Self::Check(args) => args.output.format.into(),
            Self::Simulate(args) => args.output,
            Self::Plan(args) => args.failure_format(),
            Self::Explain(args) => args.output.format.into(),
        };
        Some((format, DryRun::None))
    }
}

/// A policy, bare or inside its ConfigMap manifest, with the files that it includes.
pub(super) fn read_policy(path: &Path) -> Result<Policy> {
    let mut beside = |name: &str| match input::is_stdin(path) {
        true => policy::no_files(name),
        false => read_beside(path, name),
    };
    let bytes = input::bytes(path, MAX_FILE_BYTES)?;
    Policy::from_file_with(&bytes, &mut beside).with_context(|| input::name(path))
}

fn read_beside(policy: &Path, name: &str) -> Result<Vec<u8>, Invalid> {
    let unreadable = |error: &dyn Display| {
        Invalid::new(format!("cannot read {name}: {error}"))
            .hint("an included file stands beside the policy")
    };
    let resolve = |name| policy.with_file_name(name).canonicalize();
    let resolve = |name| resolve(name).map_err(|error| unreadable(&error));
    let file = resolve(name)?;
    policy::check_link(&resolve(".")?, name, &file)?;
    let read = input::open(&file).and_then(|source| input::read_all(source, MAX_FILE_BYTES));
    read.map_err(|error| unreadable(&error))
}
