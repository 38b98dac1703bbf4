//! What keeps a pod where it is, and for how long.

use std::sync::Once;

use nodestamp_tests::real::workload;
use nodestamp_tests::{Action, Proxy, eventually, fixtures, paths};
use serde_json::{Value, json};

use crate::shop::*;

#[test]
fn each_workload_keeps_the_higher_of_its_strategy_and_its_budget_and_no_pod_moves_twice() {
    let mut shop = Shop::open(&["a", "b"]);
    let cases = [
        ("one", 1, json!({"minAvailable": 1}), 1),
        ("two", 2, json!({"maxUnavailable": 1}), 2),
        ("three", 3, Value::Null, 3),
        ("eight", 8, Value::Null, 6),
        ("tight", 8, json!({"minAvailable": "80%"}), 7),
    ];
    for (name, replicas, budget, _) in &cases {
        shop.deploy(name, *replicas);
        if !budget.is_null() {
            shop.budget(name, name, budget.clone());
        }
    }
    shop.run_workload("statefulsets", "db", 3, json!({}));
    shop.join("new");

    // Every answer to an eviction is lost, so none can be told from one that was not made.
    let proxy = Proxy::start(shop.admin(), |request| {
        match request.path.ends_with("/eviction") {
            true => Action::DropAnswer,
            false => Action::Pass,
        }
    });
    let tolls = shop.tally(|| drop(command(proxy.api(), "drain a b").output().succeeds()));
    for (name, replicas, _, floor) in cases.into_iter().chain([("db", 3, Value::Null, 2)]) {
        let (fewest, deleted) = tolls[name];
        assert!(fewest >= floor && deleted == replicas, "{name}: {tolls:?}");
        assert_eq!(shop.nodes_of(name), vec!["new"; replicas]);
    }
}

