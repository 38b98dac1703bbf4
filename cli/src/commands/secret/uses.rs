//! `nodestamp secret uses`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::Args;
use nodestamp_shared::secrets::uses::SecretUse;
use nodestamp_shared::workloads::Owner;
use serde::Serialize;

use crate::cluster::{Cluster, ConnectionArgs, Kind, Target};
use crate::console::{exit::Exit, terminal};
use crate::flags::parse_name;
use crate::pipeline::secret_users::SecretUsers;
use crate::report::OutputArg;

/// List the workloads, service accounts and Ingresses that refer to a Secret, and to which keys
///
/// The Secret itself is not read, and need not exist.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp secret uses db-password -n shop")]
pub struct UsesArgs {
    /// The Secret
    #[arg(value_parser = parse_name)]
    name: String,
    #[command(flatten)]
    pub output: OutputArg,
}

#[derive(Serialize)]
struct Use<'a> {
    #[serde(flatten)]
    user: &'a Owner,
    pods: usize,
    references: &'a BTreeSet<SecretUse>,
}

#[derive(Serialize)]
struct Document<'a> {
    uses: Vec<Use<'a>>,
    /// False if something could not be searched.
    complete: bool,
}

pub async fn run(args: &UsesArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let cluster = Cluster::connect(connection)?;
    let (name, namespace) = (&args.name, cluster.namespace());
    let users = SecretUsers::find(&cluster, namespace, &[name]).await;
    if let Some((_, error)) = users.gaps.iter().find(|(_, error)| cluster.is_down(error)) {
        bail!(error.clone());
    }
    users.gap().iter().for_each(terminal::warn);
    let uses = users.of(name).map(|(owner, user)| Use {
        user: owner,
        pods: user.pods,
        references: &user.uses,
    });
    let document = Document {
        uses: uses.collect(),
        complete: users.gaps.is_empty(),
    };
    // A mistyped name has no users either. Whoever may not read Secrets still gets their answer.
    let target = Target::new(Kind::of("Secret"), namespace, name);
    if document.uses.is_empty() && matches!(cluster.get(&target).await, Ok(None)) {
        terminal::warn(format_args!("the namespace {namespace} has no {target}"));
    }
    args.output.print(&document, || {
        document.uses.iter().for_each(print);
        if document.uses.is_empty() && document.complete {
            terminal::note(format_args!(
                "nothing in the namespace {namespace} uses secret/{name}"
            ));
        }
    });
    Ok(match document.complete {
        true => Exit::Done,
        false => Exit::Failed,
    })
}

fn print(used: &Use) {
    match used.pods {
        0 => terminal::line(terminal::BOLD, used.user),
        pods => {
            let pods = terminal::count(pods, "pod");
            terminal::line(terminal::BOLD, format_args!("{} ({pods})", used.user));
        }
    }
    for reference in used.references {
        terminal::line(terminal::PLAIN, format_args!("  {reference}"));
    }
}
