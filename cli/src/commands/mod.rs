//! The commands, a file or a folder each.

mod annotate;
pub mod completion;
mod consent_args;
pub mod edit;
mod exempt;
mod expiry;
mod fleet_args;
mod key_args;
mod label;
pub mod line;
pub mod manual;
mod metadata;
mod misuse;
mod nodes;
mod patch;
mod pause;
mod policy;
mod secret;
mod status;
mod taint;
mod uses;

use anyhow::Result;

use self::line::{AnyCommand, Command, Line};
use self::pause::Switch;
use crate::console::exit::Exit;

pub async fn dispatch(line: &Line) -> Result<Exit> {
    let connection = &line.connection;
    match &line.command {
        AnyCommand::Released(command) => dispatch_released(command, line).await,
        AnyCommand::Annotate(args) => annotate::run(args, connection).await,
        AnyCommand::Exempt(args) => exempt::run(args, connection).await,
        AnyCommand::Nodes(args) => nodes::run(args, connection).await,
        AnyCommand::Uses(command) => command.run(connection).await,
    }
}

async fn dispatch_released(command: &Command, line: &Line) -> Result<Exit> {
    let connection = &line.connection;
    match command {
        Command::Taint(args) => taint::run(args, connection).await,
        Command::Label(args) => label::run(args, connection).await,
        Command::Patch(args) => patch::run(args, connection).await,
        Command::Secret(command) => command.run(connection).await,
        Command::Policy(command) => command.run(connection).await,
        Command::Status(args) => status::run(args, connection).await,
        Command::Pause(write) => match line.pause.expires {
            Some(end) => pause::run_until(end, write, connection).await,
            None => pause::run(Switch::Pause, write, connection).await,
        },
        Command::Resume(write) => pause::run(Switch::Resume, write, connection).await,
        Command::Completion { shell } => Ok(completion::print_script(*shell)),
        Command::Man => manual::man_page(),
    }
}
