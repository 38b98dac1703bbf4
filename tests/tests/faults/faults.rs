//! The two replicas, and what is done to them and to the API server.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use nodestamp_tests::{Replica, within};

use crate::checks::promise;
use crate::network::Link;
use crate::scenario::Scenario;

pub const LEASE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    /// Until the other replica leads, so that it wakes with stale plans.
    FreezeLeader,
    /// From the API server, though it goes on admitting.
    CutOffLeader,
    /// One is frozen and the other killed.
    LoseBoth,
    RestartApiServer,
    ExpireWatches,
}

pub struct Pair<'a> {
    scenario: &'a Scenario,
    links: &'a [Link; 2],
    pub replicas: [Arc<Replica>; 2],
}

impl<'a> Pair<'a> {
    pub fn start(scenario: &'a Scenario, links: &'a [Link; 2]) -> Self {
        let spawn = |link: &Link| scenario.site.spawn_replica(link.proxy.api(), &[]);
        let replicas = links.each_ref().map(spawn);
        for replica in &replicas {
            replica.wait_until_ready();
        }
        Self {
            scenario,
            links,
            replicas,
        }
    }

    /// Runs rounds of every fault, each in an order of its own, until the run ends.
    pub fn torment(&mut self, mut rng: Rng) {
        let mut faults = [
            (Fault::KillLeader, "kills"),
            (Fault::FreezeLeader, "freezes"),
            (Fault::CutOffLeader, "partitions"),
            (Fault::LoseBoth, "outages of both replicas"),
            (Fault::RestartApiServer, "API server restarts"),
            (Fault::ExpireWatches, "cuts of every watch"),
        ];
        for round in 0.. {
            rng.shuffle(&mut faults);
            for (fault, what) in faults {
                // In overtime, a slow machine's leader is left to do what the run has yet to see.
                self.scenario
                    .until(|| round == 0 || !self.scenario.is_in_overtime());
                // A fault is to strike a leader at its work.
                let leader = self.wait_for_leader(&[0, 1]).unwrap_or(1);
                self.scenario.pause(&mut rng, 500..3000);
                if !self.scenario.goes_on() {
                    return;
                }
                self.check_alive();
                self.inflict(fault, leader, &mut rng);
                self.scenario.ledger.count(what);
            }
            self.scenario.ledger.count("rounds of every fault");
        }
    }

    fn inflict(&mut self, fault: Fault, leader: usize, rng: &mut Rng) {
        match fault {
            // A soak measures the first replica, which so must live through it.
            Fault::KillLeader if self.scenario.settings.soak => self.replace(1),
            Fault::KillLeader => self.replace(leader),
            Fault::FreezeLeader => {
                self.replicas[leader].freeze();
                self.wait_for_leader(&[1 - leader]);
                self.replicas[leader].thaw();
            }
            Fault::CutOffLeader => {
                self.links[leader].set_severed(true);
                self.wait_for_leader(&[1 - leader]);
                self.links[leader].set_severed(false);
            }
            Fault::LoseBoth => {
                self.replicas[0].freeze();
                self.replicas[1].kill();
                self.scenario.pause(rng, 1000..2000);
                self.replace(1);
                self.replicas[0].thaw();
            }
            Fault::RestartApiServer => self.scenario.restart_api_server(),
            Fault::ExpireWatches => self.links.iter().for_each(Link::expire_watches),
        }
    }

    /// Gives up in the end: the network may keep both from the Lease for a while.
    fn wait_for_leader(&self, among: &[usize]) -> Option<usize> {
        let leads = |index: &usize| {
            let metrics = self.replicas[*index].admin().get("/metrics").text;
            metrics.lines().any(|line| line == "nodestamp_leader 1")
        };
        within(LEASE * 2, || among.iter().copied().find(leads))
    }

    fn replace(&mut self, index: usize) {
        self.replicas[index].kill();
        let identity = self.links[index].proxy.api();
        self.replicas[index] = self.scenario.site.spawn_replica(identity, &[]);
    }

    pub fn check_alive(&self) {
        for replica in &self.replicas {
            if !replica.is_running() {
                let log = replica.log();
                let last = log.lines().last().unwrap_or_default().to_owned();
                self.scenario.ledger.broke(promise::NO_CRASH, last);
            }
        }
    }
}
