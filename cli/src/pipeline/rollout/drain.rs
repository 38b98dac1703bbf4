//! `--drain`: a direct edit of nodes, made once the pods that it displaces have moved.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use jiff::Timestamp;
use nodestamp_shared::fleet::{Action, Drains, MoveOutcome, turn::Turns};
use nodestamp_shared::input::invalid::Invalid;
use nodestamp_shared::model::plan::Change;

use super::drainer::{Drainer, Terms};
use super::progress::DrainProgress;
use super::requests::{Removal, Requests};
use super::turn::SharedTurn;
use crate::console::terminal::Progress;
use crate::flags::parse_duration;
use crate::pipeline::preview::Consent;
use crate::pipeline::{Job, Pipeline};
use crate::report::{Item, Report};

/// How far a drain goes.
#[derive(Args)]
pub struct DrainLimits {
    /// Let a drain evict pods that nothing re-creates, those marked do-not-disrupt, and running Jobs
    #[arg(long)]
    pub force: bool,
    /// Exit 4 if it is not done by then [default: once every drain that is left has stalled]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[command(mut_arg("force", |arg| arg.requires("drain")), mut_arg("timeout", |arg| arg.requires("drain")))]
pub struct DrainArgs {
    /// First move the pods that the change displaces: within their budgets, and keeping each workload available
    #[arg(long, conflicts_with_all = ["list", "expires"])]
    pub drain: bool,
    #[command(flatten)]
    pub limits: DrainLimits,
}

impl Pipeline<'_> {
    /// As [`Self::write_with`], but by a drain.
    pub(crate) async fn drain(
        &self,
        consent: Consent,
        limits: &DrainLimits,
        mut jobs: Vec<Job<'_>>,
        report: &mut Report,
    ) -> Result<()> {
        if let Some(job) = jobs.iter().find(|job| !job.target.kind.is_node()) {
            bail!(
                Invalid::new(format!("{} cannot be drained", job.title()))
                    .hint("--drain is for nodes")
            );
        }
        if jobs.iter().all(|job| job.pending().is_none()) {
            self.write_with(&consent, jobs, report).await;
            return Ok(());
        }
        let terms = Terms {
            force: limits.force,
            timeout: limits.timeout,
            ..Terms::default()
        };
        let mut drainer = Drainer::new(self, consent, terms).await?;
        match drainer.preview_changes(&mut jobs, report).await {
            Err(refusal) => Self::refuse(jobs, refusal, report),
            Ok(()) if self.args.is_dry_run() => self.write(jobs, report).await,
            Ok(()) => drainer.report(drainer.drain(jobs).await, report),
        }
        Ok(())
    }

    /// Hands back the surges that a killed drain has left on the nodes that this command has opened.
    /// Whatever fails here, the next drain makes up for.
    pub(crate) async fn hand_back_surges(&self, items: &[Item]) {
        let opened = items
            .iter()
            .filter(|item| item.changes.iter().any(Change::opens));
        let opened = BTreeSet::from_iter(opened.map(|item| item.target.name.as_str()));
        if opened.is_empty() || self.args.is_dry_run() {
            return;
        }
        let (name, requests) = (
            SharedTurn::name(),
            Requests::new(self, Removal::default(), None),
        );
        let (mut drains, turns) = (Drains::new(&name), Turns::new(&name, None));
        let progress = DrainProgress::new(Progress::writing(0));
        let now = Timestamp::now();
        while let Some(action) = drains.next(&turns, now) {
            match action {
                Action::List(query) => {
                    let answer = requests.list(&query.listings).await;
                    drains.listed(answer, &[], |node| !opened.contains(node), now);
                }
                Action::Move(request) => {
                    let outcome = requests.move_pod(&request).await;
                    let outcome = outcome.unwrap_or(MoveOutcome::Gone);
                    progress.moved(&request, &outcome);
                    drains.answered(&request, &outcome, now);
                }
                _ => unreachable!("a drain only lists, and moves pods"),
            }
        }
    }
}
