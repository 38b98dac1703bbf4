use nodestamp_tests::installation::{MUTATING_WEBHOOKS, POLICY_PATH};
use nodestamp_tests::{Installation, Setup, fixtures, paths};

#[test]
fn a_reused_control_plane_keeps_nothing_of_the_last_test() {
    let start = || {
        Installation::start(Setup {
            replicas: 0,
            ..Setup::default()
        })
    };
    let url = start().admin().url().to_owned();
    for tamper in [false, true] {
        let site = start();
        let admin = site.admin();
        admin
            .create(paths::NODES, &fixtures::node("n1", &[]))
            .succeeds();
        admin
            .create(&paths::pods("default"), &fixtures::pod("web", "n1"))
            .succeeds();
        admin
            .create(&paths::secrets("default"), &fixtures::secret("token", &[]))
            .succeeds();
        site.store_policy("version: 1").succeeds();
        if tamper {
            admin.delete(MUTATING_WEBHOOKS).succeeds();
        }
        drop(site);

        let site = start();
        let admin = site.admin();
        assert_eq!(admin.url(), url);
        for collection in [
            paths::NODES,
            &paths::pods("default"),
            &paths::secrets("default"),
        ] {
            assert!(admin.list(collection).is_empty(), "{collection}");
        }
        admin.get(POLICY_PATH).refused(404);
        admin.get(MUTATING_WEBHOOKS).succeeds();
    }
}
