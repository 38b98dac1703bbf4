//! `nodestamp nodes`.

mod standing;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nodestamp_shared::model::selector::Selector;
use nodestamp_shared::nodes::pools::{Deviation, Entry, Pool, Pools};
use serde::Serialize;

use self::standing::{Owner, Standing, State};
use super::policy::{fleet_args::FleetArgs, read_policy};
use crate::cluster::ConnectionArgs;
use crate::console::{exit::Exit, terminal};
use crate::report::OutputArg;

/// Show the fleet by pool: what its nodes share, whose each key is, and which nodes differ
///
/// A pool shares what more than half of its nodes have. A label without a usual value, such as the host
/// name, is no difference. It needs no server, and fits one screen unless you pass --full.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp nodes
  nodestamp nodes --by topology.kubernetes.io/zone -l example.com/pool=gpu --full
  nodestamp nodes --objects cluster.json -o json")]
pub struct NodesArgs {
    /// Only the nodes whose labels match
    #[arg(short = 'l', long)]
    selector: Option<String>,
    #[command(flatten)]
    fleet: FleetArgs,
    /// The policy, in place of the stored one
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Leave nothing out, however long it gets
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    pub output: OutputArg,
}

#[derive(Serialize)]
struct Document<'a> {
    nodes: usize,
    /// The labels that make the pools.
    by: &'a [&'a str],
    paused: bool,
    pools: Vec<PoolReport<'a>>,
}

#[derive(Serialize)]
struct PoolReport<'a> {
    /// Both are null for the nodes that are in no pool.
    label: Option<&'a str>,
    name: Option<&'a str>,
    nodes: Vec<&'a str>,
    shared: Vec<Shared<'a>>,
    varying: &'a BTreeSet<&'a str>,
    differing: &'a [Deviation<'a>],
    states: BTreeMap<State, Vec<&'a str>>,
}

#[derive(Serialize)]
struct Shared<'a> {
    entry: Entry<'a>,
    #[serde(flatten)]
    owner: Owner,
}

pub async fn run(args: &NodesArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let selector: Option<Selector> = args.selector.as_deref().map(str::parse).transpose()?;
    let policy = args.file.as_deref().map(read_policy).transpose()?;
    let cluster = args.fleet.connect(connection)?;
    let nodes = args
        .fleet
        .nodes(cluster.as_ref(), selector.as_ref())
        .await?;
    let pools = Pools::of(&nodes, args.fleet.by.as_deref())?;
    let standing = Standing::read(policy, cluster.as_ref(), connection).await?;
    let document = Document {
        nodes: nodes.len(),
        by: &pools.by,
        paused: standing.is_paused(),
        pools: (pools.pools.iter().map(|pool| report(pool, &standing))).collect(),
    };
    args.output.print(&document, || match document.nodes {
        0 => terminal::note("no nodes found"),
        _ => table::print(&document, args.full),
    });
    Ok(Exit::Done)
}

fn report<'a>(pool: &'a Pool<'a>, standing: &Standing) -> PoolReport<'a> {
    let mut states: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in &pool.nodes {
        for state in standing.states(node) {
            states.entry(state).or_default().push(node.name.as_str());
        }
    }
    let shared = pool.shared.iter().filter_map(|&entry| {
        let holder = pool.nodes.iter().find(|node| entry.is_on(node))?;
        let owner = standing.owner(holder, entry);
        Some(Shared { entry, owner })
    });
    PoolReport {
        label: pool.label.map(|(key, _)| key),
        name: pool.label.map(|(_, value)| value),
        nodes: pool.nodes.iter().map(|node| node.name.as_str()).collect(),
        shared: shared.collect(),
        varying: &pool.varying,
        differing: &pool.deviations,
        states,
    }
}
