//! `nodestamp policy simulate`: one request through `/mutate` and `/validate`, with no cluster.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use jiff::Timestamp;
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::untyped::is_core;
use nodestamp_shared::secrets::redact;

use crate::cluster::ConnectionArgs;
use crate::console::exit::Exit;
use crate::console::terminal;
use crate::flags::{Format, parse_time};
use crate::forecast::admission::{self, Outcome, Request, SAME_OBJECT};
use crate::report::{print_json, print_json_line, print_yaml};
use crate::source::read_policy;

/// Show what admission would make of one write of a node or a Secret; needs no cluster
///
/// --object alone is a creation, with --old an update, and --old alone a deletion. --as and
/// --as-group say who writes; system:node:NAME is a kubelet. It exits 1 if the write is denied.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp policy simulate -f policy.yaml --object node.yaml --as system:node:gpu-1
  nodestamp policy simulate -f policy.yaml --old node.yaml --object edited.yaml --as dana
  nodestamp policy simulate -f policy.yaml --old secret.yaml --as dana --as-group app-team")]
pub struct SimulateArgs {
    /// The policy
    #[arg(short, long = "filename", value_name = "FILE")]
    file: PathBuf,
    /// The node or Secret as it is sent
    #[arg(long, value_name = "FILE", required_unless_present = "old")]
    object: Option<PathBuf>,
    /// The same object as it is stored
    #[arg(long, value_name = "FILE")]
    old: Option<PathBuf>,
    /// Write through this subresource
    #[arg(long, value_name = "NAME", value_parser = ["status"], requires_all = ["old", "object"])]
    subresource: Option<String>,
    /// The time of the write, for rules with `active`; by default now
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

pub fn run(args: &SimulateArgs, connection: &ConnectionArgs) -> Result<Exit> {
    let policy = read_policy(&args.file)?;
    let namespace = connection.namespace.as_deref().unwrap_or("default");
    let read = |path: &Option<PathBuf>| {
        (path
            .as_deref()
            .map(|path| admission::read_one(path, namespace)))
        .transpose()
    };
    let request = Request {
        old: read(&args.old)?,
        new: read(&args.object)?,
        user: connection.as_user.as_deref(),
        groups: &connection.as_group,
        subresource: args.subresource.as_deref(),
    };
    if let Some((old, new)) = request.mismatched_titles() {
        bail!(Invalid::new(format!("--old is {old}, and --object is {new}")).hint(SAME_OBJECT));
    }
    let subject = request.subject();
    let (title, is_secret) = (admission::title(subject), is_core(subject, "Secret"));
    if is_secret && args.subresource.is_some() {
        bail!(Invalid::new("a Secret has no subresource").hint("leave out --subresource"));
    }
    let mut outcome = request.admit(&policy, args.at.unwrap_or_else(Timestamp::now))?;
    if is_secret {
        redact::redact_patch(&mut outcome.patch);
        outcome.object.iter_mut().for_each(redact::redact_object);
    }
    print(&outcome, &title, args.output);
    Ok(if outcome.allowed {
        Exit::Done
    } else {
        Exit::Failed
    })
}

fn print(outcome: &Outcome, title: &str, format: Format) {
    match format {
        Format::Json => return print_json(outcome),
        Format::Yaml => return print_yaml(outcome),
        _ => outcome.warnings.iter().for_each(terminal::warn),
    }
    let denials = outcome.denials.iter();
    match format {
        Format::Text => {
            let verdict = match (outcome.allowed, outcome.patch.is_empty()) {
                (false, _) => "denied",
                (true, true) => "allowed",
                (true, false) => "allowed, with changes",
            };
            let operation = outcome.operation.to_lowercase();
            terminal::line(
                terminal::BOLD,
                format_args!("{operation} {title}: {verdict}"),
            );
            for change in outcome.changes.iter().filter(|_| outcome.allowed) {
                let rule = change.rule.as_ref().map(|rule| format!(" (rule {rule})"));
                terminal::diff_line(format_args!("  {change}{}", rule.unwrap_or_default()));
            }
            denials.for_each(|denial| terminal::diff_line(format_args!("  ! {denial}")));
        }
        _ if !outcome.allowed => denials.for_each(|why| terminal::error(&Invalid::new(why))),
        Format::Patch => print_json_line(&outcome.patch),
        _ => terminal::line(terminal::PLAIN, title.split(' ').next().unwrap_or(title)),
    }
}
