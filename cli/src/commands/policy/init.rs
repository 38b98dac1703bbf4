//! `nodestamp policy init`.

use anyhow::{Context, Result, bail};
use clap::Args;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::nodes::first_policy::FirstPolicy;
use nodestamp_shared::nodes::pools::Pools;

use crate::cluster::ConnectionArgs;
use crate::commands::fleet_args::FleetArgs;
use crate::console::exit::{Exit, Refused};
use crate::console::terminal;

/// Print a first policy that describes the fleet as it is; changes nothing
///
/// It has a rule for each pool, with the taints and labels that most of its nodes have. Nodes that lack
/// one of them are listed under `except`, so the policy changes no node.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp policy init > first.yaml
  nodestamp policy init --by example.com/pool --objects cluster.json")]
pub struct InitArgs {
    #[command(flatten)]
    fleet: FleetArgs,
}

pub async fn run(args: &InitArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let cluster = args.fleet.connect(connection)?;
    let nodes = args.fleet.nodes(cluster.as_ref(), None).await?;
    if nodes.is_empty() {
        bail!(Refused(Invalid::new("there is no node to describe")));
    }
    let pools = Pools::of(&nodes, args.fleet.by.as_deref())?;
    let policy = FirstPolicy::of(&pools).map_err(Refused);
    let policy = policy.context("this fleet makes no valid policy")?;
    if pools.by.is_empty() {
        terminal::warn("no pool label was found, so all nodes count as one pool; --by names one");
    }
    for change in &policy.changes {
        terminal::warn(format_args!(
            "it cleans up after an earlier policy: {change}"
        ));
    }
    terminal::raw(policy.text.as_bytes());
    Ok(Exit::Done)
}
