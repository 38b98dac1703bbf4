use nodestamp_tests::{Cluster, NAMESPACE, Options, paths, programs};
use serde_json::json;

#[test]
fn the_plain_manifests_are_the_charts_and_apply_to_an_empty_cluster() {
    let directory = programs::repository().join("deploy/manifests");
    let rendered = crate::chart::template(&json!({})).succeeds().stdout;
    // Helm's versions differ in the blank lines between documents.
    let lines = rendered
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# Source:"));
    let header = "# Generated from the chart by `make generate`. Do not edit.";
    let wanted: String = std::iter::once(header)
        .chain(lines)
        .flat_map(|line| [line, "\n"])
        .collect();
    let file = directory.join("nodestamp.yaml");
    if std::env::var_os("UPDATE").is_some_and(|value| value == "1") {
        std::fs::write(&file, &wanted).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == wanted,
        "deploy/manifests is stale: run `make generate`"
    );

    let cluster = Cluster::start(&Options::default());
    let applied = cluster
        .admin()
        .kubectl(&["apply", "-k", directory.to_str().unwrap()])
        .succeeds();
    assert_eq!(applied.stderr, "");
    assert_eq!(
        cluster
            .admin()
            .get(&paths::deployment(NAMESPACE, "nodestamp"))
            .succeeds()["spec"]["replicas"],
        2
    );
}
