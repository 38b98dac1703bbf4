//! What to say of a command line that does not parse: a way out, and never a Secret's value.

use std::ffi::OsString;

use clap::Command;
use clap::error::{ContextKind, ContextValue, Error, ErrorKind};
use nodestamp_shared::input::invalid::{Invalid, nearest};
use nodestamp_shared::input::printable::printable;

use crate::console::terminal;

/// kubectl's verbs and others, and what each is called here.
const SYNONYMS: &[(&str, &str)] = &[
    ("create", "apply"),
    ("set", "apply"),
    ("update", "apply"),
    ("describe", "list"),
    ("ls", "list"),
    ("remove", "delete"),
    ("rm", "delete"),
    ("diff", "plan"),
    ("lint", "check"),
    ("validate", "check"),
];
/// The word that `kubectl create secret` takes ahead of the name.
const SECRET_TYPES: &[&str] = &["generic", "tls", "docker-registry"];

pub fn print(mut error: Error, root: &Command, args: &[OsString]) {
    let words: Vec<&str> = args.iter().skip(1).filter_map(|arg| arg.to_str()).collect();
    if let Some(problem) = explain(&error, root, &words) {
        return terminal::error(&problem);
    }
    error.remove(ContextKind::Suggested);
    for kind in [
        ContextKind::InvalidArg,
        ContextKind::InvalidValue,
        ContextKind::InvalidSubcommand,
    ] {
        if let Some(given) = context(&error, kind) {
            let shown = printable(given).into_owned();
            error.insert(kind, ContextValue::String(shown));
        }
    }
    let _ = error.print();
}

/// `None` where clap's own message is both helpful and safe.
fn explain(error: &Error, root: &Command, words: &[&str]) -> Option<Invalid> {
    let may_hold_values = words
        .iter()
        .any(|word| matches!(*word, "secret" | "patch") || word.contains("-----BEGIN"));
    match error.kind() {
        ErrorKind::InvalidSubcommand => {
            let given = context(error, ContextKind::InvalidSubcommand)?;
            let meant = command_meant(root, given, words)?;
            let problem = Invalid::new(format!("unrecognized subcommand '{given}'"));
            Some(problem.hint(format!("use `nodestamp {meant}`")))
        }
        ErrorKind::UnknownArgument if may_hold_values => Some(unknown_argument(error, root, words)),
        ErrorKind::TooManyValues if may_hold_values => {
            let flag = context(error, ContextKind::InvalidArg)?;
            Some(
                Invalid::new(format!("{flag} takes no value"))
                    .hint("leave out the '=' and what follows it"),
            )
        }
        _ => None,
    }
}

/// The nested command that has this verb: of the group that the line names, if it names one.
fn command_meant(root: &Command, given: &str, words: &[&str]) -> Option<String> {
    let synonym = SYNONYMS.iter().find(|(theirs, _)| *theirs == given);
    let verb = synonym.map_or(given, |(_, ours)| ours);
    let is_named = |group: &Command| {
        let mut singulars = words.iter().map(|word| word.trim_end_matches('s'));
        singulars.any(|word| word == group.get_name())
    };
    let groups = || {
        root.get_subcommands()
            .filter(|group| group.has_subcommands())
    };
    let any_named = groups().any(is_named);
    let group = groups()
        .find(|group| (is_named(group) || !any_named) && group.find_subcommand(verb).is_some())?;
    // kubectl's `get` lists, and ours prints a value.
    let verb = if verb == "get" { "list" } else { verb };
    Some(format!("{} {verb}", group.get_name()))
}

/// A value with a space in it, left unquoted, arrives as a stray argument. So the argument is shown
/// only if it is nearly a flag.
fn unknown_argument(error: &Error, root: &Command, words: &[&str]) -> Invalid {
    let given = context(error, ContextKind::InvalidArg).unwrap_or_default();
    let hidden = Invalid::new("unexpected argument (not shown: it may be part of a value)");
    if let Some(name) = given.strip_prefix("--") {
        let flags = long_flags(root, words);
        let is_source = |flag: &&str| flag.strip_prefix("from-") == Some(name);
        let is_longer = |flag: &&str| flag.ends_with(&format!("-{name}"));
        let meant = (flags.iter().copied().find(is_source))
            .or_else(|| nearest(name, &flags))
            .or_else(|| flags.iter().copied().find(is_longer));
        if let Some(flag) = meant {
            return Invalid::new(format!("unexpected argument '{given}'"))
                .hint(format!("did you mean --{flag}?"));
        }
    }
    let mut typed = words.windows(2).filter(|pair| pair[0] == "apply");
    let hint = if let Some(flag) = context(error, ContextKind::SuggestedArg) {
        format!("the nearest flag is {flag}")
    } else if given.starts_with("-----BEGIN") {
        "give the path of a PEM file, not its content".into()
    } else if let Some(pair) = typed.find(|pair| SECRET_TYPES.contains(&pair[1])) {
        format!(
            "the name comes first: `secret apply NAME --type {}`",
            pair[1]
        )
    } else if given.starts_with('-') {
        "there is no such flag, and --help lists them; write a value that starts with '-' as --flag=VALUE".into()
    } else {
        "quote a value that has spaces in it; --help lists the flags".into()
    };
    hidden.hint(hint)
}

/// The long flags of the command that `words` name, and of those above it.
fn long_flags<'c>(root: &'c Command, words: &[&str]) -> Vec<&'c str> {
    let mut commands = vec![root];
    for word in words {
        let inner = commands
            .last()
            .and_then(|outer| outer.find_subcommand(word));
        commands.extend(inner);
    }
    let flags = commands.into_iter().rev().flat_map(Command::get_arguments);
    flags.filter_map(clap::Arg::get_long).collect()
}

fn context(error: &Error, kind: ContextKind) -> Option<&str> {
    match error.get(kind)? {
        ContextValue::String(text) => Some(text),
        _ => None,
    }
}
