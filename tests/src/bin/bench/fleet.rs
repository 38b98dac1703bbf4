//! Bringing a whole cluster into line, from the server's start to its last write.

use std::time::{Duration, Instant};

use nodestamp_tests::{Api, Installation, Setup, paths};
use serde_json::json;

use crate::{
    job,
    table::{Row, Samples, Target, take_turns},
    usage::{cpu_seconds, peak_memory},
};

const ROUNDS: usize = 3;
const GIVE_UP: Duration = Duration::from_secs(600);

struct Fleet {
    site: Installation,
    nodes: usize,
    /// Each turn adds a taint and a label that no node has yet.
    turns: usize,
    policy: String,
}

pub fn measure() -> Vec<Row> {
    let [mut small, mut large] = [500, 5000].map(Fleet::of);
    let (mut memory, mut writes, mut share) = <(Samples, Samples, Samples)>::default();
    let [few, ours, bare] = take_turns(ROUNDS, |side| match side {
        0 => small.reconcile().seconds,
        1 => {
            let run = large.reconcile();
            memory.0.push(run.peak_memory);
            writes.0.push(run.writes_a_node);
            share.0.push(100.0 * run.share_of_cpu);
            run.seconds
        }
        _ => large.patch_bare(),
    });
    vec![
        Row::new(
            "Bringing 5,000 nodes of 13 KB into line",
            " s",
            &ours,
            Target::AtMost(1.25),
        )
        .beside("bare patches", &bare),
        Row::new("The same", " s", &ours, Target::AtMost(12.0)).beside("500 nodes", &few),
        Row::new(
            "Its share of the CPU time, beside the API server and etcd",
            "%",
            &share,
            Target::None,
        ),
        Row::new("Writes a node", "", &writes, Target::AtMost(1.0)),
        Row::new(
            "Peak memory, first list included",
            " MiB",
            &memory,
            Target::AtMost(48.0),
        ),
    ]
}

struct Reconciled {
    seconds: f64,
    peak_memory: f64,
    writes_a_node: f64,
    /// The rest is the API server's and etcd's.
    share_of_cpu: f64,
}

impl Fleet {
    /// Each size has a cluster of its own, so that they can take turns.
    fn of(nodes: usize) -> Self {
        let site = Installation::start(Setup {
            replicas: 0,
            ..Setup::default()
        });
        job::create_nodes(site.admin(), 0..nodes);
        Self {
            site,
            nodes,
            turns: 0,
            policy: "version: 1\nnodes:\n".to_owned(),
        }
    }

    fn control_plane_cpu(&self) -> f64 {
        self.site.cluster().pids().map(cpu_seconds).iter().sum()
    }

    fn next_key(&mut self) -> String {
        self.turns += 1;
        format!("example.com/turn-{}", self.turns)
    }

    fn reconcile(&mut self) -> Reconciled {
        let key = self.next_key();
        let name = format!("turn-{}", self.turns);
        let rule = json!({"name": name, "taints": {"present": [format!("{key}=a:NoSchedule")]}, "labels": {"present": {&key: "a"}}});
        self.policy += &format!("  - {rule}\n");
        self.site.store_policy(&self.policy).succeeds();
        let (admin, identity) = (self.site.admin(), self.site.server_identity());
        let patches_before = node_patches(admin);

        let cpu_before = self.control_plane_cpu();
        let started = Instant::now();
        let replica = self.site.spawn_replica(&identity, &["--shutdown-delay=0s"]);
        replica.wait_until_ready();
        while replica.metric("nodestamp_node_writes_total", &[("outcome", "written")])
            < self.nodes as f64
        {
            assert!(started.elapsed() < GIVE_UP, "the fleet is not in line");
            std::thread::sleep(Duration::from_millis(25));
        }
        let seconds = started.elapsed().as_secs_f64();
        let (ours, theirs) = (
            cpu_seconds(replica.pid()),
            self.control_plane_cpu() - cpu_before,
        );

        nodestamp_tests::eventually_eq(
            || replica.metric("nodestamp_nodes", &[("state", "in_line")]),
            self.nodes as f64,
        );
        let peak_memory = peak_memory(replica.pid());
        replica.stop();
        assert_eq!(job::count(admin, &format!("!{key}")), 0);
        Reconciled {
            seconds,
            peak_memory,
            share_of_cpu: ours / (ours + theirs),
            writes_a_node: (node_patches(admin) - patches_before) / self.nodes as f64,
        }
    }

    /// Patches of the same shape as the same user, with no list, no watch and no plan.
    fn patch_bare(&mut self) -> f64 {
        let key = self.next_key();
        let escaped = key.replace('/', "~1");
        let patch = json!([
            {"op": "add", "path": "/spec/taints/-", "value": {"key": key, "value": "a", "effect": "NoSchedule"}},
            {"op": "add", "path": format!("/metadata/labels/{escaped}"), "value": "a"},
            {"op": "add", "path": "/metadata/annotations/example.com~1record", "value": key},
        ]);
        let requests =
            (0..self.nodes).map(|index| (paths::node(&job::node_name(index)), patch.to_string()));
        job::send_all(
            &self.site.server_identity(),
            "PATCH",
            "application/json-patch+json",
            requests,
        )
    }
}

/// By the API server's own count, whatever their outcome.
fn node_patches(admin: &Api) -> f64 {
    let metrics = admin.get("/metrics").text;
    let is_node_patch = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(r#"resource="nodes""#)
            && line.contains(r#"verb="PATCH""#)
    };
    metrics
        .lines()
        .filter(is_node_patch)
        .filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok())
        .sum()
}
