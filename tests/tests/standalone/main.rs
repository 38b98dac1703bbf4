//! The server as an HTTP server, with no cluster: bad requests, limits, its policy file, its end.
#![cfg(test)]

mod limits;
mod policy_file;
mod requests;
mod shutdown;
mod wire;

const POLICY: &str = "version: 1
nodes:
  - name: everyone
    taints: {present: ['dedicated=gpu:NoSchedule']}
";
const REVIEW: &str = include_str!("../../fixtures/reviews/node-create-by-kubelet.json");

/// The patch in a 200 answer, as text.
fn patch(answer: nodestamp_tests::Response) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let answer = answer.succeeds();
    let patch = BASE64_STANDARD.decode(answer["response"]["patch"].as_str().unwrap_or_default());
    String::from_utf8(patch.unwrap()).unwrap()
}
