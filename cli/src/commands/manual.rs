//! What is generated from the command line's definition: the man page and the reference.

use std::fmt::Write;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use clap_mangen::Man;

use crate::commands::line::Line;
use crate::console::exit::Exit;
use crate::console::terminal;

/// One page, with a section for each command.
pub(crate) fn man_page() -> Result<Exit> {
    let root = built();
    let mut page = Vec::new();
    let man = Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut text = String::from_utf8(page)?;
    for command in leaves(&root) {
        writeln!(text, ".SH \"{}\"\n.nf", full_name(command).to_uppercase())?;
        let mut local = command.clone().term_width(78).mut_args(|arg| {
            if arg.is_global_set() {
                arg.hide(true)
            } else {
                arg
            }
        });
        for line in local.render_long_help().to_string().lines() {
            writeln!(text, "\\&{}", line.replace('\\', "\\e").replace('-', "\\-"))?;
        }
        writeln!(text, ".fi")?;
    }
    let mut page = text.into_bytes();
    man.render_extra_section(&mut page)?;
    terminal::raw(&page);
    Ok(Exit::Done)
}

/// The text of `docs/cli-reference.md`.
pub fn reference() -> String {
    let root = built();
    let mut page = String::from(
        "# CLI reference\n\n\
         Generated from the program's `--help`: `make generate` rewrites it.\n\
         [The CLI](cli.md) describes behaviour, output and exit codes.\n",
    );
    for command in leaves(&root) {
        let about = command.get_long_about().or(command.get_about());
        let usage = command
            .clone()
            .render_usage()
            .to_string()
            .replace("\n       ", "\n");
        page += &format!(
            "\n## {}\n\n{}\n\n```\n{}\n```\n",
            full_name(command),
            about.map(ToString::to_string).unwrap_or_default(),
            usage.trim_start_matches("Usage: ")
        );
        page += &table(command.get_arguments().filter(|arg| !arg.is_global_set()));
        if let Some(examples) = command.get_after_help() {
            let examples = examples.to_string().replace("\n  ", "\n");
            page += &format!(
                "\n```sh\n{}\n```\n",
                examples.trim_start_matches("Examples:\n")
            );
        }
    }
    page += "\n## Connection flags\n\nEvery command takes these.\n";
    page + &table(root.get_arguments().filter(|arg| arg.is_global_set()))
}

fn built() -> Command {
    let mut root = Line::command();
    root.build();
    root
}

fn full_name(command: &Command) -> &str {
    command.get_bin_name().unwrap_or(command.get_name())
}

/// The commands that can be run, in the order of the help.
fn leaves(command: &Command) -> Vec<&Command> {
    if !command.has_subcommands() {
        return vec![command];
    }
    let shown = |command: &&Command| !command.is_hide_set() && command.get_name() != "help";
    command
        .get_subcommands()
        .filter(shown)
        .flat_map(leaves)
        .collect()
}

fn table<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = args
        .filter(|arg| !arg.is_hide_set() && arg.get_id() != "help")
        .map(row)
        .collect();
    match rows.is_empty() {
        true => rows,
        false => format!("\n| Argument | Meaning |\n|---|---|\n{rows}"),
    }
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().filter(|_| arg.get_long().is_some());
    let short = short.map(|short| format!("-{short}, ")).unwrap_or_default();
    let mut meaning = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let values = arg.get_possible_values();
        let values: Vec<_> = values.iter().map(|value| value.get_name()).collect();
        if !values.is_empty() {
            meaning += &format!(". One of `{}`", values.join("`, `"));
        }
        if let Some(default) = arg.get_default_values().first() {
            meaning += &format!(". Default: `{}`", default.display());
        }
    }
    let name = format!("{short}{arg}");
    format!(
        "| `{}` | {} |\n",
        name.replace('|', "\\|"),
        meaning.replace('|', "\\|")
    )
}
