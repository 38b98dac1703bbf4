use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodestamp_tests::{Standalone, net::RUNTIME, pki};

use crate::{POLICY, REVIEW, patch, wire};

#[test]
fn a_malformed_body_gets_a_400_that_does_not_quote_it() {
    let server = Standalone::start(POLICY, &["--log-level=trace"]);
    let spoilt = |from: &str, to: &str| {
        assert!(REVIEW.contains(from), "{from}");
        REVIEW.replace(from, to).into_bytes()
    };
    let cases = [
        (Vec::new(), "not JSON"),
        (b"canary".to_vec(), "not JSON"),
        (vec![0xff, 0xfe, 0], "not JSON"),
        (REVIEW.as_bytes()[..REVIEW.len() / 2].to_vec(), "not JSON"),
        (format!("{REVIEW} canary").into_bytes(), "not JSON"),
        ("[".repeat(100_000).into_bytes(), "not "),
        (b"null".to_vec(), "not an AdmissionReview"),
        (
            br#"{"apiVersion":"admission.k8s.io/v1"}"#.to_vec(),
            "not an AdmissionReview",
        ),
        (
            spoilt("admission.k8s.io/v1", "admission.k8s.io/v1beta1"),
            "admission.k8s.io/v1 ",
        ),
        (spoilt("\"CREATE\"", "\"canary\""), "not an AdmissionReview"),
        (
            spoilt("\"labels\":{", "\"labels\":\"canary\",\"other\":{"),
            "not an AdmissionReview",
        ),
        (
            spoilt("\"NoSchedule\"", "[\"canary\"]"),
            "not an AdmissionReview",
        ),
    ];
    for path in ["/mutate", "/validate"] {
        for (body, cause) in &cases {
            let message = server.post(path, body.clone()).refused(400);
            assert!(
                message.contains(cause) && !message.contains("canary"),
                "{message}"
            );
        }
    }
    assert!(patch(server.post("/mutate?timeout=3s", REVIEW)).contains("dedicated"));
    let malformed = server.metric("nodestamp_reviews_total", &[("outcome", "malformed")]);
    assert_eq!(malformed, 2.0 * cases.len() as f64);
    assert!(!server.log().contains("canary") && !server.log().contains("panicked"));
}

#[test]
fn the_admission_port_serves_nothing_else() {
    let server = Standalone::start(POLICY, &[]);
    let status = |line: &str| {
        wire::send(
            &mut server.connect(),
            &format!("{line} HTTP/1.1\r\nhost: test\r\n\r\n"),
        )
    };
    assert_eq!(status("GET /mutate"), Some(405));
    assert_eq!(status("GET /metrics"), Some(404));
    assert_eq!(status("not http at all"), Some(400));
}

#[test]
fn http2_is_offered_and_gives_the_same_answer() {
    let server = Standalone::start(POLICY, &[]);
    let mut config = pki::client_config(&Standalone::ca().pem(), None);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let body = RUNTIME.block_on(async {
        let socket = tokio::net::TcpStream::connect(server.address())
            .await
            .unwrap();
        let tls = tokio_rustls::TlsConnector::from(std::sync::Arc::new(config));
        let stream = tls
            .connect(server.address().ip().into(), socket)
            .await
            .unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        let handshake =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::post("https://test/mutate").body(Full::new(REVIEW.as_bytes()));
        let answer = sender.send_request(request.unwrap()).await.unwrap();
        answer.collect().await.unwrap().to_bytes()
    });
    assert_eq!(body, server.post("/mutate", REVIEW).text);
}
