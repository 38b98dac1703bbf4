//! Reviews a second on one core, and the memory that they take.

use std::time::Duration;

use crate::{
    job, load,
    servers::{self, Cores, Endpoint, Opa},
    table::{Row, Samples, Target, take_turns},
    usage::peak_memory,
};

/// Many short ones, so that the two sides of a ratio meet the machine in the same state.
const ROUNDS: usize = 45;
const ROUND: Duration = Duration::from_millis(500);
const CONNECTIONS: usize = 16;
const RULES_ON_STATUS: &str = r#"
  - name: sick
    match: {conditions: [{type: KernelDeadlock, status: "True", for: 5m}]}
    taints: {present: ["example.com/sick:NoSchedule"]}
  - name: recent
    match: {nodeInfo: {kubeletVersion: ">=1.33"}}
    labels: {present: {example.com/recent: "true"}}
  - name: gpu
    match: {capacity: {nvidia.com/gpu: ">0"}}
    annotations: {present: {karpenter.sh/do-not-disrupt: "true"}}
"#;

pub fn measure() -> Vec<Row> {
    let policies = [
        job::policy(job::USUAL_RULES),
        job::policy(1000),
        job::policy(job::USUAL_RULES) + RULES_ON_STATUS,
    ];
    let [usual, large, on_status] =
        policies.map(|policy| servers::nodestamp(&policy, Cores::First));
    let opa = Opa::start(Cores::First);
    let sides = [
        Endpoint::of(&usual, "/mutate"),
        Endpoint::of(&large, "/mutate"),
        Endpoint::of(&on_status, "/mutate"),
        opa.endpoint,
    ];
    let mut rows = Vec::new();
    for (what, review, times) in [
        ("a 26 KB node update", job::UPDATE, 20.0),
        ("a 3.5 KB node creation", job::CREATION, 15.0),
    ] {
        sides
            .iter()
            .for_each(|side| job::check(review, &side.ask(review).succeeds()));
        let [usual, large, on_status, opa] = take_turns(ROUNDS, |side| {
            load::rate(sides[side], review, CONNECTIONS, ROUND)
        });
        rows.extend([
            Row::new(
                format!("Reviews of {what}"),
                "/s",
                &usual,
                Target::AtLeast(times),
            )
            .beside("OPA", &opa)
            .charted(),
            Row::new(
                "The same with 1,000 rules",
                "/s",
                &large,
                Target::AtLeast(0.5),
            )
            .beside("20 rules", &usual),
            Row::new(
                "The same with 3 more rules that match on status",
                "/s",
                &on_status,
                Target::AtLeast(0.5),
            )
            .beside("20 rules", &usual),
        ]);
    }
    let [ours, theirs] = [usual.pid(), opa.daemon.pid()].map(|pid| Samples(vec![peak_memory(pid)]));
    rows.push(
        Row::new(
            "Peak memory under that load",
            " MiB",
            &ours,
            Target::AtMost(0.5),
        )
        .beside("OPA", &theirs)
        .charted(),
    );
    rows
}
