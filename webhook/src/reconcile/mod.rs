//! The reconciler: brings the nodes that already exist into line.
//!
//! One loop owns all the state. The hold and the pace of evictions are decisions about the whole
//! fleet, which a controller that sees one node at a time cannot make.

mod backoff;
mod daemon_sets;
mod events;
mod fleet;
mod pace;
mod report;
#[cfg(test)]
mod tables;
mod write;

use std::{pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use kube::{
    Api, Client,
    runtime::watcher::{self, Event},
};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use self::{daemon_sets::Watches, events::Events, fleet::Fleet, write::Outcome};
use crate::{
    cluster::{self, Thin, lease::Term},
    state::Shared,
    telemetry::metrics::Author,
};

type WatchedNode = Thin<k8s_openapi::api::core::v1::Node, nodestamp_shared::model::node::Node>;

/// How many nodes are written at once.
const CONCURRENCY: usize = 8;
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// Runs until it is dropped, which is how the end of a term stops its writes.
pub async fn run(client: &Client, shared: &Shared, identity: &str, term: &Term) {
    let mut in_force = shared.in_force.clone();
    let Some(policy) = in_force.borrow_and_update().policy.clone() else {
        return;
    };
    let api = Api::<WatchedNode>::all(client.clone());
    let mut nodes = cluster::watch(api.clone(), watcher::Config::default());
    let mut daemon_sets = Watches::new(client.clone());
    daemon_sets.follow(&policy);
    let mut fleet = Fleet::new(policy, &shared.metrics, Instant::now());
    let mut events = Events::new(client.clone(), identity);
    let mut writes = FuturesUnordered::new();
    let (status, statuses) = watch::channel(None);
    let mut publishing = pin!(report::publish(
        Api::namespaced(client.clone(), &shared.namespace),
        statuses
    ));
    let mut reports = interval(REPORT_INTERVAL);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut reporter = report::Reporter::new(shared, identity, status);

    while term.holds() {
        while writes.len() < CONCURRENCY
            && let Some(job) = fleet.next_job(Instant::now())
        {
            writes.push(write::send(&api, job, term));
        }
        let wake = fleet.next_wake().filter(|_| writes.len() < CONCURRENCY);
        let busy = writes.len() == CONCURRENCY;
        tokio::select! {
            // A new policy or a pause comes before any further write.
            biased;
            Ok(()) = in_force.changed() => {
                if let Some(policy) = in_force.borrow_and_update().policy.clone() {
                    daemon_sets.follow(&policy);
                    fleet.set_policy(policy);
                }
            }
            _ = reports.tick() => reporter.report(&mut fleet),
            () = &mut publishing => return,
            (name, news) = daemon_sets.next() => fleet.daemon_set_changed(&name, news),
            Some((job, outcome)) = writes.next() => {
                shared.metrics.wrote(outcome.kind());
                if let Outcome::Stored(node) = &outcome {
                    // Another webhook can have undone part of the patch.
                    let mut made = job.plan.changes.clone();
                    made.retain(|change| node.shows(change));
                    shared.metrics.changed(fleet.policy(), &made, Author::Reconciler);
                    events.changed(node, &made);
                }
                fleet.finished(&job, outcome, Instant::now());
            }
            Some(event) = nodes.next() => {
                // Take in all that has arrived, so that the hold counts it before the next write.
                let arrived = std::iter::from_fn(|| nodes.next().now_or_never().flatten()).take(500);
                std::iter::once(event).chain(arrived).for_each(|event| observe(&mut fleet, event));
            }
            () = events.deliver(busy) => {}
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
        }
    }
}

fn observe(fleet: &mut Fleet, event: Event<WatchedNode>) {
    match event {
        Event::Init => fleet.begin_list(),
        Event::InitApply(node) | Event::Apply(node) => fleet.observe(node.value, Instant::now()),
        Event::InitDone => fleet.end_list(),
        Event::Delete(node) => fleet.forget(&node.value.name, &node.value.uid),
    }
}
