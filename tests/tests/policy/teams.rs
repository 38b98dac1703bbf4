//! A policy in several files: on disk, in its ConfigMap, and through the chart.

use std::{fs, os::unix::fs::symlink};

use nodestamp_tests::installation::POLICY_PATH;
use nodestamp_tests::{Installation, NAMESPACE, Setup, eventually, eventually_eq, scratch_dir};
use serde_json::json;

use crate::stage::*;

const MAIN: &str = "version: 1
include: [{file: ml.yaml, within: {keys: ['ml.io/*']}}]
";

fn team(taint: &str) -> String {
    format!("nodes:\n  - {{name: ml, taints: {{present: ['{taint}']}}}}\n")
}

#[test]
fn a_file_is_read_beside_the_policy_and_through_no_link_but_a_mounted_config_maps() {
    let dir = scratch_dir("teams");
    let (included, mounted) = (dir.join("ml.yaml"), dir.join("..data"));
    fs::write(dir.join("policy.yaml"), MAIN).unwrap();
    let check = || offline(&format!("policy check {}/policy.yaml", dir.display()));
    check()
        .exits(2)
        .stderr_has("policy.yaml: line 2, column 18: cannot read ml.yaml");
    fs::write(&included, team("web.io/a:NoSchedule")).unwrap();
    check().exits(2).stderr_has("ml.yaml: line 2, column 35: ");

    fs::create_dir(&mounted).unwrap();
    let elsewhere = scratch_dir("elsewhere").join("ml.yaml");
    for (target, code) in [
        (mounted.join("ml.yaml"), 0),
        (dir.join("token"), 2),
        (elsewhere, 2),
    ] {
        fs::write(&target, team("ml.io/a:NoSchedule")).unwrap();
        fs::remove_file(&included).unwrap();
        symlink(target, &included).unwrap();
        let stderr = check().exits(code).stderr;
        assert_eq!(stderr.contains("is a link to another file"), code == 2);
    }
}

#[test]
fn an_edit_of_a_team_file_is_validated_carried_out_and_kept_as_the_last_good() {
    let (first, second) = ("ml.io/a:NoSchedule", "ml.io/b:NoSchedule");
    let site = Installation::start(Setup {
        values: json!({"policy": MAIN, "policyFiles": {"ml.yaml": team(first)}}),
        ..Setup::default()
    });
    let admin = site.admin();
    add_nodes(admin, 1);
    eventually_eq(|| admin.taints("n00"), [first]);

    let store = |text: String| admin.merge_patch(POLICY_PATH, &json!({"data": {"ml.yaml": text}}));
    let refusal = store(team("web.io/a:NoSchedule")).text;
    assert!(refusal.contains("ml.yaml: line 2, column 35"), "{refusal}");
    store(team(second)).succeeds();
    eventually_eq(|| admin.taints("n00"), [second]);
    settled(admin).stdout_has("as stored");
    run(admin, "policy explain n00").stdout_has("rule ml matches");

    let last_good = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/nodestamp-last-good");
    eventually("the edit is kept", || {
        admin.get(&last_good).succeeds()["data"]["policy.yaml.ml.yaml"] == team(second)
    });
    site.kill_replicas();
    store("nodes: [".into()).succeeds();
    site.start_replica();
    site.wait_until_reached();
    add_node(admin, "late", &[], &[]);
    eventually_eq(|| admin.taints("late"), [second]);
}

#[test]
fn show_prints_each_team_file_after_the_policy() {
    let team = team("ml.io/a:NoSchedule");
    let site = Installation::start(Setup {
        replicas: 0,
        values: json!({"policy": MAIN, "policyFiles": {"ml.yaml": team}}),
        ..Setup::default()
    });
    let text = run(site.admin(), "policy show").succeeds().stdout;
    assert_eq!(text, format!("{MAIN}---\n# ml.yaml\n{team}"));
    for unusable in [text, team.clone()] {
        offline(&format!("policy check {}", file(unusable)))
            .exits(2)
            .stderr_has("unless this is a team file");
    }
    let document = run(site.admin(), "policy show -o json").succeeds().json();
    assert_eq!(document["source"], "stored");
    assert_eq!(document["files"], json!({"ml.yaml": team}));
}