#[test]
fn a_pod_waits_for_min_ready_seconds_for_its_job_to_end_and_for_its_mark_to_lapse() {
    let mut shop = Shop::open(&["old"]);
    shop.run_workload(
        "statefulsets",
        "db",
        2,
        json!({"podManagementPolicy": "Parallel"}),
    );
    let marked = |mark: &str| json!({"template": {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": mark}}}});
    shop.run_workload("deployments", "young", 1, marked("30m"));
    shop.run_workload("deployments", "aged", 1, marked("1s"));
    let job = json!({"selector": null, "replicas": null, "backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never"}}});
    shop.run_workload("jobs", "import", 1, job);
    let settle = json!({"spec": {"minReadySeconds": 3}});
    (shop
        .admin()
        .merge_patch(&format!("{}/db", shop.path("statefulsets")), &settle))
    .succeeds();
    shop.join("new");

    let mut drain = command(shop.admin(), "drain old").spawn();
    eventually("the others have moved", || {
        shop.nodes_of("db") == ["new"; 2] && shop.nodes_of("aged") == ["new"]
    });
    let created = |pod: &Value| {
        pod["metadata"]["creationTimestamp"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    let times: Vec<jiff::Timestamp> = shop.pods("app=db").iter().map(created).collect();
    assert!(
        times[0].duration_since(times[1]).abs().as_secs() >= 3,
        "{times:?}"
    );
    assert_eq!(
        [shop.nodes_of("young"), shop.nodes_of("import")],
        [["old"]; 2]
    );
    assert!(drain.is_running());

    let path = |app| paths::pod(&shop.namespace, workload::name(&shop.pods(app)[0]));
    let succeeded = json!({"status": {"phase": "Succeeded"}});
    (shop
        .admin()
        .merge_patch(&format!("{}/status", path("app=import")), &succeeded))
    .succeeds();
    let unmarked = json!({"metadata": {"annotations": null}});
    (shop.admin().merge_patch(&path("app=young"), &unmarked)).succeeds();
    (drain.wait().succeeds())
        .stderr_has("it finishes first")
        .stderr_has("marked do-not-disrupt until")
        .stderr_has("has not been Ready for minReadySeconds");
}

#[test]
fn single_replicas_keep_running_when_the_pool_that_they_were_to_go_to_fills_up() {
    let mut shop = Shop::open(&["old"]);
    let apps = ["a", "b", "c", "d"];
    for app in apps {
        shop.run_workload("statefulsets", app, 1, json!({}));
    }
    shop.join("new");
    let (kubelet, once) = (shop.admin().clone(), Once::new());
    let proxy = Proxy::start(shop.admin(), move |request| {
        if request.is_write() {
            let small = json!({"status": {"allocatable": {"pods": "1"}}});
            once.call_once(|| {
                (kubelet.merge_patch(&paths::node_status("new"), &small)).succeeds();
            });
        }
        Action::Pass
    });
    // The first to go is slow to stop, so its replacement is not yet there to take the last place.
    shop.runner.hold(&apps);
    let tolls = shop.tally(|| {
        let drain = command(proxy.api(), "drain old --allow interrupted --timeout 3s").output();
        drain.exits(4).stderr_has("make room");
    });
    assert_eq!(apps.map(|app| tolls[app].1), [1, 0, 0, 0]);
}

#[test]
fn a_set_on_local_volumes_gives_up_its_second_pod_only_once_the_first_is_back() {
    let mut shop = Shop::open(&["a", "b"]);
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    for (ordinal, node) in ["a", "b"].into_iter().enumerate() {
        let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        let volume = json!({"metadata": {"name": format!("{}-{node}", shop.namespace)}, "spec": {
            "accessModes": claim["accessModes"],
            "capacity": {"storage": "1Gi"},
            "local": {"path": "/data"},
            "claimRef": {"namespace": shop.namespace, "name": format!("data-db-{ordinal}")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }});
        (shop.admin().create("/api/v1/persistentvolumes", &volume)).succeeds();
    }
    let claims = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
    shop.run_workload("statefulsets", "db", 2, claims);
    shop.join("c");

    let tolls = shop.tally(|| {
        shop.run("drain a --allow stranded").succeeds();
        shop.runner.hold(&["db"]);
        shop.run("undo").succeeds();
        (shop.run("drain b --allow stranded --force --timeout 2s"))
            .exits(4)
            .stderr_has("/db must keep 1 available pod: ");
        shop.runner.hold(&[]);
        shop.run("drain b --allow stranded").succeeds();
    });
    assert_eq!(tolls["db"], (1, 2));

    // Nothing of that is remembered against a node that has none of its pods.
    shop.join("d");
    shop.run("drain d --timeout 20s").succeeds();
}

#[test]
fn the_preview_names_just_the_pods_that_the_eviction_api_refuses() {
    let mut shop = Shop::open(&["old"]);
    for app in ["crashing", "twice", "lenient"] {
        shop.deploy(app, 2);
        let pods = shop.pods(&format!("app={app}"));
        pods.iter().for_each(|pod| shop.set_ready(pod, false));
    }
    shop.budget("crashing", "crashing", json!({"maxUnavailable": 1}));
    let lenient = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    for (name, app) in [("one", "twice"), ("two", "twice"), ("lenient", "lenient")] {
        shop.budget(name, app, lenient.clone());
    }
    // A budget cannot tell how many pods such an owner wants.
    let parent = fixtures::pod("parent", "elsewhere");
    let parent = shop.admin().create(&shop.path("pods"), &parent).succeeds();
    let mut child = fixtures::pod("child", "old");
    child["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "v1", "kind": "Pod", "name": "parent", "uid": parent["metadata"]["uid"], "controller": true},
    ]);
    shop.admin().create(&shop.path("pods"), &child).succeeds();
    shop.wait_for("child", 1);
    shop.budget("child", "child", json!({"maxUnavailable": 1}));
    shop.join("new");

    let preview = shop.run("drain old --dry-run -o json").succeeds().json();
    let notes = preview["drainNotes"].as_array().unwrap();
    let mut refused = 0;
    for pod in shop.pods("app!=parent") {
        let name = workload::name(&pod);
        let blocks = format!("blocks the drain: pod {}/{name} ", shop.namespace);
        let is_named = notes
            .iter()
            .any(|it| it.as_str().unwrap().starts_with(&blocks));
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("{}/{name}/eviction?dryRun=All", shop.path("pods"));
        assert_eq!(
            is_named,
            !shop.admin().create(&path, &eviction).is_ok(),
            "{name}: {notes:?}"
        );
        refused += usize::from(is_named);
    }
    assert_eq!(refused, 5);
}

#[test]
fn a_refusal_is_told_in_the_servers_words_and_an_operator_gets_its_cordon() {
    let mut shop = Shop::open(&["old"]);
    shop.run_workload("statefulsets", "db", 2, json!({}));
    shop.budget("db", "db", json!({"maxUnavailable": 0}));
    shop.join("new");
    let words = json!({"kind": "Status", "status": "Failure", "code": 429, "message": "the operator is migrating it"});
    let proxy = Proxy::start(shop.admin(), move |request| {
        match request.path.ends_with("/eviction") {
            true => Action::Answer(429, words.clone()),
            false => Action::Pass,
        }
    });
    (command(proxy.api(), "taint old x:NoExecute --drain --timeout 3s").output())
        .exits(4)
        .stderr_has("the operator is migrating it")
        .stderr_has("a cordon, which `nodestamp drain` sets");
    let evictions = proxy
        .writes()
        .into_iter()
        .filter(|it| it.path.ends_with("/eviction"));
    assert!((1..8).contains(&evictions.count()));

    let drain = command(shop.admin(), "drain old").spawn();
    eventually("it is cordoned", || shop.is_cordoned("old"));
    (shop.admin().delete(&shop.path("poddisruptionbudgets"))).succeeds();
    drain.wait().succeeds();
}

#[test]
fn in_a_crowded_namespace_no_round_but_the_first_has_the_server_read_every_pod() {
    let mut shop = Shop::open(&["a"]);
    shop.deploy("web", 3);
    shop.run_workload("statefulsets", "db", 2, json!({}));
    shop.join("b");
    for number in 0..500 {
        let mut pod = fixtures::pod(&format!("crowd-{number}"), "");
        pod["spec"]["schedulerName"] = "none".into();
        shop.admin().create(&shop.path("pods"), &pod).succeeds();
    }
    let keeps_the_floors = |drain: &dyn Fn()| {
        let tolls = shop.tally(drain);
        assert_eq!([tolls["web"], tolls["db"]], [(3, 3), (1, 2)]);
    };

    let proxy = Proxy::start(shop.admin(), |_| Action::Pass);
    keeps_the_floors(&|| drop(command(proxy.api(), "drain a").output().succeeds()));
    let (cached, fresh): (Vec<_>, Vec<_>) = (proxy.requests().into_iter())
        .filter(|it| it.path.ends_with("/pods") && it.query.contains("Selector"))
        .map(|it| it.query)
        .filter(|query| !query.contains("metadata.name"))
        .partition(|query| query.contains("NotOlderThan"));
    // One of the node's pods, and one of abandoned surges.
    assert!(fresh.len() == 2 && cached.len() > 10, "{fresh:#?}");

    shop.admin().kubectl(&["uncordon", "a"]).succeeds();
    let _server = shop.site.spawn_replica(&shop.site.server_identity(), &[]);
    let rule = "{name: b, match: {selector: pool=new}, taints: {present: ['b:NoExecute']}}";
    keeps_the_floors(&|| {
        let policy = format!("{{version: 2, nodes: [{rule}]}}");
        shop.site.store_policy(&policy).succeeds();
        eventually("the node has its taint", || {
            fixtures::taints(&shop.admin().node("b")) == ["b:NoExecute"]
        });
    });
    assert_eq!(shop.nodes_of("web"), ["a"; 3]);
}
