use std::net::TcpStream;

use nodestamp_tests::{Standalone, eventually, eventually_eq};

use crate::{POLICY, REVIEW, wire};

#[test]
fn sigterm_fails_readiness_first_and_a_review_under_way_is_still_answered() {
    let server = Standalone::start(POLICY, &["--shutdown-delay=10m", "--read-timeout=10m"]);
    let [mut under_way, mut idle] = [server.connect(), server.connect()];
    assert_eq!(wire::begin(&mut under_way, REVIEW.len()), Some(100));
    assert_eq!(wire::review(&mut idle), Some(200));

    server.terminate();
    eventually_eq(|| server.admin().get("/readyz").text, "stopping\n");
    server.admin().get("/healthz").succeeds();
    assert_eq!(wire::review(&mut server.connect()), Some(200));

    // A second signal ends the delay.
    server.terminate();
    eventually("the port is closed", || {
        TcpStream::connect(server.address()).is_err()
    });
    assert_eq!(wire::answer(&mut idle), None);
    assert_eq!(wire::send(&mut under_way, REVIEW), Some(200));
    assert!(server.wait().success());
}
