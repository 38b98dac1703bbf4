//! The time of one node write through the real API server, with each kind of admission.
//!
//! All the sides share one API server. A label on its node selects each side's webhook or policy.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodestamp_tests::{Api, Cluster, Options, Standalone, eventually, paths, scratch_file};
use serde_json::{Value, json};

use crate::{
    job,
    servers::{self, Cores, Endpoint, Opa},
    table::{Row, Samples, Target, take_turns},
};

const ROUNDS: usize = 7;
const WRITES_A_ROUND: usize = 100;
const SIDES: [&str; 5] = ["nodestamp", "ready-made", "none", "policy", "opa"];

pub fn measure() -> Vec<Row> {
    let cluster = Cluster::start(&Options {
        api_server_flags: vec![
            "--feature-gates=MutatingAdmissionPolicy=true".into(),
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true".into(),
        ],
        ..Options::default()
    });
    let admin = cluster.admin();
    let policy = job::policy(job::USUAL_RULES);
    let (server, opa) = (
        servers::nodestamp(&policy, Cores::All),
        Opa::start(Cores::All),
    );
    let ours = Endpoint::of(&server, "/mutate");
    let ready_made = servers::ready_made(&patch_of(ours));
    register(admin, "nodestamp", ours);
    register(
        admin,
        "ready-made",
        Endpoint {
            address: ready_made.address(),
            path: "/",
        },
    );
    register(admin, "opa", opa.endpoint);
    let pools = json!(job::pools(job::USUAL_RULES)).to_string();
    let manifest = include_str!("peers/mutating-admission-policy.yaml")
        .replace("in POOLS", &format!("in {pools}"));
    admin
        .kubectl(&["apply", "-f", &scratch_file("policy.yaml", manifest)])
        .succeeds();

    let mut count = 0;
    let mut write = |side: &'static str| {
        count += 1;
        job::merge_patch_millis(admin, &paths::node(side), &job::spoil(count))
    };
    let is_right = |side| job::is_done(&admin.node(side)) == (side != "none");
    for side in SIDES {
        let mut node = job::node(side);
        node["metadata"]["labels"]["example.com/admitted-by"] = side.into();
        admin.create(paths::NODES, &node).succeeds();
        eventually(&format!("{side} does the job"), || {
            write(side);
            is_right(side)
        });
    }
    let mut medians: [Samples; SIDES.len()] = Default::default();
    for _ in 0..ROUNDS {
        let times: [_; SIDES.len()] = take_turns(WRITES_A_ROUND, |side| write(SIDES[side]));
        assert!(SIDES.into_iter().all(is_right));
        medians
            .iter_mut()
            .zip(times)
            .for_each(|(medians, times)| medians.0.push(times.median()));
    }
    let [ours, ready_made, none, policy, opa] = medians;
    let same =
        |peer, samples| Row::new("The same", " ms", &ours, Target::None).beside(peer, samples);
    vec![
        Row::new("Median node write", " ms", &ours, Target::AtMost(1.1))
            .beside("ready-made patch", &ready_made),
        same("no webhook", &none),
        same("MutatingAdmissionPolicy", &policy),
        same("OPA", &opa),
    ]
}

/// The patch with which nodestamp answers such a write.
fn patch_of(nodestamp: Endpoint) -> Value {
    let mut review = job::parse(job::UPDATE);
    let mut done = review["request"]["object"].clone();
    done["metadata"]["labels"]["example.com/tier"] = "general".into();
    done["spec"]["taints"] = json!([done["spec"]["taints"][0], {"key": "example.com/only", "value": "general", "effect": "NoSchedule"}]);
    review["request"]["oldObject"] = done;
    nodestamp.ask(&review.to_string()).succeeds()["response"]["patch"].take()
}

fn register(admin: &Api, side: &str, Endpoint { address, path }: Endpoint) {
    let configuration = json!({"metadata": {"name": side}, "webhooks": [{
        "name": format!("{side}.example.com"),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://{address}{path}"), "caBundle": BASE64_STANDARD.encode(Standalone::ca().pem())},
        "objectSelector": {"matchLabels": {"example.com/admitted-by": side}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["UPDATE"]}],
    }]});
    admin
        .create(
            "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
            &configuration,
        )
        .succeeds();
}
