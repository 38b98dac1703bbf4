//! `policy test`, and `policy plan` as a CI job uses it.

use std::fs;

use nodestamp_tests::{Output, Run, fixtures, programs, scratch_dir};
use serde_json::json;

use crate::stage::*;

const POLICY: &str = "version: 2
nodes:
  - name: gpu
    match: {selector: pool=gpu}
    taints: {present: ['dedicated=gpu:NoSchedule']}
  - name: fixed
    protect: {labels: [pool]}
  - name: driver
    match: {names: [new-*]}
    gate: {taint: 'readiness.k8s.io/driver:NoSchedule', until: [{condition: Driver=True}]}
secrets:
  - {name: hygiene, trailingNewline: deny}
";

/// Runs `line` beside the policy, a test file `t.yaml` with this content, and saved objects.
fn in_folder(content: impl AsRef<[u8]>, line: &str) -> Output {
    let dir = scratch_dir("suite");
    let nodes = [
        node("gpu-1", &[("pool", "gpu")], &[]),
        node("web-1", &[], &[]),
    ];
    let mut pod = fixtures::pod("train", "gpu-1");
    pod["metadata"]["namespace"] = "ml".into();
    pod["spec"]["nodeSelector"] = json!({"pool": "gpu"});
    let [gpu, web] = &nodes;
    fs::write(dir.join("t.yaml"), content).unwrap();
    for (name, content) in [
        ("policy.yaml", POLICY.to_owned()),
        ("gpu.json", gpu.to_string()),
        ("nodes.json", format!("{gpu}\n{web}")),
        ("cluster.json", format!("{gpu}\n{web}\n{pod}")),
    ] {
        fs::write(dir.join(name), content).unwrap();
    }
    Run::nodestamp()
        .args(line.split(' '))
        .current_dir(&dir)
        .output()
}

fn suite(tests: &[&str]) -> String {
    let tests = tests.iter().enumerate();
    let tests = tests.map(|(number, test)| format!("- {{name: t{number}, {test}}}\n"));
    format!("policy: policy.yaml\ntests:\n{}", String::from_iter(tests))
}

#[test]
fn every_example_has_a_test_file_that_passes() {
    let examples = programs::repository().join("deploy/examples");
    let mut files = Vec::new();
    for example in examples.read_dir().unwrap().map(|entry| entry.unwrap()) {
        let name = example.file_name().into_string().unwrap();
        let (file, policy) = match example.path().is_dir() {
            _ if name == "tests" => continue,
            true => (format!("{name}.yaml"), format!("{name}/policy.yaml")),
            false => (name.clone(), name.clone()),
        };
        let file = examples.join("tests").join(file);
        let text = fs::read_to_string(&file).unwrap_or_default();
        assert!(
            text.contains(&format!("\npolicy: ../{policy}\n")),
            "{name} has no test file"
        );
        files.push(file);
    }
    let run = Run::nodestamp().args(["policy", "test"]).args(files);
    run.output().succeeds().stdout_has(" 0 failed");
}

#[test]
fn each_kind_of_expectation_passes_when_right_and_shows_what_it_got_when_wrong() {
    let moved = "old: gpu.json, node: {name: gpu-1, labels: {pool: web}}";
    let leaky = "secret: {name: s, annotations: {copy: canary}, data: {a: canary}}";
    let cases = [
        (
            "node: gpu.json",
            "taints: ['dedicated=gpu:NoSchedule']",
            "taints: ['dedicated=x:NoSchedule']",
            "taint dedicated=gpu:NoSchedule",
        ),
        (
            "node: gpu.json",
            "absent: {taints: ['*:NoExecute']}",
            "absent: {taints: ['ded*']}",
            "taint dedicated=gpu:NoSchedule",
        ),
        (
            "node: {name: n, labels: {v: 1.10}}",
            "labels: {v: '1.10'}",
            "labels: {v: 1.1}",
            "label v=1.10",
        ),
        (
            "node: gpu.json",
            "absent: {labels: [legacy]}",
            "absent: {labels: [pool]}",
            "label pool=gpu",
        ),
        (
            "node: gpu.json",
            "denied: false",
            "denied: true",
            "no denial",
        ),
        (moved, "denied: fixed", "denied: gpu", "rule \"fixed\""),
        (
            moved,
            "denied: true",
            "labels: {pool: web}",
            "rule \"fixed\"",
        ),
        (
            "node: gpu.json",
            "warnings: []",
            "warnings: [undid]",
            "no warning",
        ),
        (
            "node: {name: new-1, conditions: [{type: Driver, status: True}]}",
            "absent: {taints: ['*']}",
            "taints: ['readiness.k8s.io/driver:NoSchedule']",
            "no taint",
        ),
        (
            leaky,
            "annotations: {copy: canary}",
            "absent: {annotations: [copy]}",
            "a value that is not shown",
        ),
        (
            "objects: cluster.json",
            "held: gpu",
            "held: false",
            "gpu: stranded",
        ),
        (
            "objects: cluster.json",
            "consequences: [stranded]",
            "consequences: []",
            "stranded: pod ml/train",
        ),
        (
            "objects: nodes.json",
            "changed: 1",
            "changed: 0",
            "changed: 1",
        ),
        // Without pods, nothing can be ruled out.
        (
            "objects: nodes.json",
            "changed: 1",
            "consequences: []",
            "cannot tell",
        ),
        (
            "objects: nodes.json",
            "changed: 1",
            "held: false",
            "cannot tell",
        ),
    ];
    for (case, right, wrong, got) in cases {
        let tests = [right, wrong].map(|expect| format!("{case}, expect: {{{expect}}}"));
        let output = in_folder(suite(&[&tests[0], &tests[1]]), "policy test t.yaml");
        let output = output
            .exits(1)
            .stdout_has("ok      t0")
            .stdout_has("FAILED  t1 (line 4)\n    expected  ");
        assert!(
            output.stdout.contains(got) && !output.stdout.contains("canary"),
            "{wrong}: {output:?}"
        );
    }
}

