//! Secrets whose data, or whose deletion, is kept to certain people.

use nodestamp_tests::{Api, Installation, Setup, eventually, eventually_eq, fixtures, paths};
use serde_json::json;

use crate::support::*;

const POLICY: &str = "version: 1
secrets:
  - {name: throwaway, match: {names: ['tmp-*']}, labels: {present: {scratch: ''}}}
  - name: vault
    match: {names: ['*db'], selector: '!scratch'}
    protect: {data: true, delete: true, allow: {groups: [platform]}}
  - {name: keep, match: {names: [kept]}, protect: {delete: true}}
  - {name: frozen, match: {names: [frozen]}, protect: {data: true}}
";

fn create(api: &Api, namespace: &str, name: &str) -> String {
    let secret = fixtures::secret(name, &[("k", "v")]);
    api.create(&paths::secrets(namespace), &secret).succeeds();
    paths::secret(namespace, name)
}

#[test]
fn only_those_allowed_change_a_protected_secrets_data() {
    let site = Installation::with_policy(POLICY);
    let user = editor(&site, &[]);
    let path = create(&user, "default", "db");
    for (key, answer) in [
        (
            "k",
            user.merge_patch(&path, &json!({"stringData": {"k": "w"}})),
        ),
        ("k", user.merge_patch(&path, &json!({"data": null}))),
        ("k", user.put(&path, &fixtures::secret("db", &[("k", "")]))),
        (
            "new",
            user.apply(&path, &fixtures::secret("db", &[("new", "")])),
        ),
    ] {
        let why = format!(
            r#"rule "vault": the key "{key}" is protected, and only group platform may change it"#
        );
        assert_has(&answer.refused(403), &why);
    }
    relabel(&user, &path, json!({"own": "1"})).succeeds();
    user.put(&path, &fixtures::secret("db", &[("k", "v")]))
        .succeeds();
    let change = json!({"stringData": {"k": "w"}});
    editor(&site, &["platform"])
        .merge_patch(&path, &change)
        .succeeds();

    user.merge_patch(&create(&user, "default", "kept"), &change)
        .succeeds();
    user.delete(&create(&user, "default", "frozen")).succeeds();
}

#[test]
fn a_protected_secret_survives_a_deletion_single_or_by_collection() {
    let site = Installation::with_policy(POLICY);
    let (user, secrets) = (editor(&site, &[]), paths::secrets("default"));
    let path = create(&user, "default", "db");
    let unprotected = create(&user, "default", "cache");
    for path in [&path, &secrets] {
        assert_has(
            &user.delete(path).refused(403),
            r#"rule "vault": the Secret "db" is protected, and only group platform may delete it"#,
        );
    }
    let denied = |line: &str| {
        ["denied", "user", "editor", "vault"]
            .iter()
            .all(|part| line.contains(part))
    };
    eventually("the log has the user and the rule", || {
        site.replica(0).log().lines().any(denied)
    });
    user.get(&path).succeeds();
    // The API server deletes a collection one by one, and does not take that back.
    user.get(&unprotected).refused(404);
    editor(&site, &["platform"]).delete(&secrets).succeeds();
    user.get(&path).refused(404);
}

#[test]
fn a_label_does_not_take_a_secret_out_of_its_protection() {
    let site = Installation::with_policy(NO_RULES);
    let user = editor(&site, &[]);
    let [path, throwaway] = ["db", "tmp-db"].map(|name| create(&user, "default", name));
    site.set_policy(POLICY);

    assert_has(
        &relabel(&user, &path, json!({"scratch": ""})).refused(403),
        "only group platform may take it out of the rule's selector",
    );
    // Here it is the policy that adds the label.
    let edited = relabel(&user, &throwaway, json!({"own": "1"})).succeeds();
    assert_eq!(label(&edited, "scratch"), Some(""));

    relabel(&editor(&site, &["platform"]), &path, json!({"scratch": ""})).succeeds();
    let entering = json!({"metadata": {"labels": null}, "stringData": {"k": "w"}});
    assert_has(
        &user.merge_patch(&path, &entering).refused(403),
        r#"the key "k" is protected"#,
    );
    user.delete(&path).succeeds();
}

#[test]
fn a_protected_secret_goes_with_its_namespace_but_not_with_an_owner() {
    let site = Installation::start(Setup::policy(POLICY).with_controllers());
    let admin = site.admin();
    let namespace = admin.new_namespace("doomed");
    let path = create(admin, &namespace, "kept");
    assert_has(&admin.delete(&path).refused(403), "no one may delete it");

    let denials = || site.metric("nodestamp_reviews_total", &[("outcome", "denied")]);
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"});
    admin
        .merge_patch(&path, &json!({"metadata": {"ownerReferences": [owner]}}))
        .succeeds();
    eventually("the garbage collector is denied too", || denials() > 1.0);
    admin.get(&path).succeeds();

    admin.delete(&paths::namespace(&namespace)).succeeds();
    eventually_eq(|| admin.get(&paths::namespace(&namespace)).code, 404);
}

#[test]
fn a_foreground_deletion_waits_for_a_protected_secret_until_the_collector_is_allowed() {
    const COLLECTOR: &str = "system:serviceaccount:kube-system:generic-garbage-collector";
    let site = Installation::start(Setup::policy(POLICY).with_controllers());
    let admin = site.admin();
    let owner = json!({"metadata": {"name": "owner"}});
    let uid = admin
        .create(&paths::configmaps("default"), &owner)
        .succeeds()["metadata"]["uid"]
        .take();
    let mut secret = fixtures::secret("kept", &[]);
    secret["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid, "blockOwnerDeletion": true}]);
    admin.create(&paths::secrets("default"), &secret).succeeds();

    let owner = paths::configmap("default", "owner");
    admin
        .delete(&format!("{owner}?propagationPolicy=Foreground"))
        .succeeds();
    let advice = format!(
        "whose foreground deletion waits for it, unless protect.allow.users has {COLLECTOR}"
    );
    eventually("the denial says why", || {
        site.replica(0).log().contains(&advice)
    });
    admin.get(&owner).succeeds();

    site.set_policy(&POLICY.replace(
        "{delete: true}",
        &format!("{{delete: true, allow: {{users: ['{COLLECTOR}']}}}}"),
    ));
    eventually_eq(|| admin.get(&owner).code, 404);
}
