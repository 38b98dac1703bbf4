//! The reconciler: drives the fleet engine with watches, and carries out what it asks for.

mod daemon_sets;
mod events;
mod moves;
mod nodes;
mod report;
mod store;
mod survey;
mod turn;
mod write;

use std::{pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use nodestamp_shared::fleet::{Action, Event, Fleet, status};
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep},
};

use self::{
    daemon_sets::Watches, events::Events, nodes::NodeWatch, report::Reporter, store::Store,
};
use crate::{
    cluster::{self, Clients, Thin, config_map, lease::Term},
    source::{self, LastGood},
    state::Shared,
};

type WatchedNode = Thin<k8s_openapi::api::core::v1::Node, nodestamp_shared::model::node::Node>;

/// How many requests are under way at once.
const CONCURRENCY: usize = 8;
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// Runs until it is dropped, which is how the end of a term stops its writes.
pub async fn run(clients: &Clients, shared: &Shared, identity: &str, install: &str, term: &Term) {
    let client = &clients.usual;
    let config_maps = Api::namespaced(client.clone(), &shared.namespace);
    let read_status = async || config_map::read_optional(&config_maps, status::CONFIG_MAP).await;
    let ledger = source::ledger_in(
        cluster::insist("read the holds", read_status)
            .await
            .as_ref(),
    );
    let LastGood { policy, previous } = LastGood::read(&config_maps, install).await;
    let earlier: Vec<_> = policy.into_iter().chain(previous).collect();

    let mut in_force = shared.in_force.clone();
    let Some(policy) = in_force.borrow().policy.clone() else {
        return;
    };
    in_force.mark_changed();
    let mut fleet = Fleet::new(policy, ledger, &earlier, Timestamp::now());
    drop(earlier);

    let mut nodes = NodeWatch::new(client.clone(), fleet.reads_for(fleet.policy()));
    let mut daemon_sets = Watches::new(client.clone());
    let mut requests = FuturesUnordered::new();

    let (publication, publications) = watch::channel(None);
    let (stored, mut published) = watch::channel(Ok(0));
    let store = Store::new(&config_maps, install, &fleet);
    let mut storing = pin!(store.run(term, in_force.clone(), publications, stored));
    let mut reporter = Reporter::new(
        shared,
        identity,
        publication,
        Events::new(client.clone(), identity),
    );
    let mut reports = interval(REPORT_INTERVAL);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);

    while term.holds() {
        while requests.len() < CONCURRENCY
            && let Some(action) = fleet.next(Timestamp::now())
        {
            match action {
                Action::Publish => reporter.refresh(&mut fleet),
                Action::Tell(notice) => reporter.tell(&fleet, notice),
                Action::Patch(write) => {
                    let request = write::Request::of(&fleet, write);
                    requests.push(request.send(client, term).left_future());
                }
                request => {
                    requests.push(send(request, clients, &config_maps, term).right_future());
                }
            }
        }
        let busy = requests.len() == CONCURRENCY;
        let rest = fleet.wake().filter(|_| !busy).map(until);
        tokio::select! {
            // A new policy or a pause comes before any further write.
            biased;
            Ok(()) = in_force.changed() => {
                let latest = in_force.borrow_and_update().clone();
                if let Some(policy) = latest.policy {
                    daemon_sets.follow(&policy);
                    if nodes.follow(fleet.reads_for(&policy)) {
                        fleet.handle(Event::ListBegan, Timestamp::now());
                    }
                    fleet.handle(Event::Policy(policy), Timestamp::now());
                }
                fleet.handle(Event::Control(latest.control), Timestamp::now());
            }
            _ = reports.tick() => reporter.refresh(&mut fleet),
            () = &mut storing => return,
            Ok(()) = published.changed() => {
                let answer = published.borrow_and_update().clone();
                fleet.handle(Event::Published(answer), Timestamp::now());
            }
            (name, news) = daemon_sets.next() => fleet.handle(Event::DaemonSet(name, news), Timestamp::now()),
            Some(answer) = requests.next() => {
                match &answer {
                    Event::Patched(write, outcome) => reporter.wrote(&fleet, write, outcome),
                    Event::Moved(request, outcome) => reporter.moved(&fleet, request, outcome),
                    _ => {}
                }
                fleet.handle(nodes.trimmed(answer), Timestamp::now());
            }
            Some(first) = nodes.next() => {
                // Take in all that has arrived, so that the judgement sees it before the next write.
                let arrived = std::iter::from_fn(|| nodes.next().now_or_never().flatten()).take(500);
                for event in std::iter::once(first).chain(arrived) {
                    fleet.handle(event, Timestamp::now());
                }
            }
            () = reporter.events.deliver(busy) => {}
            () = sleep(rest.unwrap_or_default()), if rest.is_some() => {}
        }
    }
}

/// Carries out an action that takes a request, and gives its answer.
async fn send(
    action: Action,
    clients: &Clients,
    config_maps: &Api<ConfigMap>,
    term: &Term,
) -> Event {
    let client = &clients.usual;
    match action {
        Action::List(query) => {
            let answer = survey::survey(client, &query.listings).await;
            Event::Listed(query, answer.map(Box::new))
        }
        Action::Move(request) => {
            let outcome = moves::send(&clients.once, &request, term).await;
            Event::Moved(request, outcome)
        }
        Action::SwapTurn(swap) => Event::Turn(turn::swap(config_maps, swap).await),
        Action::Patch(_) | Action::Publish | Action::Tell(_) => {
            unreachable!("the loop sees to these")
        }
    }
}

fn until(at: Timestamp) -> Duration {
    at.duration_since(Timestamp::now())
        .try_into()
        .unwrap_or_default()
}
