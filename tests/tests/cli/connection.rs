//! Credentials, kubeconfig files, proxies, and servers that refuse or do not answer.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nodestamp_tests::net::{Listener, Port};
use nodestamp_tests::{Cluster, Output, Run, fixtures, paths, scratch_file, unique};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::stage::{Space, admin, command, node, run};

/// The admin's kubeconfig, changed by `edit`.
fn kubeconfig(edit: impl FnOnce(&mut Value)) -> String {
    let mut config = serde_json::from_slice(&fs::read(admin().kubeconfig()).unwrap()).unwrap();
    edit(&mut config);
    scratch_file("kubeconfig", config.to_string())
}

/// Flags that find the server with no kubeconfig.
fn server_flags() -> String {
    let ca = scratch_file("ca.crt", Cluster::shared().ca().pem());
    format!("--server {} --certificate-authority {ca}", admin().url())
}

/// Asks for what `user` has no right to, because the refusal says who the server took the caller for.
fn assert_runs_as(user: &str, run: Run, flags: &str) {
    let output = run
        .args(["label", "node", "ghost", "a=1"])
        .args(flags.split_whitespace())
        .output();
    assert_one_line(
        output,
        &format!("User \"{user}\" cannot get resource \"nodes\""),
    );
}

fn assert_one_line(output: Output, cause: &str) {
    let output = output.exits(1).stderr_has(cause);
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
}

/// A token of a service account with no rights, and its user name.
fn token() -> (String, String) {
    let namespace = Space::new().0;
    (
        Cluster::shared().token(&namespace, "default"),
        format!("system:serviceaccount:{namespace}:default"),
    )
}

#[test]
fn a_client_certificate_is_used() {
    let (cert, key) = Cluster::shared().ca().client("carol", &[]).files();
    let flags = format!(
        "{} --client-certificate {cert} --client-key {key}",
        server_flags()
    );
    assert_runs_as("carol", Run::nodestamp(), &flags);
}

#[test]
fn a_token_is_used_even_over_the_kubeconfigs_certificate() {
    let (token, user) = token();
    assert_runs_as(
        &user,
        Run::nodestamp(),
        &format!("{} --token {token}", server_flags()),
    );
    assert_runs_as(&user, command(admin(), ""), &format!("--token {token}"));
    assert_one_line(
        run(admin(), "taint a b c k- --token wrong"),
        "401 Unauthorized",
    );
}

#[test]
fn an_exec_plugin_is_run_once_and_its_output_never_shown() {
    let (token, user) = token();
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let script = format!("echo run >>\"$0.runs\"\necho '{credential}'\nexit \"$STATUS\"\n");
    let plugin = scratch_file("plugin", script);
    let config = kubeconfig(|config| {
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": [plugin], "interactiveMode": "Never"});
        config["users"][0]["user"] = json!({"exec": exec});
    });
    let with_status = |status| {
        Run::nodestamp()
            .env("KUBECONFIG", &config)
            .env("STATUS", status)
    };
    assert_runs_as(&user, with_status("0"), "");
    assert_eq!(
        fs::read_to_string(format!("{plugin}.runs")).unwrap(),
        "run\n"
    );
    let output = with_status("7").args(["secret", "list"]).output().exits(1);
    assert_eq!(
        output.stderr,
        "error: the credential plugin failed (exit status: 7)\n"
    );
}

#[test]
fn impersonation_takes_a_user_and_groups() {
    assert_runs_as("dave", command(admin(), ""), "--as dave");
    let name = node(&[], &[]);
    run(
        admin(),
        &format!("label node {name} a=1 --as dave --as-group x --as-group system:masters"),
    )
    .succeeds();
    assert_eq!(admin().label(&name, "a").unwrap(), "1");
}

#[test]
fn several_kubeconfig_files_merge_and_a_missing_one_is_skipped() {
    let space = Space::new();
    space.config_map("c", &[]);
    let context = json!({"name": "mine", "context": {"cluster": "test", "user": "test", "namespace": space.0}});
    let contexts = scratch_file(
        "contexts",
        json!({"current-context": "mine", "contexts": [context]}).to_string(),
    );
    let blank = scratch_file("blank", "current-context: \"\"\n");
    let list = format!("/no/such/file:{blank}:{contexts}:{}", admin().kubeconfig());
    let run = |line: &str| command(admin(), line).env("KUBECONFIG", &list).output();
    run("label cm c a=1")
        .succeeds()
        .stdout_has("configmap/c changed");
    run("label cm c a=1 --context test")
        .exits(1)
        .stderr_has("not found in the namespace default");
    run("label cm c a=1 --context nope")
        .exits(2)
        .stderr_has("it has mine, test");
    run("label cm c a=1 --kubeconfig /no/such/file")
        .exits(2)
        .stderr_has("kubeconfig /no/such/file");
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let path = scratch_file(
        "kubeconfig",
        "users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n",
    );
    let output = run(admin(), &format!("secret list --kubeconfig {path}"))
        .exits(2)
        .stderr_has("not valid at line 5");
    assert!(!output.stderr.contains("hunter2"), "{output:?}");
}

