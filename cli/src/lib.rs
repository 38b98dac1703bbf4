//! The `nodestamp` command.
//!
//! Every command that writes is a [`pipeline::Planner`] run through the one [`pipeline::Pipeline`]:
//! select, read, plan, write, report.

pub mod args;
pub mod cluster;
pub mod evictions;
pub mod exit;
pub mod input;
mod install;
pub mod interrupt;
mod label;
pub mod manual;
mod patch;
mod pause;
pub mod pipeline;
mod policy;
pub mod report;
mod secret;
pub mod select;
mod status;
mod taint;
pub mod terminal;
mod wait;

use std::ffi::OsString;

use anyhow::Result;

use crate::args::{Cli, Command};
use crate::exit::Exit;
use crate::pause::Wanted;

/// Runs the command line `args`, whose first word is the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> Exit {
    let cli = match Cli::read(args) {
        Ok(cli) => cli,
        Err(exit) => return exit,
    };
    // The work is waiting for the server, so more threads would only slow the start.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(interrupt::guard(dispatch(&cli)));
        // A thread may still be waiting for an answer on stdin.
        runtime.shutdown_background();
        result
    });
    let exit = result.unwrap_or_else(|error| {
        let (problem, exit) = exit::explain(&error);
        terminal::error(&problem);
        if let Some((format, dry_run)) = cli.command.report_format() {
            report::print_failure(format, dry_run, &problem);
        }
        exit
    });
    match exit {
        Exit::Done | Exit::Changed if terminal::output_was_lost() => Exit::Failed,
        exit => exit,
    }
}

async fn dispatch(
    Cli {
        connection,
        command,
    }: &Cli,
) -> Result<Exit> {
    match command {
        Command::Taint(args) => taint::run(args, connection).await,
        Command::Label(args) => label::run(args, connection).await,
        Command::Patch(args) => patch::run(args, connection).await,
        Command::Secret(command) => command.run(connection).await,
        Command::Policy(command) => command.run(connection).await,
        Command::Status(args) => status::run(args, connection).await,
        Command::Pause(write) => pause::run(Wanted::Paused, write, connection).await,
        Command::Resume(write) => pause::run(Wanted::Running, write, connection).await,
        Command::Completion { shell } => Ok(manual::completion(*shell)),
        Command::Man => manual::man_page(),
    }
}
