use nodestamp_tests::real::{RealCluster, SERVER_PODS, Tally, Toll, workload};
use nodestamp_tests::{
    Action, NAMESPACE, Proxy, Run, eventually, eventually_eq, eventually_some, fixtures, paths,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::IN_GPU_POOL;

const TAINT: &str = "reserved:NoExecute";
const TWIN: &str = "reserved:NoSchedule";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const NO_RULES: &str = "version: 2";

fn reserving(selector: &str) -> String {
    format!(
        "version: 2
rollout: {{evictionInterval: 1s, drainTimeout: 3s}}
nodes: [{{name: reserve, match: {{selector: '{selector}'}}, taints: {{present: ['{TAINT}']}}}}]"
    )
}

/// The server runs on `node-1`, which is then cordoned, so that the test's pods start in the pool.
fn cluster_with_pool(nodes: usize) -> RealCluster {
    let cluster = RealCluster::with_nodes(1);
    cluster.install(NO_RULES, &json!({}));
    for number in 1..=nodes {
        cluster.join(&format!("gpu-{number}"), &[IN_GPU_POOL]);
    }
    cluster.admin().kubectl(&["cordon", "node-1"]).succeeds();
    cluster
}

fn uncordon(cluster: &RealCluster) {
    cluster.admin().kubectl(&["uncordon", "node-1"]).succeeds();
    eventually("node-1 is open", || {
        fixtures::all_taints(&cluster.admin().node("node-1")).is_empty()
    });
}

/// Creates the controllers, and waits for their pods.
fn run(cluster: &RealCluster, controllers: &[(&str, Value)]) {
    for (plural, controller) in controllers {
        let path = format!("/apis/apps/v1/namespaces/default/{plural}");
        cluster.admin().create(&path, controller).succeeds();
    }
    for (_, controller) in controllers {
        let replicas = controller["spec"]["replicas"].as_u64().unwrap() as usize;
        cluster.wait_for_ready_pods(
            "default",
            &format!("app={}", workload::name(controller)),
            replicas,
        );
    }
}

fn store(cluster: &RealCluster, policy: &str) {
    let path = paths::configmap(NAMESPACE, "nodestamp-policy");
    cluster
        .admin()
        .merge_patch(&path, &json!({"data": {"policy.yaml": policy}}))
        .succeeds();
}

fn nodes_with(cluster: &RealCluster, taint: &str) -> usize {
    let nodes = cluster.admin().list(paths::NODES);
    nodes
        .iter()
        .filter(|node| fixtures::taints(node).iter().any(|it| it == taint))
        .count()
}

fn pods_on_spare_node(cluster: &RealCluster) -> usize {
    cluster
        .admin()
        .list(&format!(
            "{}?fieldSelector=spec.nodeName=node-1",
            paths::pods("default")
        ))
        .len()
}

const fn toll(fewest_ready: usize, deleted: usize) -> Toll {
    Toll {
        fewest_ready,
        deleted,
    }
}

#[test]
fn the_server_moves_each_displaced_pod_once_and_alone_although_its_leader_is_killed() {
    let cluster = cluster_with_pool(3);
    let admin = cluster.admin();
    let mut tolerant = workload::deployment("tolerant", 1);
    tolerant["spec"]["template"]["spec"]["tolerations"] =
        json!([{"key": "reserved", "operator": "Exists"}]);
    let deployments = [
        workload::deployment("web", 6),
        workload::deployment("api", 3),
        tolerant,
    ];
    run(&cluster, &deployments.map(|it| ("deployments", it)));
    admin
        .create(BUDGETS, &workload::budget("web", "web", 5))
        .succeeds();
    uncordon(&cluster);

    let tally = Tally::start(admin, "default");
    store(&cluster, &reserving("example.com/pool=gpu"));
    eventually("pods are moving", || pods_on_spare_node(&cluster) >= 2);
    assert_eq!(nodes_with(&cluster, TWIN) + nodes_with(&cluster, TAINT), 3);
    let lease = admin.get(&paths::lease(NAMESPACE, "nodestamp")).succeeds();
    let replicas = cluster.pods(NAMESPACE, SERVER_PODS);
    let leads = |pod: &&Value| {
        lease["spec"]["holderIdentity"]
            .as_str()
            .unwrap()
            .starts_with(workload::name(pod))
    };
    let leader = paths::pod(
        NAMESPACE,
        workload::name(replicas.iter().find(leads).unwrap()),
    );
    admin
        .delete(&format!("{leader}?gracePeriodSeconds=0"))
        .succeeds();

    admin
        .nodestamp(&["status", "--wait", "--timeout=170s"])
        .succeeds();
    eventually_eq(
        || [TAINT, TWIN].map(|taint| nodes_with(&cluster, taint)),
        [3, 0],
    );
    cluster.wait_for_ready_pods("default", "app=web", 6);
    let tolls = tally.finish();
    assert_eq!(
        [tolls["web"], tolls["api"], tolls["tolerant"]],
        [toll(5, 6), toll(2, 3), toll(1, 0)]
    );
    let events = admin.list(&format!(
        "{}?fieldSelector=reason=Evicted",
        paths::events("default")
    ));
    for kind in ["Pod", "Node"] {
        assert!(
            events
                .iter()
                .any(|event| event["involvedObject"]["kind"] == kind),
            "{events:?}"
        );
    }
}

#[test]
fn what_blocks_a_drain_is_named_and_a_revert_or_its_end_lets_the_server_go_on() {
    let cluster = cluster_with_pool(1);
    let admin = cluster.admin();
    let mut marked = workload::deployment("marked", 1);
    marked["spec"]["template"]["metadata"]["annotations"] =
        json!({"karpenter.sh/do-not-disrupt": "true"});
    // It has no room beside the filler, which runs on the only other node.
    let mut picky = workload::deployment("picky", 2);
    let apart = json!({"labelSelector": {"matchLabels": {"app": "filler"}}, "topologyKey": "kubernetes.io/hostname"});
    picky["spec"]["template"]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    let deployments = [
        marked,
        picky,
        workload::deployment("strict", 1),
        workload::deployment("twice", 1),
    ];
    run(&cluster, &deployments.map(|it| ("deployments", it)));
    let mut filler = workload::pod("filler");
    filler["spec"]["nodeName"] = "node-1".into();
    for pod in [workload::pod("bare"), filler] {
        admin.create(&paths::pods("default"), &pod).succeeds();
    }
    cluster.wait_for_ready_pods("default", "app=bare", 1);
    for (name, app, least) in [
        ("strict", "strict", 1),
        ("one", "twice", 0),
        ("two", "twice", 0),
    ] {
        admin
            .create(BUDGETS, &workload::budget(name, app, least))
            .succeeds();
    }
    eventually("the budgets have a status", || {
        admin
            .list(BUDGETS)
            .iter()
            .all(|it| it["status"]["expectedPods"] == 1)
    });
    uncordon(&cluster);

    let causes = [
        "nothing would re-create it",
        "it is marked do-not-disrupt",
        "the budget strict never allows a disruption",
        "it has more than one budget (one, two)",
    ];
    let preview = admin
        .nodestamp(&["taint", "gpu-1", TAINT, "--drain", "--dry-run"])
        .succeeds();
    for part in causes.into_iter().chain([
        "blocks the drain: pod default/bare",
        "default/strict has a single replica",
    ]) {
        assert!(preview.stderr.contains(part), "{part}: {preview:?}");
    }
    assert_eq!(nodes_with(&cluster, TWIN), 0);

    let stall = || {
        store(&cluster, &reserving("example.com/pool=gpu"));
        eventually_some("the drain has stalled", || {
            let status = admin.nodestamp(&["status", "-o", "json"]).json();
            let problem = status["problems"]
                .as_array()?
                .iter()
                .find(|it| it["id"] == "stalled")?;
            Some(problem["details"].to_string())
                .filter(|details| details.contains("is Pending, with no node"))
        })
    };
    let details = stall();
    assert!(
        causes.iter().all(|cause| details.contains(cause)),
        "{details}"
    );
    assert_eq!(
        [TAINT, TWIN].map(|taint| nodes_with(&cluster, taint)),
        [0, 1]
    );

    admin.kubectl(&["cordon", "gpu-1"]).succeeds();
    store(&cluster, NO_RULES);
    eventually_eq(|| admin.taints("gpu-1"), [""; 0]);

    stall();
    admin
        .nodestamp(&["policy", "approve", "--rule", "reserve", "--force"])
        .succeeds();
    for path in [
        format!("{BUDGETS}/strict"),
        format!("{BUDGETS}/two"),
        paths::pod("default", "filler"),
    ] {
        admin.delete(&path).succeeds();
    }
    eventually_eq(|| admin.taints("gpu-1"), [TAINT]);
    cluster.wait_for_ready_pods("default", "app=picky", 2);
}

#[test]
fn a_drain_by_hand_survives_ctrl_c_and_a_kill_and_never_evicts_a_successor() {
    let cluster = cluster_with_pool(2);
    let admin = cluster.admin();
    let mut db = workload::deployment("db", 2);
    db["spec"]["serviceName"] = "db".into();
    db["spec"]["podManagementPolicy"] = "Parallel".into();
    run(
        &cluster,
        &[
            ("statefulsets", db),
            ("deployments", workload::deployment("web", 4)),
        ],
    );
    uncordon(&cluster);
    let tally = Tally::start(admin, "default");
    let drain = |api, flags: &[&str]| {
        Run::nodestamp()
            .identity(api)
            .args(["taint", "-l", "example.com/pool=gpu", TAINT, "--drain"])
            .args(flags)
    };

    drain(admin, &[])
        .output()
        .exits(1)
        .stderr_has("pass --yes, or --max-evictions 6");
    let mut interrupted = drain(admin, &["--yes"]).spawn();
    eventually("a pod has moved", || pods_on_spare_node(&cluster) > 0);
    interrupted.signal(Signal::INT);
    interrupted
        .wait()
        .exits(130)
        .stderr_has("to undo it, run `nodestamp taint gpu-")
        .stderr_has(" reserved:NoSchedule-`");
    let moved = pods_on_spare_node(&cluster);

    let mut killed = drain(admin, &["--yes"]).spawn();
    eventually("another pod has moved", || {
        pods_on_spare_node(&cluster) > moved
    });
    killed.signal(Signal::KILL);
    killed.wait().exits(-1);
    drain(admin, &["--yes", "--timeout=1s"])
        .output()
        .exits(4)
        .stderr_has("timed out");

    // Every answer to an eviction is lost, so none can be told from one that was not made.
    let proxy = Proxy::start(admin, |request| match request.path.ends_with("/eviction") {
        true => Action::DropAnswer,
        false => Action::Pass,
    });
    drain(proxy.api(), &["--yes"]).output().succeeds();
    assert_eq!(
        [TAINT, TWIN].map(|taint| nodes_with(&cluster, taint)),
        [2, 0]
    );
    cluster.wait_for_ready_pods("default", "app=db", 2);
    let tolls = tally.finish();
    assert_eq!([tolls["db"], tolls["web"]], [toll(1, 2), toll(3, 4)]);
    admin.nodestamp(&["status", "--wait"]).succeeds();
}

#[test]
fn max_evictions_holds_for_the_whole_run_as_pods_land_on_nodes_that_come_later() {
    let cluster = RealCluster::with_nodes(2);
    let admin = cluster.admin();
    admin.kubectl(&["cordon", "node-2"]).succeeds();
    run(&cluster, &[("deployments", workload::deployment("web", 2))]);
    admin.kubectl(&["uncordon", "node-2"]).succeeds();

    let tally = Tally::start(admin, "default");
    let policy = format!(
        "{{version: 1, rollout: {{evictionInterval: 15s}}, nodes: [{{name: all, taints: {{present: ['{TAINT}']}}}}]}}"
    );
    let sync = Run::nodestamp().identity(admin).args([
        "policy",
        "sync",
        "-f",
        "-",
        "--max-evictions",
        "2",
    ]);
    sync.stdin(policy)
        .output()
        .exits(1)
        .stderr_has("node/node-2 would now evict 2 pods, after 2 so far");
    assert_eq!(
        (nodes_with(&cluster, TAINT), tally.finish()["web"].deleted),
        (1, 2)
    );
}
