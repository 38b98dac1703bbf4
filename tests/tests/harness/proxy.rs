use nodestamp_tests::{Action, Cluster, Daemon, Proxy, Run, eventually, fixtures, paths, unique};

#[test]
fn each_action_decides_what_is_stored_and_what_is_answered() {
    let admin = Cluster::shared().admin();
    for (action, code, stored) in [
        (Action::Pass, 201, true),
        (Action::Status(429), 429, false),
        (Action::ReplaceAnswer(500), 500, true),
        (Action::DropAnswer, 0, true),
        (Action::DropRequest, 0, false),
    ] {
        let name = unique("node");
        let proxy = Proxy::start(admin, move |_| action.clone());
        assert_eq!(
            proxy
                .api()
                .create(paths::NODES, &fixtures::node(&name, &[]))
                .code,
            code
        );
        assert_eq!(
            admin.get(&paths::node(&name)).is_ok(),
            stored,
            "with answer {code}"
        );
        assert_eq!(proxy.writes().len(), 1);
    }
}

#[test]
fn a_hook_can_write_ahead_of_the_request() {
    let admin = Cluster::shared().admin();
    let proxy = Proxy::start(admin, |request| {
        admin.create(&request.path, &request.json()).succeeds();
        Action::Pass
    });
    proxy
        .api()
        .create(paths::NODES, &fixtures::node(&unique("node"), &[]))
        .refused(409);
}

#[test]
fn a_watch_streams_through() {
    let admin = Cluster::shared().admin();
    let proxy = Proxy::start(admin, |_| Action::Pass);
    let run = Run::kubectl()
        .identity(proxy.api())
        .args(["get", "nodes", "--watch"]);
    let watcher = Daemon::start(&mut run.into_command());
    eventually("kubectl watches", || {
        proxy.requests().iter().any(|request| request.is_watch())
    });
    let name = unique("node");
    admin
        .create(paths::NODES, &fixtures::node(&name, &[]))
        .succeeds();
    eventually("kubectl shows the node", || watcher.log().contains(&name));
}
