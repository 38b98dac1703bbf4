//! `nodestamp label`.

use anyhow::Result;
use clap::Args;

use crate::cluster::ConnectionArgs;
use crate::commands::key_args::KeyArgs;
use crate::commands::metadata::{self, Keys};
use crate::console::exit::Exit;
use crate::flags::WriteArgs;
use crate::pipeline::rollout::DrainArgs;

/// Set or remove labels on objects of any kind
///
/// KEY=VALUE sets a label and KEY- removes one. TYPE is a kind, a plural, a short name or
/// NAME.VERSION.GROUP. What a change to nodes does to workloads is shown before any write.
#[derive(Args)]
#[command(
    override_usage = "nodestamp label (TYPE NAME... | TYPE/NAME... | TYPE -l SELECTOR | TYPE --all) [LABEL]... [OPTIONS]",
    after_help = "Examples:
  nodestamp label node gpu-1 pool=gpu legacy-
  nodestamp label deploy -A -l app=web tier=front --dry-run
  nodestamp label namespace shop team=web --replace
  nodestamp label nodes --all --list"
)]
pub struct LabelArgs {
    /// The objects, then the labels
    #[arg(value_name = "OBJECT|LABEL")]
    words: Vec<String>,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    pub write: WriteArgs,
    #[command(flatten)]
    drain: DrainArgs,
}

pub async fn run(args: &LabelArgs, connection: &ConnectionArgs) -> Result<Exit> {
    metadata::run(
        Keys::Labels,
        &args.words,
        &args.keys,
        Some(&args.drain),
        &args.write,
        connection,
    )
    .await
}
