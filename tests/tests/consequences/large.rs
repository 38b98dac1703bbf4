//! A cluster with too many nodes for a command to read all of it unasked.

use nodestamp_tests::{Action, Proxy, fixtures, paths};
use serde_json::json;

use crate::stage::*;

#[test]
fn it_reads_more_only_while_something_seems_stranded_and_says_it_in_few_lines() {
    let stage = Stage::new();
    for number in 0..40 {
        let pool = if number < 38 { "web" } else { "db" };
        stage.node(&format!("n{number:02}"), &[("pool", pool)]);
    }
    let in_pool = json!({"nodeSelector": {"pool": "db"}});
    for number in 0..30 {
        let name = format!("db{number}");
        stage.pod(
            &name,
            &format!("StatefulSet/{name}"),
            "n39",
            in_pool.clone(),
        );
    }
    // Its pod is elsewhere, so it is first met as a template.
    let pinned = json!({"nodeSelector": {"kubernetes.io/hostname": "n20"}});
    let mut deployment = fixtures::daemon_set("pinned", &[]);
    deployment["kind"] = "Deployment".into();
    deployment["spec"]["template"]["spec"] = pod_spec(pinned.clone());
    (stage.admin.create(&paths::deployments(SHOP), &deployment)).succeeds();
    stage.pod("pinned-1", "ReplicaSet/pinned-5d9c", "n21", pinned);
    stage.pod("web-1", "ReplicaSet/web-5d9c", "n10", json!({}));
    stage.pod("web-2", "ReplicaSet/web-5d9c", "n11", json!({}));

    let proxy = Proxy::start(stage.admin, |_| Action::Pass);
    let whole_lists = |line: &str| {
        proxy.forget_requests();
        let output = command(proxy.api(), &format!("{line} --dry-run -o json")).output();
        let is_whole = |kind: &&str| {
            let lists_all =
                |query: &str| query.contains("limit=500") && !query.contains("Selector");
            let mut requests = proxy.requests().into_iter();
            requests.any(|it| it.path == format!("/api/v1/{kind}") && lists_all(&it.query))
        };
        let lists: Vec<_> = ["nodes", "pods"].into_iter().filter(is_whole).collect();
        (output.succeeds().json(), lists)
    };
    for node in ["n05", "n39"] {
        let (report, lists) = whole_lists(&format!("taint {node} a:NoSchedule"));
        assert_eq!((summary(&report).len(), lists), (0, vec![]), "{node}");
    }
    let (report, lists) = whole_lists("taint n20 a:NoSchedule");
    assert_eq!(summary(&report), ["stranded Deployment pinned"]);
    assert_eq!(
        (report["consequences"][0].get("idle"), lists),
        (None, vec!["nodes"])
    );
    let (report, _) = whole_lists("taint n10 a:NoExecute");
    let message = report["consequences"][0]["message"].as_str().unwrap();
    assert!(
        message.starts_with("deployment shop/web loses 1 pod: "),
        "{message}"
    );

    let output = stage.run("taint --all a:NoExecute -o json").exits(1);
    assert!(output.stderr.lines().count() < 40, "{output:?}");
    let output = output
        .stderr_has("and 18 more pods; --dry-run lists them")
        .stderr_has("stranded: and 27 more; -o json lists them");
    assert_eq!(summary(&output.json()).len(), 1 + 32 + 32);
}
