//! `--expires`, on the commands that set keys.

use clap::Args;
use jiff::Timestamp;
use nodestamp_shared::input::invalid::Invalid;

use crate::cluster::install::Install;
use crate::console::terminal;
use crate::flags::parse_expiry;
use crate::pipeline::{Job, Pipeline};

#[derive(Args)]
pub struct ExpiresArg {
    /// Have the server remove what this sets on nodes, after a duration (4h) or at a time (2030-01-05T06:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
    pub expires: Option<Timestamp>,
}

impl ExpiresArg {
    /// Refuses an expiry for a command line that only removes or lists.
    pub fn require_key(&self, sets_a_key: bool) -> Result<(), Invalid> {
        if self.expires.is_some() && !sets_a_key {
            return Err(Invalid::new("--expires needs a key to set")
                .hint("what is removed does not come back"));
        }
        Ok(())
    }

    /// Says when the keys go, and warns if nothing is there to remove them.
    pub async fn announce(&self, pipeline: &Pipeline<'_>, jobs: &[Job<'_>]) {
        let has_work = jobs.iter().any(|job| job.pending().is_some());
        let Some(at) = self.expires.filter(|_| has_work) else {
            return;
        };
        terminal::note(format_args!("expires at {at}"));
        match Install::removes_expired(&pipeline.cluster).await {
            Ok(true) => {}
            Ok(false) => terminal::warn(
                "no server that knows of expiries is running, so only `nodestamp policy sync` would remove this",
            ),
            Err(error) => terminal::warn(format_args!(
                "cannot tell whether a server will remove this: {error:#}"
            )),
        }
    }
}