#[test]
fn a_test_sets_the_time() {
    let young = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "new-1", "creationTimestamp": "2031-01-01T00:00:00Z"}});
    let path = file(young);
    let at = |time, expect| {
        format!("now: '2031-01-01T{time}Z', old: {path}, node: {path}, expect: {{{expect}}}")
    };
    let gated = at("00:05:00", "taints: ['readiness.k8s.io/driver:NoSchedule']");
    let too_old = at("00:15:00", "absent: {taints: ['*']}");
    in_folder(suite(&[&gated, &too_old]), "policy test t.yaml").succeeds();
}

#[test]
fn a_test_that_could_never_fail_is_an_error_with_its_place() {
    for (test, cause) in [
        ("node: gpu.json", "it expects nothing"),
        ("node: gpu.json, expect: {}", "it expects nothing"),
        (
            "node: gpu.json, expect: {labels: {}, absent: {taints: []}}",
            "it expects nothing",
        ),
        ("node: gpu.json, expect: {taints: []}", "expects nothing"),
        (
            "node: gpu.json, expect: {absent: {labels: [pool=gpu]}}",
            "invalid key",
        ),
        (
            "node: gpu.json, expect: {held: false}",
            "only with `objects`",
        ),
        (
            "node: gpu.json, expect: {denied: true, labels: {a: b}}",
            "leaves no object",
        ),
        (
            "node: gpu.json, expect: {lables: {a: b}}",
            "did you mean \"labels\"",
        ),
        (
            "node: gpu.json, now: noon, expect: {denied: false}",
            "invalid time",
        ),
        ("objects: cluster.json, expect: {}", "it expects nothing"),
        (
            "objects: cluster.json, expect: {consequences: [stranding]}",
            "did you mean \"stranded\"",
        ),
        ("expect: {denied: false}", "exactly one of"),
    ] {
        in_folder(suite(&[test]), "policy test t.yaml")
            .exits(2)
            .stderr_has(cause)
            .stderr_has("line 3");
    }
    for (text, cause) in [
        ("", "the test file is empty".to_owned()),
        (
            "policy: policy.yaml\ntests: []",
            "the file has no tests".into(),
        ),
        (
            "policy: policy.yaml\ntests:\n# - name: later\n",
            "the file has no tests".into(),
        ),
        (
            &suite(&["node: missing.json, expect: {denied: false}"]),
            "test \"t0\": missing.json".into(),
        ),
    ] {
        in_folder(text, "policy test t.yaml")
            .exits(2)
            .stderr_has(&cause);
    }
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let text = suite(&["node: gpu.json, expect: {labels: {pool: gpu}}"]);
    let text = format!("\u{feff}# note\n\n{text}").replace('\n', "\r\n");
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.into_bytes(), utf16] {
        in_folder(saved, "policy test t.yaml")
            .succeeds()
            .stdout_has("1 passed");
    }
}

#[test]
fn junit_keeps_names_and_values_as_text() {
    let text = r#"{policy: policy.yaml, tests: [
      {name: "<a> & \"b\"\e", node: {name: n, annotations: {k: "]]></failure>"}}, expect: {annotations: {k: v}}},
      {name: fine, node: gpu.json, expect: {denied: false}}]}"#;
    let failure = "expected annotation k=v, got annotation k=]]&gt;&lt;/failure&gt;";
    let expected = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nodestamp" tests="2" failures="1">
  <testsuite name="t.yaml" tests="2" failures="1">
    <testcase name="&lt;a&gt; &amp; &quot;b&quot;\u{{1b}}" classname="t.yaml" file="t.yaml" line="2">
      <failure message="{failure}">{failure}</failure>
    </testcase>
    <testcase name="fine" classname="t.yaml" file="t.yaml" line="3"/>
  </testsuite>
