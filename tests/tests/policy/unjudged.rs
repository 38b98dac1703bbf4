//! A joining node gets no edit that has yet to be judged, whatever a leader has failed to store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nodestamp_tests::{Action, Installation, Proxy, Setup, eventually, eventually_eq, fixtures};

use serde_json::json;

use crate::stage::*;

/// Its label tells it from the others, and takes no pod to judge.
fn revision(number: u32, more: &[&str]) -> String {
    let rule =
        format!("{{name: base, labels: {{absent: [old{number}], present: {{base: 'yes'}}}}}}");
    policy(&[&[rule.as_str()], more].concat())
}

fn blunder() -> String {
    revision(0, &["{name: oops, taints: {present: ['oops:NoExecute']}}"])
}

fn install() -> Installation {
    let setup = Setup {
        replicas: 0,
        ..Setup::policy(&revision(0, &[]))
    };
    Installation::start(setup.with_args(&["--lease-duration=3s"]))
}

/// For a replica that can judge no taint.
fn without_pods(site: &Installation) -> Proxy {
    Proxy::start(&site.server_identity(), |request| {
        match request.path.ends_with("/pods") {
            true => Action::Status(500),
            false => Action::Pass,
        }
    })
}

/// Neither admission nor the reconciler gives the blunder's taint to a node that joins.
fn a_joining_node_is_spared(site: &Installation) {
    let admin = site.admin();
    eventually("the judgement stalls", || {
        report(admin)["stalled"].is_string()
    });
    site.wait_until_reached();
    add_node(admin, "new", &[], &[]);
    eventually_eq(|| report(admin)["nodes"]["inLine"].clone(), 1);
    let node = admin.node("new");
    assert_eq!(node["metadata"]["labels"]["base"], "yes");
    assert_eq!(fixtures::taints(&node), [""; 0]);
}

fn after_a_leader_that_could_not_write(config_map: &'static str) {
    let site = install();
    let is_failing = Arc::new(AtomicBool::new(false));
    let proxy = Proxy::start(&site.server_identity(), {
        let is_failing = is_failing.clone();
        move |request| match request.is_write() && request.path.ends_with(config_map) {
            true if is_failing.load(SeqCst) => Action::Status(500),
            _ => Action::Pass,
        }
    });
    let leader = site.spawn_replica(proxy.api(), &[]);
    settled(site.admin());

    is_failing.store(true, SeqCst);
    for text in [revision(1, &[]), revision(2, &[])] {
        site.store_policy(&text).succeeds();
        site.wait_for_policy(&text);
        proxy.forget_requests();
        eventually("it has tried again and again", || {
            let writes = proxy.writes();
            let failed = writes.iter().filter(|it| it.path.ends_with(config_map));
            failed.count() >= 3
        });
    }
    leader.kill();

    site.store_policy(&blunder()).succeeds();
    let proxy = without_pods(&site);
    site.spawn_replica(proxy.api(), &[]);
    a_joining_node_is_spared(&site);
}

#[test]
fn a_joining_node_is_spared_after_a_leader_that_could_not_keep_its_policy() {
    after_a_leader_that_could_not_write("/nodestamp-last-good");
}

#[test]
fn a_joining_node_is_spared_after_a_leader_that_could_not_store_its_judgements() {
    after_a_leader_that_could_not_write("/nodestamp-status");
}

#[test]
fn a_joining_node_is_spared_by_a_replica_that_missed_the_policy_before() {
    let site = install();
    let leader = site.start_replica();
    settled(site.admin());
    let proxy = without_pods(&site);
    let other = site.spawn_replica(proxy.api(), &[]);
    other.wait_until_ready();

    other.freeze();
    site.store_policy(&revision(1, &[])).succeeds();
    eventually("the leader has judged it", || {
        leader.admin().get("/policy").text == revision(1, &[])
            && leader.metric("nodestamp_policy_judged", &[]) == 1.0
    });
    leader.kill();
    eventually("the blunder is stored", || {
        site.store_policy(&blunder()).is_ok()
    });
    other.thaw();
    a_joining_node_is_spared(&site);
}

#[test]
fn a_list_of_pods_that_never_ends_stalls_the_judgement() {
    let site = install();
    let page = json!({"metadata": {"continue": "more"}, "items": []});
    let proxy = Proxy::start(&site.server_identity(), move |request| {
        match request.path.ends_with("/pods") && !request.query.contains("labelSelector") {
            true => Action::Answer(200, page.clone()),
            false => Action::Pass,
        }
    });
    site.spawn_replica(proxy.api(), &[]);
    settled(site.admin());
    site.store_policy(&blunder()).succeeds();
    trouble(site.admin(), &["unjudged"]).stdout_has("the answer has more than 8000 pages");
}
