//! Which arguments take which names, and looking those up.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::{Arg, CommandFactory, FromArgMatches};

use crate::cluster::install::Install;
use crate::cluster::{Cluster, ConnectionArgs, Filter, Kind};
use crate::commands::line::Line;

/// Someone waits at a prompt.
const PATIENCE: Duration = Duration::from_secs(3);
/// Twice the nodes of the largest cluster.
const MAX_NAMES: usize = 10_000;

#[derive(Clone, Copy)]
pub enum Names {
    Contexts,
    Rules,
    /// The objects of this built-in kind.
    Of(&'static str),
    /// `TYPE NAME...` or `TYPE/NAME...`.
    Objects,
}

impl Names {
    pub fn of_flag(flag: &Arg) -> Option<Self> {
        match flag.get_long()? {
            "context" => Some(Self::Contexts),
            "rule" => Some(Self::Rules),
            "namespace" => Some(Self::Of("Namespace")),
            _ => Self::by_placeholder(flag),
        }
    }

    pub fn of_first_positional(parent: &str, command: &str, arg: &Arg) -> Option<Self> {
        match (parent, command) {
            ("secret", _) => Some(Self::Of("Secret")),
            (_, "taint") => Some(Self::Of("Node")),
            _ => Self::by_placeholder(arg),
        }
    }

    /// So an argument of a new command is completed by what its help calls it.
    fn by_placeholder(arg: &Arg) -> Option<Self> {
        let placeholder = match arg.get_value_names() {
            Some([placeholder, ..]) => placeholder.to_string(),
            _ => arg.get_id().as_str().to_uppercase(),
        };
        match placeholder.split('|').next()? {
            "NODE" | "NODES" => Some(Self::Of("Node")),
            "NAMESPACE" | "NS" => Some(Self::Of("Namespace")),
            "OBJECT" => Some(Self::Objects),
            _ => None,
        }
    }
}

/// What the words before the cursor say.
pub struct Typed {
    connection: ConnectionArgs,
    /// The values of the command's first positional argument.
    targets: Vec<String>,
}

impl Typed {
    pub fn read(line: &[OsString]) -> Option<Self> {
        let mut command = Line::command().ignore_errors(true);
        let root = command.try_get_matches_from_mut(line).ok()?;
        let (mut command, mut matches) = (&command, &root);
        while let Some((name, inner)) = matches.subcommand() {
            (command, matches) = (command.find_subcommand(name)?, inner);
        }
        let first = command.get_positionals().next();
        let targets = first.and_then(|arg| matches.get_raw(arg.get_id().as_str()));
        let text = |word: &std::ffi::OsStr| word.to_string_lossy().into_owned();
        Some(Self {
            connection: ConnectionArgs::from_arg_matches(&root).ok()?,
            targets: targets.into_iter().flatten().map(text).collect(),
        })
    }

    /// The names that begin with `start`, sorted, but for targets that are on the line already.
    pub fn complete(&self, names: Names, start: &str) -> Vec<String> {
        let Ok(runtime) = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
        else {
            return Vec::new();
        };
        let look_up = async { tokio::time::timeout(PATIENCE, self.look_up(names, start)).await? };
        let mut found = runtime.block_on(look_up).unwrap_or_default();
        // A thread may still be waiting for the server's address.
        runtime.shutdown_background();
        found.retain(|name| name.starts_with(start) && !self.targets.contains(name));
        found.sort();
        found.dedup();
        found
    }

    async fn look_up(&self, names: Names, start: &str) -> Result<Vec<String>> {
        let connect = || Cluster::connect(&self.connection);
        Ok(match names {
            Names::Contexts => self.connection.context_names()?,
            Names::Of(kind) => object_names(&connect()?, &Kind::of(kind)).await?,
            Names::Rules => {
                let cluster = connect()?;
                let policy = Install::find(&cluster, &self.connection)
                    .await?
                    .policy()
                    .await?;
                let of_nodes = policy.node_rules().iter().map(|rule| rule.name.as_str());
                of_nodes
                    .chain(policy.secret_rule_names())
                    .map(str::to_owned)
                    .collect()
            }
            Names::Objects => {
                let (kind, prefix) = match (self.targets.first(), start.split_once('/')) {
                    (Some(kind), _) if !kind.contains('/') => (kind.as_str(), String::new()),
                    (_, Some((kind, _))) => (kind, format!("{kind}/")),
                    _ => return Ok(Vec::new()),
                };
                let cluster = connect()?;
                let names = object_names(&cluster, &cluster.resolve(kind).await?).await?;
                names.iter().map(|name| format!("{prefix}{name}")).collect()
            }
        })
    }
}

/// In the connection's namespace. It reads only metadata, so no Secret's data.
async fn object_names(cluster: &Cluster, kind: &Kind) -> Result<Vec<String>> {
    let filter = Filter {
        namespace: Some(cluster.namespace()),
        ..Filter::default()
    };
    Ok(cluster.some_names(kind, filter, MAX_NAMES).await?)
}