</testsuites>
"#
    );
    assert_eq!(
        in_folder(text, "policy test t.yaml -o junit")
            .exits(1)
            .stdout,
        expected
    );
}

#[test]
fn markdown_has_the_verdict_and_the_hold_ids_before_the_folded_details() {
    let line = "policy plan -f policy.yaml --objects cluster.json --fail-on held -o";
    let id = in_folder("", &format!("{line} json")).exits(1).json()["holds"][0]["id"].clone();
    let text = in_folder("", &format!("{line} markdown")).exits(1).stdout;
    let (open, folded) = text.split_once("<details>").unwrap();
    assert!(
        open.starts_with("### nodestamp: failed: changes, with 1 hold\n"),
        "{text}"
    );
    assert!(
        open.contains(&format!(
            "| `{}` | `gpu` | stranded | 1 |",
            id.as_str().unwrap()
        )),
        "{text}"
    );
    assert!(open.contains("stranded: pod ml/train"), "{text}");
    assert!(
        folded.contains("\n+ taint dedicated=gpu:NoSchedule"),
        "{text}"
    );
}

#[test]
fn a_plan_shows_the_warnings_of_check() {
    let risky =
        policy(&["{name: gpu, match: {selector: pool=gpu}, taints: {present: ['a:NoSchedule']}}"]);
    let plan = |format| {
        in_folder(
            &risky,
            &format!("policy plan -f t.yaml --objects cluster.json -o {format}"),
        )
        .succeeds()
    };
    plan("text").stderr_has("[kubelet-controlled]");
    plan("markdown")
        .stdout_has("<summary>1 warning</summary>")
        .stdout_has("[kubelet-controlled]");
    assert_eq!(
        plan("json").json()["warnings"][0]["id"],
        "kubelet-controlled"
    );
}

#[test]
fn show_prints_the_stored_policy_or_else_the_last_good_one() {
    let text = format!("# Ours.\n{}", dedicated());
    let site = nodestamp_tests::Installation::with_policy(&text);
    let admin = site.admin();
    settled(admin);
    assert_eq!(
        run(admin, "policy show").succeeds().stdout.trim_end(),
        text.trim_end()
    );
    admin
        .kubectl(&["delete", "cm", "nodestamp-policy", "-n", "nodestamp-system"])
        .succeeds();
    let shown = nodestamp_tests::eventually_some("the last good policy is stored", || {
        Some(run(admin, "policy show")).filter(|output| output.stdout.trim_end() == text.trim_end())
    });
    shown
        .succeeds()
        .stderr_has("the last good policy, as the stored one is missing");
}

#[test]
fn no_command_that_reads_saved_objects_shows_a_secrets_value() {
    let mut secret = fixtures::secret("db", &[("password", "canary-xq7\n")]);
    secret["metadata"]["namespace"] = "shop".into();
    secret["metadata"]["annotations"] = json!({"copy": "canary-xq7"});
    let objects = file(format!(
        "{secret}\n{}",
        node("n", &[("pool", "gpu")], &[DEDICATED])
    ));
    let admitted = file(
        secret
            .to_string()
            .replace("Y2FuYXJ5LXhxNwo=", "Y2FuYXJ5LXhxNw=="),
    );
    let tests = suite(&[
        &format!("secret: {}, expect: {{denied: false}}", file(&secret)),
        &format!("secret: {admitted}, expect: {{annotations: {{copy: other}}}}"),
        &format!("objects: {objects}, expect: {{changed: 9}}"),
    ]);
    let saved = |command| format!("{command} --objects {objects}");
    for (line, shown) in [
        (saved("nodes --full"), DEDICATED),
        (saved("nodes -o json"), DEDICATED),
        (saved("policy init"), DEDICATED),
        (
            saved("policy plan -f policy.yaml -o markdown --full"),
            "secret/db",
        ),
        ("policy test t.yaml".into(), "0 passed, 3 failed"),
        ("policy test t.yaml -o junit".into(), "failures=\"3\""),
        ("policy test t.yaml -o json".into(), "annotation copy"),
    ] {
        let output = in_folder(&tests, &line).stdout_has(shown);
        let printed = output.stdout + &output.stderr;
        // The second is the value's start in base64.
        assert!(
            !printed.contains("canary") && !printed.contains("Y2FuYXJ5"),
            "{printed}"
        );
    }
}
