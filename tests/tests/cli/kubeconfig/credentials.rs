//! Tokens, passwords and impersonation, and which credential wins.

use nodestamp_tests::{Action, Cluster, Proxy};
use serde_json::json;

use super::table::*;
use crate::stage::admin;

#[test]
fn a_token_file_wins_over_the_token_beside_it() {
    let file = json!({"tokenFile": "token"});
    let bobs = format!("{}\n", BOB.token);
    agree([
        row("a newline")
            .user(file.clone())
            .file("token", &*bobs)
            .runs_as(&BOB.user),
        row("CRLF")
            .user(file.clone())
            .file("token", bobs.replace('\n', "\r\n"))
            .runs_as(&BOB.user),
        row("a stale token")
            .and_user(file.clone())
            .file("token", &*bobs)
            .runs_as(&BOB.user),
        row("a token, and no file").and_user(file.clone()),
        row("a token, and an empty file")
            .and_user(file.clone())
            .file("token", ""),
        row("an empty file")
            .user(file)
            .file("token", "")
            .fails("cannot read the tokenFile: it is empty"),
        row("a token in place of the path")
            .user(json!({"tokenFile": "hunter2"}))
            .fails("cannot read the tokenFile: No such file"),
    ]);
}

#[test]
fn credentials_combine_or_conflict_alike() {
    agree([
        row("a certificate and a token")
            .and_user(certificate_of(&CAROL))
            .runs_as("carol"),
        row("a key without a certificate").and_user(json!({"client-key-data": base64(&CAROL.key)})),
        row("--token over a token")
            .flags(&format!("--token {}", BOB.token))
            .runs_as(&BOB.user),
        row("a wrong token")
            .user(json!({"token": "hunter2"}))
            .fails("401 Unauthorized"),
        row("a token and a password")
            .and_user(json!({"username": "a", "password": "hunter2"}))
            .fails("has both a token and a username or password"),
        row("a removed provider")
            .user(json!({"auth-provider": {"name": "gcp"}}))
            .fails("use gke-gcloud-auth-plugin"),
    ]);
}

#[test]
fn impersonation_needs_a_user() {
    let root = certificate_of(&Cluster::shared().ca().client("root", &["system:masters"]));
    let root = |name| row(name).user(root.clone());
    agree([
        root("in the file")
            .and_user(json!({"as": "dave", "as-user-extra": {"a.example/b c": ["d"]}}))
            .runs_as("dave"),
        root("in flags")
            .flags("--as dave --as-uid 7 --as-group a")
            .runs_as("dave"),
        root("a group alone")
            .flags("--as-group a")
            .fails("needs a user"),
        root("a UID alone")
            .and_user(json!({"as-uid": "7"}))
            .fails("needs a user"),
    ]);
}

/// The API server's refusal names only the user, so a front notes the rest.
#[test]
fn the_path_and_the_headers_are_kubectls() {
    let front = Proxy::start(admin(), |_| Action::Status(403));
    let front_config: serde_json::Value =
        serde_json::from_slice(&std::fs::read(front.api().kubeconfig()).unwrap()).unwrap();
    let row = || {
        row("")
            .cluster(front_config["clusters"][0]["cluster"].clone())
            .user(json!({"token": "t"}))
    };
    let acting = json!({"as": "dave", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"a.example/b c": ["é"]}});
    let gateway = format!("{}/k8s/clusters/c-1/?x=y", front.api().url());
    let (plain, extra) = (
        "accept-encoding=gzip authorization=Bearer t",
        "impersonate-extra-a.example%2fb%20c=é",
    );
    for (row, prefix, headers) in [
        (
            row().cluster(json!({"server": gateway})),
            "/k8s/clusters/c-1",
            plain.to_owned(),
        ),
        (
            row().cluster(json!({"disable-compression": true})),
            "",
            "authorization=Bearer t".into(),
        ),
        (
            row().flags("--disable-compression"),
            "",
            "authorization=Bearer t".into(),
        ),
        (
            row().user(json!({"username": "a"})),
            "",
            format!("accept-encoding=gzip authorization=Basic {}", base64("a:")),
        ),
        (
            row().and_user(acting.clone()).flags("--as erin"),
            "",
            format!(
                "{plain} {extra} impersonate-group=a impersonate-group=b impersonate-uid=7 impersonate-user=erin"
            ),
        ),
        (
            row().and_user(acting).flags("--as-group c --as-uid 8"),
            "",
            format!("{plain} {extra} impersonate-group=c impersonate-uid=8 impersonate-user=dave"),
        ),
    ] {
        for program in PROGRAMS {
            let before = front.requests().len();
            row.command(program, &row.write()).output().exits(1);
            let request = front.requests().split_off(before).pop().unwrap();
            let mut seen: Vec<_> = request
                .headers
                .iter()
                .map(|(name, value)| {
                    format!("{name}={}", String::from_utf8_lossy(value.as_bytes()))
                })
                .filter(|header| {
                    ["accept-encoding", "authorization", "impersonate"]
                        .iter()
                        .any(|it| header.starts_with(it))
                })
                .collect();
            seen.sort();
            assert_eq!(seen.join(" "), headers, "{program:?}");
            let path = format!("{prefix}/api/v1/namespaces/default/configmaps");
            assert_eq!(request.path.trim_end_matches("/ghost"), path, "{program:?}");
        }
    }
}
