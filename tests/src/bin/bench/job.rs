//! The work that every side is given: a node in one of many pools gets its pool's taint and label.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use nodestamp_tests::{Api, fixtures, net::RUNTIME, paths};
use serde_json::{Value, json};

pub const USUAL_RULES: usize = 20;
pub const UPDATE: &str = include_str!("../../../fixtures/reviews/node-update-by-admin.json");
pub const CREATION: &str = include_str!("../../../fixtures/reviews/node-create-by-kubelet.json");
/// As many as the reconciler makes at once.
const WRITERS: usize = 8;

/// The nodes of the reviews are in the first.
pub fn pools(count: usize) -> Vec<String> {
    let others = (0..count - 1).map(|index| format!("pool-{index}"));
    std::iter::once("general".to_owned())
        .chain(others)
        .collect()
}

pub fn policy(rules: usize) -> String {
    let rules = pools(rules).into_iter().map(|pool| {
        format!(
            "  - name: {pool}
    match: {{selector: example.com/pool={pool}}}
    taints: {{present: [\"example.com/only={pool}:NoSchedule\"]}}
    labels: {{present: {{example.com/tier: {pool}}}}}
"
        )
    });
    format!("version: 1\nnodes:\n{}", rules.collect::<String>())
}

pub fn is_done(node: &Value) -> bool {
    node["metadata"]["labels"]["example.com/tier"] == "general"
        && fixtures::taints(node).contains(&"example.com/only=general:NoSchedule".to_owned())
}

pub fn parse(review: &str) -> Value {
    serde_json::from_str(review).expect("the fixture is JSON")
}

/// Panics unless the answer's patch does the job.
pub fn check(review: &str, answer: &Value) {
    let mut request = parse(review)["request"].take();
    let response = &answer["response"];
    assert!(
        response["allowed"] == true && response["uid"] == request["uid"],
        "{answer}"
    );
    let patch = BASE64_STANDARD
        .decode(response["patch"].as_str().unwrap_or_default())
        .expect("base64");
    let patch: json_patch::Patch = serde_json::from_slice(&patch).expect("a JSON patch");
    json_patch::patch(&mut request["object"], &patch).expect("the patch applies");
    assert!(
        is_done(&request["object"]),
        "this does not do the job: {patch}"
    );
}

/// A node of 13 KB, most of it the list of its images.
pub fn node(name: &str) -> Value {
    let mut node = parse(UPDATE)["request"]["object"].take();
    let metadata = node["metadata"].take();
    node["metadata"] =
        json!({"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"]});
    node["metadata"]["labels"]["kubernetes.io/hostname"] = name.into();
    node
}

/// A real change, which also takes away the taint and the label that admission must put back.
pub fn spoil(count: usize) -> Value {
    json!({
        "metadata": {"labels": {"example.com/tier": null, "example.com/count": count.to_string()}},
        "spec": {"taints": [{"key": "example.com/dedicated", "value": "batch", "effect": "NoSchedule"}]},
    })
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:04}")
}

pub fn create_nodes(api: &Api, indexes: std::ops::Range<usize>) {
    let bodies =
        indexes.map(|index| (paths::NODES.to_owned(), node(&node_name(index)).to_string()));
    send_all(api, "POST", "application/json", bodies);
}

/// Sends each body to its path and discards the answers unparsed. Gives the seconds that it took.
pub fn send_all(
    api: &Api,
    method: &str,
    content_type: &'static str,
    requests: impl Iterator<Item = (String, String)>,
) -> f64 {
    let send = async |(path, body): (String, String)| {
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        let answer = api
            .send(method, &path, headers, body.into())
            .await
            .expect("an answer");
        let status = answer.status();
        let body = answer.collect().await.expect("a whole answer").to_bytes();
        assert!(status.is_success(), "{method} {path}: {body:?}");
    };
    let started = Instant::now();
    RUNTIME.block_on(stream::iter(requests).for_each_concurrent(WRITERS, send));
    started.elapsed().as_secs_f64()
}

/// The milliseconds that one merge patch takes.
pub fn merge_patch_millis(api: &Api, path: &str, patch: &Value) -> f64 {
    let request = std::iter::once((path.to_owned(), patch.to_string()));
    1000.0 * send_all(api, "PATCH", "application/merge-patch+json", request)
}

/// How many nodes the selector matches.
pub fn count(api: &Api, selector: &str) -> usize {
    api.list(&format!("{}?labelSelector={selector}", paths::NODES))
        .len()
}
