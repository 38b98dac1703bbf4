//! The figures are written out, so that a limit cannot move without its docs.

use std::io::{Read, Write};

use nodestamp_tests::{Standalone, eventually, eventually_eq};

use crate::{POLICY, REVIEW, patch, wire};

const MIB: usize = 1 << 20;

fn padded(size: usize) -> Vec<u8> {
    let mut body = REVIEW.as_bytes().to_vec();
    body.resize(size, b' ');
    body
}

/// Its timeouts never come into it.
fn patient() -> Standalone {
    Standalone::start(POLICY, &["--read-timeout=10m"])
}

#[test]
fn a_review_may_have_16_mib_and_no_more() {
    let server = patient();
    assert!(patch(server.post("/mutate", padded(16 * MIB))).contains("dedicated"));
    // The declared length is enough for the refusal.
    assert_eq!(
        wire::send(&mut server.connect(), &wire::head(16 * MIB + 1, "")),
        Some(413)
    );
}

#[test]
fn a_refused_body_ends_its_connection_and_the_answer_says_so() {
    let server = patient();
    let mut connection = server.connect();
    connection
        .write_all(wire::head(16 * MIB + 1, "").as_bytes())
        .unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("connection: close"), "{answer}");
}

#[test]
fn a_review_with_too_many_items_is_refused() {
    let groups = format!("\"groups\":[{}", "\"g\",".repeat(500_000));
    let message = patient()
        .post("/mutate", REVIEW.replace("\"groups\":[", &groups))
        .refused(413);
    assert!(message.contains("more than 500000 items"), "{message}");
}

#[test]
fn large_reviews_share_64_mib_and_leave_room_for_small_ones_and_the_probes() {
    let server = patient();
    let mut stalled: Vec<_> = (0..4).map(|_| server.connect()).collect();
    for connection in &mut stalled {
        assert_eq!(wire::begin(connection, 16 * MIB), Some(100));
    }
    let large = || server.post("/mutate", padded(MIB / 4 + 1));
    assert!(large().refused(503).contains("too many bytes"));
    assert!(patch(server.post("/mutate", padded(MIB / 4))).contains("dedicated"));
    assert!(server.is_ready());

    stalled.pop();
    eventually_eq(|| large().code, 200);
}

#[test]
fn a_small_review_that_is_only_declared_takes_no_room() {
    let server = patient();
    let mut stalled: Vec<_> = (0..100).map(|_| server.connect()).collect();
    for connection in &mut stalled {
        assert_eq!(wire::begin(connection, MIB / 4), Some(100));
    }
    server.post("/mutate", padded(MIB / 4)).succeeds();
}

#[test]
fn there_may_be_512_connections_and_the_probes_are_not_among_them() {
    let server = patient();
    let mut open = Vec::new();
    for _ in 0..512 {
        let mut connection = server.connect();
        assert_eq!(wire::review(&mut connection), Some(200));
        open.push(connection);
    }
    assert_eq!(wire::review(&mut server.connect()), None);
    assert_eq!(wire::review(&mut open[0]), Some(200));
    assert!(server.is_ready() && server.log().contains("too many connections"));

    open.pop();
    eventually_eq(|| wire::review(&mut server.connect()), Some(200));
}

#[test]
fn headers_may_have_64_kib() {
    let server = patient();
    let status = |size: usize| {
        let bare = wire::head(REVIEW.len(), "x: \r\n").len();
        let head = wire::head(REVIEW.len(), &format!("x: {}\r\n", "a".repeat(size - bare)));
        wire::send(&mut server.connect(), &(head + REVIEW))
    };
    assert_eq!(status(64 * 1024), Some(200));
    // The server closes on the unread rest, which can lose its answer.
    assert!(matches!(status(128 * 1024), Some(431) | None));
}

#[test]
fn a_slow_client_is_cut_off_at_every_stage() {
    let server = Standalone::start(POLICY, &["--read-timeout=2s"]);
    let mut silent = server.connect().sock;
    let [mut half_a_head, mut half_a_body] = [server.connect(), server.connect()];
    half_a_head.write_all(b"POST /mutate HTTP/1.1\r\n").unwrap();
    assert_eq!(
        wire::send(&mut half_a_body, &(wire::head(100, "") + "{")),
        Some(408)
    );
    assert_eq!(wire::answer(&mut half_a_head), None);
    assert_eq!(wire::answer(&mut silent), None);
}

#[test]
fn a_connection_lasts_while_it_is_used_and_is_closed_when_idle() {
    let server = Standalone::start(POLICY, &["--idle-timeout=3s"]);
    let [mut idle, mut used] = [server.connect(), server.connect()];
    assert_eq!(wire::review(&mut used), Some(200));
    assert_eq!(wire::review(&mut idle), Some(200));
    std::thread::scope(|scope| {
        let closing = scope.spawn(|| assert_eq!(wire::answer(&mut idle), None));
        eventually("the idle connection is closed", || {
            assert_eq!(wire::review(&mut used), Some(200));
            closing.is_finished()
        });
    });
    assert_eq!(wire::review(&mut used), Some(200));
}
