//! `annotate`, and `--expires` where no server runs.

use nodestamp_tests::RECORD;
use serde_json::json;

use crate::stage::{Space, admin, command, node, run};

#[test]
fn annotations_take_any_text_and_are_changed_removed_and_listed() {
    let space = Space::new();
    let path = space.config_map("c", &[]);
    let text = "a=b, \"c\"\n~/é-";
    let first = space.command(admin(), "annotate cm c old=1");
    first
        .args([format!("example.com/note={text}")])
        .output()
        .succeeds();
    let output = space.run("annotate cm/c old- absent- new=2").succeeds();
    assert_eq!(
        output.stdout,
        "configmap/c changed\n  + annotation new\n  - annotation old\n"
    );
    assert_eq!(
        admin().get(&path).succeeds()["metadata"]["annotations"],
        json!({"example.com/note": text, "new": "2"})
    );
    space.run("annotate cm c --list").stdout_has("  new=2\n");
    let refused = space.run("annotate cm c new=3 --overwrite=false");
    refused.exits(1).stderr_has("already has another value");
}

#[test]
fn a_secrets_annotations_are_not_shown() {
    let space = Space::new();
    space.create_secret(&json!({"metadata": {"name": "s", "annotations": {"copy": "hunter2"}}}));
    for flags in [
        "--list",
        "--list -o json",
        "new=hunter2 -o json",
        "new- -o yaml",
    ] {
        let output = space.run(&format!("annotate secret s {flags}")).succeeds();
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
    }
}

#[test]
fn replacing_a_nodes_annotations_spares_the_record() {
    let name = node(&[], &[]);
    run(admin(), &format!("annotate node {name} a=1")).succeeds();
    let set = run(admin(), &format!("label node {name} b=1 --expires 1h"));
    set.succeeds()
        .stderr_has("only `nodestamp policy sync` would remove this");
    run(admin(), &format!("annotate node {name} --replace")).succeeds();
    let annotations = admin().node(&name)["metadata"]["annotations"].take();
    assert!(annotations["a"].is_null() && annotations[RECORD].is_string());
}

#[test]
fn an_expiry_that_cannot_work_is_refused_before_any_write() {
    let (space, name) = (Space::new(), node(&[], &[]));
    space.config_map("c", &[]);
    let other_kind = space.run("label cm c a=1 --expires 1h");
    other_kind
        .exits(1)
        .stderr_has("only the keys of a node can expire");
    let before = admin().node(&name);
    for (words, code, message) in [
        ("a:NoSchedule --expires 4", 2, "give a duration"),
        (
            "a:NoSchedule --expires 2020-01-01T00:00:00Z",
            2,
            "not in the future",
        ),
        ("a- --expires 1h", 2, "needs a key to set"),
        (
            "node.kubernetes.io/out-of-service:NoSchedule --expires 1h",
            1,
            "cannot expire",
        ),
    ] {
        let output = command(admin(), &format!("taint {name} {words}")).output();
        output.exits(code).stderr_has(message);
    }
    assert_eq!(admin().node(&name), before);
}
