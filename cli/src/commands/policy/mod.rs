//! `nodestamp policy`.

mod approve;
mod check;
mod explain;
mod init;
mod plan;
mod release;
mod show;
mod simulate;
mod sync;
mod test;

use anyhow::Result;
use clap::Subcommand;
use nodestamp_shared::policy;

use crate::cluster::ConnectionArgs;
use crate::console::exit::Exit;
use crate::flags::{DryRun, Format};
use crate::report::print_json;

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
