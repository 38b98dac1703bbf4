use std::fs;

use nodestamp_tests::{Standalone, eventually, eventually_eq};

use crate::{POLICY, REVIEW, patch};

#[test]
fn an_edit_takes_effect_however_it_is_saved_and_a_bad_one_changes_nothing() {
    let server = Standalone::start(POLICY, &[]);
    let edited =
        format!("\u{feff}# edited\n\n{}", POLICY.replace("gpu", "tpu")).replace('\n', "\r\n");
    let utf16: Vec<_> = edited.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&server.policy_file, utf16).unwrap();
    let is_edited = || patch(server.post("/mutate", REVIEW)).contains("\"tpu\"");
    eventually("the edit is in force", is_edited);

    let gate = "{version: 1, nodes: [{name: g, gate: {taint: 'a:NoSchedule', until: [{condition: Ready}]}}]}";
    for (content, cause) in [
        (
            Some("version: 1\nnode: []"),
            "line 2, column 1: unknown field",
        ),
        (Some(""), "the policy is empty"),
        (Some(gate), "without a cluster"),
        (None, "cannot read"),
    ] {
        match content {
            Some(content) => fs::write(&server.policy_file, content),
            None => fs::remove_file(&server.policy_file),
        }
        .unwrap();
        eventually(&format!("the log says {cause}"), || {
            server.log().contains(cause)
        });
        assert!(is_edited() && server.is_ready());
        assert_eq!(server.metric("nodestamp_policy_current", &[]), 0.0);
    }

    fs::write(&server.policy_file, POLICY).unwrap();
    eventually_eq(|| server.metric("nodestamp_policy_current", &[]), 1.0);
    assert!(!is_edited());
}

#[test]
fn with_no_good_policy_every_write_passes_unchanged() {
    let server = Standalone::start("nonsense", &[]);
    let response = server.post("/mutate", REVIEW).succeeds()["response"].take();
    assert_eq!(
        (&response["allowed"], response.get("patch")),
        (&true.into(), None)
    );
    assert_eq!(server.metric("nodestamp_policy_loaded", &[]), 0.0);
}

#[test]
fn an_edit_of_an_included_file_takes_effect() {
    let server = Standalone::start(POLICY, &[]);
    let team = std::path::Path::new(&server.policy_file).with_file_name("followed.yaml");
    let main = "{version: 1, include: [{file: followed.yaml, within: {keys: [team]}}]}";
    fs::write(&server.policy_file, main).unwrap();
    eventually("the file is missed", || {
        server.log().contains("cannot read")
    });
    for value in ["first", "second"] {
        let rules = format!("nodes: [{{name: t, labels: {{present: {{team: {value}}}}}}}]");
        fs::write(&team, rules).unwrap();
        eventually("the edit is in force", || {
            patch(server.post("/mutate", REVIEW)).contains(value)
        });
    }
}
