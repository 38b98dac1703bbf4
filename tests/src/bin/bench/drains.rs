//! Emptying a pool of real kubelets: by a drain, by `kubectl drain`, and by a bare `NoExecute`.

use std::time::Instant;

use nodestamp_tests::real::{RealCluster, Tally, workload};
use nodestamp_tests::{eventually, fixtures, paths};

use crate::table::{Row, Samples, Target, take_turns};

const POOL: &str = "example.com/pool=gpu";
const TAINT: &str = "reserved:NoExecute";
const APPS: [&str; 3] = ["web", "api", "jobs"];
const REPLICAS: usize = 4;
const ROUNDS: usize = 3;

pub fn measure() -> Vec<Row> {
    let cluster = RealCluster::with_nodes(1);
    for number in 1..=3 {
        cluster.join(
            &format!("gpu-{number}"),
            &[&format!("--node-labels={POOL}")],
        );
    }
    let [mut fewest, mut moved]: [[Samples; 3]; 2] = Default::default();
    let [ours, kubectl, bare] = take_turns(ROUNDS, |side| {
        let namespace = fill_pool(&cluster);
        let (admin, started) = (cluster.admin(), Instant::now());
        let tally = Tally::start(admin, &namespace);
        match side {
            0 => admin.nodestamp(&["taint", "-l", POOL, TAINT, "--drain", "--yes"]),
            1 => admin.kubectl(&["drain", "-l", POOL]),
            _ => admin.kubectl(&["taint", "nodes", "-l", POOL, TAINT]),
        }
        .succeeds();
        eventually("every pod is Ready on the other node", || {
            let pods = admin.list(&paths::pods(&namespace));
            let has_moved = |pod| workload::is_ready(pod) && workload::node_of(pod) == "node-1";
            pods.len() == APPS.len() * REPLICAS && pods.iter().all(has_moved)
        });
        let took = started.elapsed().as_secs_f64();

        let tolls = tally.finish();
        fewest[side].0.push(
            tolls
                .values()
                .map(|toll| toll.fewest_ready)
                .min()
                .unwrap_or_default() as f64,
        );
        moved[side]
            .0
            .push(tolls.values().map(|toll| toll.deleted).sum::<usize>() as f64);
        admin.delete(&paths::deployments(&namespace)).succeeds();
        eventually("the pods are gone", || {
            admin.list(&paths::pods(&namespace)).is_empty()
        });
        took
    });

    let time = "Moving 12 pods of 3 budgeted workloads off 3 nodes";
    let mut rows = vec![
        Row::new(time, " s", &ours, Target::AtMost(1.25)).beside("kubectl drain", &kubectl),
        Row::new(time, " s", &ours, Target::None).beside("bare NoExecute", &bare),
    ];
    for (measure, [ours, kubectl, bare]) in [
        ("Fewest Ready pods of a workload's 4", &fewest),
        ("Pods deleted", &moved),
    ] {
        rows.push(Row::new(measure, "", ours, Target::None).beside("kubectl drain", kubectl));
        rows.push(Row::new(
            format!("{measure}, by a bare NoExecute"),
            "",
            bare,
            Target::None,
        ));
    }
    rows
}

/// Opens the pool, and starts the workloads on it in a new namespace.
fn fill_pool(cluster: &RealCluster) -> String {
    let admin = cluster.admin();
    admin.nodestamp(&["taint", "--all", "reserved-"]).succeeds();
    admin.kubectl(&["uncordon", "-l", POOL]).succeeds();
    admin.kubectl(&["cordon", "node-1"]).succeeds();
    let namespace = admin.new_namespace("shop");
    let budgets = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
    for app in APPS {
        admin
            .create(
                &paths::deployments(&namespace),
                &workload::deployment(app, REPLICAS),
            )
            .succeeds();
        admin
            .create(&budgets, &workload::budget(app, app, REPLICAS - 1))
            .succeeds();
    }
    cluster.wait_for_ready_pods(&namespace, "app", APPS.len() * REPLICAS);
    admin.kubectl(&["uncordon", "node-1"]).succeeds();
    eventually("the budgets have room, and node-1 is open", || {
        admin
            .list(&budgets)
            .iter()
            .all(|budget| budget["status"]["disruptionsAllowed"] == 1)
            && fixtures::all_taints(&admin.node("node-1")).is_empty()
    });
    namespace
}
