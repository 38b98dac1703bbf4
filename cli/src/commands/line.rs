//! The command line: the list of commands, and parsing it.

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use nodestamp_shared::input::invalid::Invalid;

use crate::cluster::ConnectionArgs;
use crate::commands::{
    annotate, drain, exempt, fit, help, history, label, maintain, misuse, nodes, patch, pause,
    policy, secret, status, taint, undo, uses,
};
use crate::console::exit::Exit;
use crate::flags::{DryRun, Format, WriteArgs};
use crate::report;

const EXIT_CODES: &str = "\
Exit codes:
  0  done, changed or not
  1  a target failed, or the change was refused
  2  bad arguments or input; nothing was sent
  3  with --exit-code: something changed, or would
  4  the change was made, and the wait timed out";

/// Drain, reboot, taint and label Kubernetes nodes without taking a workload down, and look after Secrets
#[derive(Parser)]
#[command(name = "nodestamp", version, after_help = EXIT_CODES, max_term_width = 110)]
pub struct Line {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: ConnectionArgs,
}

#[derive(Subcommand)]
pub enum Command {
    Taint(taint::TaintArgs),
    Label(label::LabelArgs),
    Patch(patch::PatchArgs),
    Drain(drain::DrainCommand),
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    Status(status::StatusArgs),
    /// Put every rule in audit, so that nothing is changed or denied; gates still lift
    ///
    /// It writes the ConfigMap nodestamp-control, and returns once the server has seen that. It works
    /// while the stored policy is invalid or missing.
    Pause(pause::PauseArgs),
    /// End a pause, also one by the annotation nodestamp.io/paused
    Resume(WriteArgs),
    /// List the connection flags, which are kubectl's
    Options,
    /// Print a script that completes nodestamp's commands, flags and names
    #[command(after_help = "Examples:
  source <(nodestamp completion bash)
  nodestamp completion fish > ~/.config/fish/completions/nodestamp.fish")]
    Completion {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(hide = true)]
    Man,
    Exempt(exempt::ExemptArgs),
    Annotate(annotate::AnnotateArgs),
    Nodes(nodes::NodesArgs),
    Maintain(maintain::MaintainArgs),
    History(history::HistoryArgs),
    Undo(undo::UndoArgs),
    Fit(fit::FitArgs),
    #[command(subcommand)]
    Uses(uses::UsesCommand),
}

impl Command {
    /// How the command would have printed its report, so that a failure can be printed alike.
    pub fn report_format(&self) -> Option<(Format, DryRun)> {
        match self {
            Self::Taint(args) => Some(args.write.report_format()),
            Self::Label(args) => Some(args.write.report_format()),
            Self::Patch(args) => Some(args.write.report_format()),
            Self::Drain(args) => Some(args.write.report_format()),
            Self::Secret(command) => command.report_format(),
            Self::Policy(command) => command.report_format(),
            Self::Status(args) => Some((args.output.format.into(), DryRun::None)),
            Self::Pause(args) => Some(args.write.report_format()),
            Self::Resume(write) => Some(write.report_format()),
            Self::Exempt(args) => Some(args.write.report_format()),
            Self::Annotate(args) => Some(args.write.report_format()),
            Self::Fit(args) => Some((args.failure_format(), DryRun::None)),
            Self::Nodes(args) => Some((args.output.format.into(), DryRun::None)),
            Self::Maintain(args) => Some(args.report_format()),
            Self::History(args) => Some((args.output.format.into(), DryRun::None)),
            Self::Undo(args) => Some(args.write.report_format()),
            Self::Uses(command) => Some((command.output().format.into(), DryRun::None)),
            Self::Options | Self::Completion { .. } | Self::Man => None,
        }
    }
}

/// Parses the command line, or prints the help or the error and says how to exit.
pub fn read(args: impl IntoIterator<Item = OsString>) -> Result<Line, Exit> {
    let args: Vec<OsString> = args.into_iter().collect();
    Line::try_parse_from(&args).map_err(|error| explain(error, &args))
}

/// Laying out the help takes as long as parsing, so only a line that has failed is read with it.
fn explain(error: clap::Error, args: &[OsString]) -> Exit {
    let mut command = help::arrange(Line::command());
    let program = args.first().and_then(|arg| Path::new(arg).file_stem());
    if program.is_some_and(|name| name == "kubectl-nodestamp") {
        command = command.bin_name("kubectl nodestamp");
    }
    let error = (command.try_get_matches_from_mut(args).err()).unwrap_or(error);
    if !error.use_stderr() {
        let _ = error.print();
        return Exit::Done;
    }
    let kind = error.kind();
    misuse::print(error, &command, args);
    if let Some(format) = format_asked_for(args) {
        let problem = Invalid::new(kind.as_str().unwrap_or("bad arguments"));
        report::print_failure(format, DryRun::None, &problem);
    }
    Exit::Usage
}

/// The `-o` of a command line that does not parse, since a script expects its document all the same.
fn format_asked_for(args: &[OsString]) -> Option<Format> {
    let mut words = args.iter().filter_map(|arg| arg.to_str());
    let rest = words.find_map(|word| word.strip_prefix("--output").or(word.strip_prefix("-o")))?;
    let name = if rest.is_empty() {
        words.next()?
    } else {
        rest.trim_start_matches('=')
    };
    Format::from_str(name, false).ok()
}
