use nodestamp_tests::installation::POLICY_PATH;
use nodestamp_tests::{Installation, Setup, eventually_eq};

use crate::stage::*;

#[test]
fn while_paused_nothing_changes_and_resume_catches_up() {
    let site = Installation::with_policy(&dedicated());
    let admin = site.admin();
    run(admin, "resume --exit-code")
        .succeeds()
        .stdout_has("unchanged");
    run(admin, "pause --dry-run")
        .succeeds()
        .stdout_has("changed (dry run)");
    run(admin, "pause --exit-code")
        .exits(3)
        .stderr_has("until `nodestamp resume`");
    run(admin, "pause --exit-code")
        .succeeds()
        .stdout_has("unchanged");
    eventually_eq(|| site.metric("nodestamp_paused", &[]), 1.0);

    add_nodes(admin, 1);
    trouble(admin, &["paused"]).stdout_has("nodestamp resume");
    run(admin, "policy plan --exit-code")
        .succeeds()
        .stdout_has("audit: + taint dedicated=gpu:NoSchedule (1 node)")
        .stdout_has("paused: ");
    assert!(admin.taints("n00").is_empty());

    run(admin, "resume --exit-code").exits(3);
    eventually_eq(|| admin.taints("n00"), [DEDICATED]);
    settled(admin);
}

#[test]
fn pausing_works_while_the_stored_policy_is_invalid_or_deleted() {
    let site = Installation::start(Setup {
        replicas: 0,
        ..Setup::policy("version: 1\nnodez: []\n")
    });
    let admin = site.admin();
    site.start_replica();
    site.wait_until_reached();
    trouble(admin, &["invalid-policy"])
        .stdout_has("line 2, column 1: unknown field \"nodez\"")
        .stdout_has("nothing is enforced");
    run(admin, "policy plan")
        .exits(1)
        .stderr_has("is invalid: line 2");
    let paused = || site.metric("nodestamp_paused", &[]);
    run(admin, "pause").succeeds();
    eventually_eq(paused, 1.0);
    run(admin, "resume").succeeds();
    eventually_eq(paused, 0.0);

    site.set_policy(&dedicated());
    admin.delete(POLICY_PATH).succeeds();
    run(admin, "resume")
        .succeeds()
        .stderr_has("there is no stored policy");
    run(admin, "pause").succeeds().stdout_has("created");
    eventually_eq(paused, 1.0);
    run(admin, "resume").succeeds();
    eventually_eq(paused, 0.0);
}
