//! `secret apply --restart --wait`, with pods that really read the Secret.

use std::sync::mpsc;
use std::time::Duration;

use nodestamp_tests::real::{RealCluster, workload};
use nodestamp_tests::{Action, DEADLINE, Proxy, Run, paths};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn each_consumer_ends_with_the_new_value_even_if_a_run_is_killed_after_the_write() {
    let cluster = RealCluster::with_nodes(1);
    let admin = cluster.admin();
    let apply = |api, value: &str| {
        let line = format!("secret apply db --from-literal password={value} --restart --wait");
        Run::nodestamp().identity(api).args(line.split(' '))
    };
    apply(admin, "first").output().succeeds();

    let [mut by_variable, mut by_file, bystander] =
        ["variable", "file", "bystander"].map(|name| workload::deployment(name, 1));
    by_variable["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "db"}}]);
    let spec = &mut by_file["spec"]["template"]["spec"];
    spec["volumes"] = json!([{"name": "db", "secret": {"secretName": "db"}}]);
    // The kubelet never refreshes a file that is mounted by its subPath.
    spec["containers"][0]["volumeMounts"] =
        json!([{"name": "db", "mountPath": "/tmp/password", "subPath": "password"}]);
    for deployment in [by_variable, by_file, bystander] {
        admin
            .create(&paths::deployments("default"), &deployment)
            .succeeds();
    }
    cluster.wait_for_ready_pods("default", "app", 3);

    // It does not wait: `--wait` has.
    let pod_of = |app: &str| {
        let mut pods = cluster.pods("default", &format!("app={app}"));
        pods.retain(workload::is_ready);
        assert_eq!(pods.len(), 1, "{app}");
        workload::name(&pods[0]).to_owned()
    };
    let values = || {
        [
            ("variable", "echo $password"),
            ("file", "cat /tmp/password"),
        ]
        .map(|(app, script)| {
            let output = admin.kubectl(&["exec", &pod_of(app), "--", "sh", "-c", script]);
            output.succeeds().stdout.trim().to_owned()
        })
    };
    let untouched = pod_of("bystander");
    apply(admin, "second").output().succeeds();
    assert_eq!(values(), ["second"; 2]);

    let (reached, about_to_restart) = mpsc::channel();
    let proxy = Proxy::start(admin, move |request| {
        match request.path.contains("/deployments") {
            true => {
                let _ = reached.send(());
                Action::Delay(Duration::from_secs(3600))
            }
            false => Action::Pass,
        }
    });
    let mut killed = apply(proxy.api(), "third").spawn();
    about_to_restart.recv_timeout(DEADLINE).unwrap();
    killed.signal(Signal::KILL);
    killed.wait().exits(-1);
    assert_eq!(values(), ["second"; 2]);
    apply(admin, "third")
        .output()
        .succeeds()
        .stdout_has("secret/db unchanged");
    assert_eq!(values(), ["third"; 2]);

    apply(admin, "third")
        .output()
        .succeeds()
        .stdout_has("0 changed");
    let generation = |name| {
        admin.get(&paths::deployment("default", name)).succeeds()["metadata"]["generation"].clone()
    };
    assert_eq!(["variable", "file", "bystander"].map(generation), [3, 3, 1]);
    assert_eq!(pod_of("bystander"), untouched);
}
