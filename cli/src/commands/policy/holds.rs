//! What the server would hold: its own engine, run on a clock that never waits.

use std::sync::Arc;

use jiff::Timestamp;
use nodestamp_shared::fleet::{Action, Event, Fleet, report::HoldReport};
use nodestamp_shared::{input::invalid::Invalid, policy::Policy};

use super::plan::Survey;
use super::source::{self, Source};
use crate::cluster::rollout::History;
use crate::console::terminal;

/// `None` if the workloads that it takes to tell cannot be listed.
pub async fn foresee(
    policy: &Arc<Policy>,
    survey: &Survey,
    history: History,
    source: Source<'_>,
) -> Result<Option<Vec<HoldReport>>, Invalid> {
    let mut now = Timestamp::now();
    let mut fleet = Fleet::new(policy.clone(), history.ledger, &history.policies, now);
    fleet.handle(Event::Control(history.control), now);
    fleet.handle(Event::DaemonSets(survey.daemon_sets.clone()), now);
    for node in &survey.nodes {
        fleet.handle(Event::Node(source::node(node)?), now);
    }
    fleet.handle(Event::ListEnded, now);

    while !fleet.is_judged() {
        match fleet.next(now) {
            Some(Action::Survey(resources)) => match source.workloads(resources).await {
                Ok(workloads) => fleet.handle(Event::Surveyed(Ok(workloads)), now),
                Err(error) => {
                    terminal::warn(format_args!(
                        "cannot tell what the server would hold: {error}"
                    ));
                    return Ok(None);
                }
            },
            Some(_) => {}
            None => match fleet.wake() {
                Some(wake) => now = wake,
                None => break,
            },
        }
    }
    Ok(Some(fleet.holds().collect()))
}
