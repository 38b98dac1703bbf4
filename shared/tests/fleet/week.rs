//! A guard that cries wolf gets switched off, so an ordinary week must need no approval.

use fastrand::Rng;
use nodestamp_shared::{model::taint::Effect, workloads::Placement};

use crate::world::*;

const GATE: &str = "readiness.k8s.io/agent:NoSchedule";
const UNREGISTERED: &str = "karpenter.sh/unregistered:NoExecute";

/// `edits` is how many small edits it has had.
fn policy(edits: usize) -> String {
    format!(
        "version: 2
nodes:
  - {{name: gpu, match: {{selector: pool=gpu}}, taints: {{present: ['gpu:NoSchedule']}}, labels: {{present: {{driver: 'true'}}}}}}
  - {{name: spot, match: {{selector: pool=spot}}, taints: {{present: ['spot:NoExecute']}}}}
  - {{name: agent, gate: {{taint: '{GATE}', until: [{{daemonSet: a/agent}}], repeat: true}}}}
  - {{name: sick, match: {{selector: sick}}, taints: {{present: ['sick:NoSchedule']}}}}
  - {{name: canary, match: {{names: [web{}]}}, taints: {{present: ['canary:NoSchedule']}}}}
  - {{name: notes, labels: {{present: {{{}}}}}}}
",
        edits % 10,
        (0..=edits).map(|number| format!("note{number}: x")).collect::<Vec<_>>().join(", "),
    )
}

struct Week {
    world: World,
    rng: Rng,
    joined: usize,
    edits: usize,
}

impl Week {
    /// As Karpenter does it: the pool's label comes by an update, and the agent starts later.
    fn scale_up(&mut self, pool: &str, count: usize) {
        let world = &mut self.world;
        let names: Vec<_> = (self.joined..self.joined + count)
            .map(|n| format!("{pool}{n}"))
            .collect();
        self.joined += count;
        for name in &names {
            world.set_agent_ready(name, false);
            world.join(name, &format!("{NOT_READY} {UNREGISTERED}"));
        }
        world.pass(5);
        for name in &names {
            world.update(name, &format!("pool={pool} -{UNREGISTERED}"));
            assert_eq!(has(&world.node(name), "spot:NoExecute"), pool == "spot");
            assert_eq!(has(&world.node(name), "gpu:NoSchedule"), pool == "gpu");
            world.update(name, &format!("-{NOT_READY}"));
        }
        world.pass(30);
        for name in &names {
            world.set_agent_ready(name, true);
            let placement = Placement::default().selecting("pool", pool);
            let placement = placement
                .tolerating(pool, Effect::NoSchedule)
                .tolerating(pool, Effect::NoExecute);
            world.run_pod(pool, name, placement);
        }
    }

    fn churn_spot(&mut self) {
        let spot = self
            .world
            .names()
            .into_iter()
            .filter(|name| name.starts_with("spot"));
        spot.filter(|_| self.rng.bool())
            .for_each(|name| self.world.delete(&name));
        let count = self.rng.usize(1..15);
        self.scale_up("spot", count);
    }

    fn upgrade_agent(&mut self) {
        for name in self.world.names() {
            self.world.set_agent_ready(&name, false);
            self.world.pass(self.rng.u64(2..20));
            assert!(has(&self.world.node(&name), GATE));
            self.world.set_agent_ready(&name, true);
        }
    }

    fn nurse_sick_nodes(&mut self) {
        let sick = self.rng.choose_multiple(self.world.names(), 2);
        sick.iter().for_each(|name| self.world.update(name, "sick"));
        self.world.pass(1);
        assert_eq!(self.world.count("sick:NoSchedule"), 2);
        self.world.pass(1800);
        sick.iter()
            .for_each(|name| self.world.update(name, "-sick"));
    }
}

#[test]
fn scale_ups_churn_upgrades_sick_nodes_and_small_edits_need_no_approval() {
    for seed in 0..2 {
        let world = World::new(&policy(0));
        let mut week = Week {
            world,
            rng: Rng::with_seed(seed),
            joined: 0,
            edits: 0,
        };
        week.scale_up("web", 16);
        week.scale_up("gpu", 5);
        for _ in 0..7 * 6 {
            week.world.pass(4 * 3600);
            match week.rng.u8(..8) {
                0 => week.scale_up("gpu", 3),
                1 => week.upgrade_agent(),
                2 | 3 => week.nurse_sick_nodes(),
                4 => {
                    week.edits += 1;
                    week.world.store_policy(&policy(week.edits));
                }
                5 => week.world.restart(),
                _ => week.churn_spot(),
            }
            week.world.pass(1);
            let report = week.world.fleet.report();
            assert_eq!(
                (report.holds, report.status.out_of_line),
                (vec![], vec![]),
                "seed {seed}"
            );
        }
        assert!(week.edits > 0 && week.joined > 40, "seed {seed}");
    }
}
