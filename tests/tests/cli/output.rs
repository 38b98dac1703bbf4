//! The output formats, and what never reaches them.

use std::process::Stdio;

use nodestamp_tests::{Action, Proxy, fixtures, paths};
use serde_json::{Value, json};

use crate::evictions::occupied_node;
use crate::stage::{Space, admin, command, node, pool, run};

/// Scripts depend on this shape: a later release may add to the file, and must change nothing in it.
#[test]
fn the_json_report_keeps_its_shape() {
    let (name, space) = occupied_node();
    admin()
        .merge_patch(
            &paths::node(&name),
            &json!({"spec": {"taints": [fixtures::taint("a=1:NoSchedule")]}}),
        )
        .succeeds();
    space.config_map("c", &[]);
    let reports = [
        space
            .run(&format!(
                "taint {name} ghost a=2:NoSchedule b:NoExecute --dry-run -o json"
            ))
            .exits(1),
        space
            .run("secret apply s --from-literal a=1 -o json")
            .succeeds(),
        space.run("secret list -o json").succeeds(),
        space
            .patch(
                "cm c --wait -o json",
                "{op: replace, path: /data/a, value: '2'}",
            )
            .succeeds(),
        space.run("label cm c --list -o json").succeeds(),
        space.run("label cm c a=1 a=2 -o json").exits(2),
    ];
    let steady = |output: &nodestamp_tests::Output| {
        let text = output
            .stdout
            .replace(&name, "gpu-1")
            .replace(&space.0, "shop");
        let mut report: Value = serde_json::from_str(&text).unwrap();
        for item in report["items"].as_array_mut().unwrap() {
            if let Some(object) = item.get_mut("object") {
                *object = json!({"kind": object["kind"]});
            }
            if let Some(seconds) = item.get_mut("waitedSeconds") {
                *seconds = (seconds.as_f64().unwrap() * 0.0).into();
            }
        }
        report
    };
    let mut actual = Value::from_iter(reports.iter().map(steady));
    // A report on nodes has gained these since.
    for field in ["consequences", "consequencesKnown"] {
        actual[0].as_object_mut().unwrap().remove(field).unwrap();
    }
    let expected: Value =
        serde_json::from_str(include_str!("../../fixtures/v1/cli-reports.json")).unwrap();
    assert!(actual == expected, "{actual:#}");
}

#[test]
fn yaml_names_and_patches_say_the_same() {
    let name = node(&[], &[]);
    let print = |format| {
        run(
            admin(),
            &format!("label node {name} a=no --dry-run -o {format}"),
        )
        .succeeds()
        .stdout
    };
    let from_yaml: Value = serde_saphyr::from_str(&print("yaml")).unwrap();
    assert_eq!(
        from_yaml,
        serde_json::from_str::<Value>(&print("json")).unwrap()
    );
    assert_eq!(print("name"), format!("node/{name}\n"));
    assert_eq!(
        print("patch"),
        "[{\"op\":\"add\",\"path\":\"/metadata/labels/a\",\"value\":\"no\"}]\n"
    );
}

#[test]
fn control_characters_from_an_object_or_the_server_are_escaped() {
    const HOSTILE: &str = "\x1b[2J\u{9b}31m\x07\u{202e}\r";
    let space = Space::new();
    let path = space.config_map("c", &[]);
    admin()
        .merge_patch(&path, &json!({"data": {"a": HOSTILE}}))
        .succeeds();
    space.create_secret(&fixtures::secret("s", &[("a", HOSTILE)]));
    let proxy = Proxy::start(admin(), |_| {
        Action::Answer(403, json!({"message": HOSTILE}))
    });
    for format in ["text", "json", "yaml"] {
        for output in [
            space
                .patch(
                    &format!("cm c --dry-run -o {format}"),
                    "{op: remove, path: /data/a}",
                )
                .succeeds(),
            space
                .run(&format!("secret list --show-values -o {format}"))
                .succeeds(),
            space
                .command(proxy.api(), &format!("label cm c a=1 -o {format}"))
                .output()
                .exits(1),
        ] {
            let printed = format!("{}{}", output.stdout, output.stderr);
            assert!(printed.contains("[2J"), "{output:?}");
            assert!(
                !printed.contains(['\x1b', '\u{9b}', '\x07', '\u{202e}', '\r']),
                "{output:?}"
            );
        }
    }
    let document = space.run("label cm c --list -o json").succeeds().json();
    assert_eq!(document["items"][0]["object"]["data"]["a"], HOSTILE);
}

#[test]
fn a_closed_pipe_is_quiet_and_the_work_is_finished() {
    let (nodes, selector) = pool(3);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = command(
        admin(),
        &format!("taint -l {selector} a:NoSchedule --concurrency 1"),
    )
    .into_command();
    let output = command
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    assert!(
        nodes
            .iter()
            .all(|name| admin().taints(name) == ["a:NoSchedule"])
    );
}

#[test]
fn verbose_logs_each_request_on_stderr() {
    let name = node(&[], &[]);
    let output = run(admin(), &format!("taint {name} a:NoSchedule -vv -v=6")).succeeds();
    let url = format!("{}{}", admin().url(), paths::node(&name));
    output
        .stderr_has(&format!("GET {url} 200 OK in "))
        .stderr_has(&format!("PATCH {url}?"));
}
