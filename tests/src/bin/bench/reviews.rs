//! Reviews a second on one core, and the memory that they take.

use std::time::Duration;

use crate::{
    job, load,
    servers::{self, Cores, Endpoint, Opa, peak_memory},
    table::{Row, Samples, Target, take_turns},
};

/// Many short ones, so that the two sides of a ratio meet the machine in the same state.
const ROUNDS: usize = 45;
const ROUND: Duration = Duration::from_millis(500);
const CONNECTIONS: usize = 16;

pub fn measure() -> Vec<Row> {
    let [usual, large] =
        [job::USUAL_RULES, 1000].map(|rules| servers::nodestamp(&job::policy(rules), Cores::First));
    let opa = Opa::start(Cores::First);
    let sides = [
        Endpoint::of(&usual, "/mutate"),
        Endpoint::of(&large, "/mutate"),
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
        let [usual, large, opa] = take_turns(ROUNDS, |side| {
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
