//! What windows that have yet to open would do, were the nodes and pods then as they are now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodestamp_shared::fleet::ledger::Ledger;
use nodestamp_shared::fleet::report::HoldReport;
use nodestamp_shared::fleet::{Event, Fleet};
use nodestamp_shared::model::node::Node;
use nodestamp_shared::model::plan::{Change, Plan};
use nodestamp_shared::nodes::node_plan::Scope;
use nodestamp_shared::policy::Policy;
use nodestamp_shared::workloads::Workloads;
use serde::Serialize;

use super::holds;
use super::survey::Survey;
use crate::console::terminal::count;
use crate::source::{self, Source};

/// A time at which one or more windows open.
#[derive(Serialize)]
pub struct Opening {
    at: Timestamp,
    rules: Vec<String>,
    changes: Vec<Tally>,
    /// `None` if the workloads that it takes to tell cannot be listed.
    pub holds: Option<Vec<HoldReport>>,
}

#[derive(Serialize)]
struct Tally {
    #[serde(flatten)]
    change: Change,
    nodes: usize,
}

/// `running` is as in [`holds::Prediction`].
pub async fn predict(
    policy: &Policy,
    survey: &Survey,
    source: Source<'_>,
    running: &mut Option<Workloads>,
) -> Result<Vec<Opening>> {
    let (now, rules) = (survey.now, policy.node_rules());
    let starts = rules.iter().filter_map(|rule| rule.window().from);
    let starts: BTreeSet<_> = starts.filter(|from| *from > now).collect();
    let mut openings = Vec::new();
    for at in starts {
        let policy = Arc::new(policy.clone().with_pause(false));
        let plan = |node: &Node, time| -> Plan {
            survey.daemon_sets.with_facts(node, time, |facts| {
                policy.plan_node(node, facts, Scope::All).plan
            })
        };
        // By then, all that is due earlier has been made.
        let before = at - SignedDuration::from_nanos(1);
        let mut fleet = Fleet::new(policy.clone(), Ledger::default(), &[], before);
        fleet.handle(Event::DaemonSets(survey.daemon_sets.clone()), before);
        let mut tallies = BTreeMap::new();
        for packed in &survey.nodes {
            let mut object = packed.unpack();
            json_patch::patch(&mut object, &plan(&packed.node()?, before).patch)?;
            let node = source::node(&object)?;
            for change in plan(&node, at).without_bookkeeping().changes {
                let key = (change.rule.clone(), change.to_string());
                tallies
                    .entry(key)
                    .or_insert(Tally { change, nodes: 0 })
                    .nodes += 1;
            }
            fleet.handle(Event::Node(node), before);
        }
        fleet.handle(Event::ListEnded, before);

        let holds = match holds::judge(&mut fleet, before, source, running).await {
            Some(_) => holds::judge(&mut fleet, at, source, running).await,
            None => None,
        };
        let opening = rules.iter().filter(|rule| rule.window().from == Some(at));
        openings.push(Opening {
            at,
            rules: opening.map(|rule| rule.name.clone()).collect(),
            changes: tallies.into_values().collect(),
            holds,
        });
    }
    Ok(openings)
}

impl Opening {
    pub fn would_be_held(&self) -> bool {
        self.holds.as_ref().is_some_and(|holds| !holds.is_empty())
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "at {} the window of rule {} opens",
            self.at,
            self.rules.join(", ")
        )];
        for Tally { change, nodes } in &self.changes {
            lines.push(format!("  {change} ({})", count(*nodes, "node")));
        }
        for hold in self.holds.iter().flatten() {
            let HoldReport {
                id,
                rule,
                reason,
                message,
                ..
            } = hold;
            lines.push(format!(
                "  held then: rule {rule}, {reason}: id {id}: {message}"
            ));
        }
        if self.would_be_held() {
            lines.push("  to go ahead then, put each id in rollout.approved".to_owned());
        }
        lines
    }
}