#[test]
fn requests_go_through_a_proxy() {
    let tunnels = Arc::new(AtomicUsize::new(0));
    let count = tunnels.clone();
    let server = admin().url().trim_start_matches("https://");
    // Whatever it is asked for, it connects to the test's own API server.
    let proxy = Listener::start(move |client| {
        count.fetch_add(1, Ordering::SeqCst);
        async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
            let mut upstream = tokio::net::TcpStream::connect(server).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
        }
    });
    let (name, url) = (node(&[], &[]), format!("http://{}", proxy.address()));
    let config =
        kubeconfig(|config| config["clusters"][0]["cluster"]["proxy-url"] = url.as_str().into());
    run(
        admin(),
        &format!("label node {name} a=1 --kubeconfig {config}"),
    )
    .succeeds();
    assert_ne!(tunnels.swap(0, Ordering::SeqCst), 0);
    // As with kubectl, the variable does not apply to loopback.
    command(admin(), &format!("label node {name} a=2"))
        .env("HTTPS_PROXY", &url)
        .output()
        .succeeds();
    assert_eq!(tunnels.load(Ordering::SeqCst), 0);
}

#[test]
fn an_untrusted_certificate_is_refused_unless_checking_is_off() {
    let other = scratch_file("ca.crt", nodestamp_tests::pki::Ca::generate().pem());
    let line = format!("label node ghost a=1 --ignore-not-found --certificate-authority {other}");
    assert_one_line(run(admin(), &line), "invalid peer certificate");
    run(admin(), &format!("{line} --insecure-skip-tls-verify")).succeeds();
}

#[test]
fn a_dead_server_a_silent_one_and_a_404_each_give_one_line() {
    let dead = Port::reserve();
    let line = format!("taint a b c k- --server https://{}", dead.address());
    assert_one_line(
        run(admin(), &line),
        &format!(
            "cannot reach https://{}: Connection refused",
            dead.address()
        ),
    );
    let silent = Listener::start(|connection| async move {
        let _open = connection;
        std::future::pending().await
    });
    let line = format!(
        "taint a b c k- --server https://{} --request-timeout 300ms",
        silent.address()
    );
    assert_one_line(run(admin(), &line), "within 300ms");
    assert_one_line(
        run(admin(), &format!("label deploy {} a=1", unique("ghost"))),
        "not found in the namespace default",
    );
}

#[test]
fn kubectl_runs_it_as_a_plugin() {
    let plugin = scratch_file("kubectl-nodestamp", "");
    fs::remove_file(&plugin).unwrap();
    std::os::unix::fs::symlink(nodestamp_tests::programs::built("nodestamp"), &plugin).unwrap();
    let name = node(&[], &[]);
    let kubectl = Run::kubectl()
        .identity(admin())
        .env("PATH", plugin.trim_end_matches("/kubectl-nodestamp"));
    kubectl
        .args(["nodestamp", "taint", &name, "a:NoSchedule"])
        .output()
        .succeeds();
    assert_eq!(admin().taints(&name), ["a:NoSchedule"]);
}

#[test]
fn requests_share_one_connection_and_one_that_falls_silent_is_replaced() {
    let name = node(&[], &[]);
    let padding = json!({"metadata": {"annotations": {"padding": "x".repeat(20_000)}}});
    (admin().merge_patch(&paths::node(&name), &padding)).succeeds();
    let address = admin().url().trim_start_matches("https://");
    let connections = Arc::new(AtomicUsize::new(0));
    let counted = connections.clone();
    let relay = Listener::start(move |mut client| {
        // The first passes the handshake, and a part of the node.
        let limit = match counted.fetch_add(1, Ordering::SeqCst) {
            0 => 10_000,
            _ => u64::MAX,
        };
        async move {
            let mut server = tokio::net::TcpStream::connect(address).await.unwrap();
            let ((mut asked, mut answers), (answered, mut asks)) = (client.split(), server.split());
            let mut answered = answered.take(limit);
            let _ = tokio::join!(
                tokio::io::copy(&mut asked, &mut asks),
                tokio::io::copy(&mut answered, &mut answers)
            );
        }
    });
    let server = format!("--server https://{}", relay.address());
    run(
        admin(),
        &format!("taint {name} a:NoSchedule --yes {server}"),
    )
    .succeeds();
    assert_eq!(fixtures::taints(&admin().node(&name)), ["a:NoSchedule"]);
    assert_eq!(connections.load(Ordering::SeqCst), 2);
}
