//! The flags and value parsers that several commands share.

use clap::{Args, ValueEnum};
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::input::{duration, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
    Name,
    Patch,
}

impl Format {
    pub fn prints_objects(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DryRun {
    None,
    Server,
    Client,
}

/// The flags of every command that writes.
#[derive(Args)]
pub struct WriteArgs {
    /// Store nothing: the server checks the write, or with =client none is sent
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "server")]
    pub dry_run: DryRun,
    /// Exit 3 if something changed, or would
    #[arg(long)]
    pub exit_code: bool,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// How many objects to work on at once
    #[arg(long, value_name = "N", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub concurrency: u16,
}

impl WriteArgs {
    pub fn is_dry_run(&self) -> bool {
        self.dry_run != DryRun::None
    }

    pub fn report_format(&self) -> (Format, DryRun) {
        (self.output, self.dry_run)
    }
}

/// For clap's `value_parser`, which shows only an error's `Display`.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    duration::parse(text).map_err(|error| error.one_line())
}

/// When something is to end: a duration from now, or a time. It is rounded up to a second.
pub fn parse_expiry(text: &str) -> Result<Timestamp, String> {
    let now = Timestamp::now();
    let at = match duration::parse(text) {
        Ok(duration) => now + duration,
        Err(_) => text.parse().map_err(
            |_| "give a duration such as 4h or 48h, or a time with its zone such as 2030-01-05T02:00:00Z",
        )?,
    };
    if at <= now {
        return Err("that is not in the future".to_owned());
    }
    let upward = TimestampRound::new()
        .smallest(Unit::Second)
        .mode(RoundMode::Ceil);
    Ok(at.round(upward).unwrap_or(at))
}

pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    time::parse(text).map_err(|error| error.one_line())
}

/// Checks that `text` can be one segment of a URL's path, as every name must.
pub fn parse_name(text: &str) -> Result<String, Invalid> {
    if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
        return Err(Invalid::new(format!("invalid name {text:?}"))
            .hint("a name is not empty, and has no '/' or '%'"));
    }
    Ok(text.to_owned())
}
