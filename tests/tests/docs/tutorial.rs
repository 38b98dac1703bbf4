//! The tutorial, block by block, on a cluster like the one that the demo leaves.

use nodestamp_tests::{Installation, Kubelet, Setup, eventually_eq, fixtures, paths};
use serde_json::json;

use crate::{page::Page, shell::Shell};

#[test]
fn each_step_comes_out_as_the_page_says() {
    let site = Installation::start(Setup {
        values: json!({"policy": include_str!("../../src/bin/demo/policy.yaml")}),
        ..Setup::default()
    });
    let admin = site.admin();
    let shell = Shell::new(admin);
    let _kubelets = [("gpu-1", "gpu"), ("web-1", "web")]
        .map(|(name, pool)| Kubelet::join(site.cluster(), name, &[("example.com/pool", pool)]));
    let mut pod = fixtures::pod("shop", "web-1");
    pod["spec"]["nodeSelector"] = json!({"example.com/pool": "web"});
    admin.ensure_namespace("default");
    admin.create(&paths::pods("default"), &pod).succeeds();
    shell.finish_joining();

    let page = Page::read("docs/tutorial.md");
    let store = page.text.lines().find(|line| line.starts_with("store()"));
    let mut blocks = page.code("sh");
    let mut step = || shell.run(&format!("{}\n{}", store.unwrap(), blocks.next().unwrap()));
    let reasons = || {
        let status = admin.nodestamp(&["status", "-o", "json"]).json();
        let holds = status["holds"].as_array().into_iter().flatten();
        let mut reasons: Vec<_> = holds.map(|hold| hold["reason"].to_string()).collect();
        reasons.sort();
        reasons.join(" ")
    };

    step()
        .succeeds()
        .stdout_has("2 nodes in 2 pools")
        .stdout_has("rule gpu-pool matches");
    step().succeeds().stdout_has("example.com/pool=web");
    step().succeeds();
    step().succeeds().stdout_has("1 passed");
    step()
        .succeeds()
        .stdout_has("+ label example.com/tier=standard")
        .stdout_has("1 of 2 nodes would change");
    step().succeeds();
    assert_eq!(
        admin.label("web-1", "example.com/tier").unwrap(),
        "standard"
    );

    step().exits(1).stdout_has("1 failed");
    step()
        .succeeds()
        .stdout_has("stranded: pod default/shop")
        .stdout_has("stranded: deployment nodestamp-system/nodestamp")
        .stderr_has("[contradiction]");
    eventually_eq(reasons, r#""closed" "stranded""#);
    step().exits(1).stdout_has("gpu-pool");
    assert!(admin.taints("web-1").is_empty());

    step().succeeds();
    assert_eq!(reasons(), "");
    assert!(admin.taints("web-1").is_empty());
    assert_eq!(blocks.next(), None);
}
