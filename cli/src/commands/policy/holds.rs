//! What the server would hold: its own engine, run on a clock that never waits.

use std::sync::Arc;

use jiff::Timestamp;
use nodestamp_shared::fleet::{Action, Event, Fleet, report::HoldReport};
use nodestamp_shared::workloads::{Resource, Workloads};
use nodestamp_shared::{input::invalid::Invalid, policy::Policy};

use super::source::Source;
use super::survey::Survey;
use crate::cluster::Filter;
use crate::cluster::rollout::History;
use crate::console::terminal;

pub struct Foresight {
    /// `None` if the workloads that it takes to tell cannot be listed.
    pub holds: Option<Vec<HoldReport>>,
    /// All of [`Resource::RUNNING`], if it had to list them, so that a preview need not.
    pub running: Option<Workloads>,
}

pub async fn foresee(
    policy: &Arc<Policy>,
    survey: &Survey,
    history: History,
    source: Source<'_>,
) -> Result<Foresight, Invalid> {
    let mut now = Timestamp::now();
    let mut fleet = Fleet::new(policy.clone(), history.ledger, &history.policies, now);
    fleet.handle(Event::Control(history.control), now);
    fleet.handle(Event::DaemonSets(survey.daemon_sets.clone()), now);
    for node in &survey.nodes {
        fleet.handle(Event::Node(node.node()?), now);
    }
    fleet.handle(Event::ListEnded, now);

    let mut running = None;
    while !fleet.is_judged() {
        match fleet.next(now) {
            Some(Action::Survey(resources)) => {
                match source.workloads(resources, Filter::default()).await {
                    Ok(workloads) => {
                        if resources == Resource::RUNNING {
                            running = Some(workloads.clone());
                        }
                        fleet.handle(Event::Surveyed(Ok(workloads)), now);
                    }
                    Err(error) => {
                        terminal::warn(format_args!(
                            "cannot tell what the server would hold: {error}"
                        ));
                        return Ok(Foresight {
                            holds: None,
                            running,
                        });
                    }
                }
            }
            Some(_) => {}
            None => match fleet.wake() {
                Some(wake) => now = wake,
                None => break,
            },
        }
    }
    let holds = Some(fleet.holds().collect());
    Ok(Foresight { holds, running })
}
