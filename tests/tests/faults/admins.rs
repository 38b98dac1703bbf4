//! An admin who adds marks of their own with the CLI, and removes them again.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use nodestamp_tests::{Api, paths};
use serde_json::{Value, json};

use crate::checks::promise;
use crate::ledger::Answer;
use crate::policies::{BUSY_NODES, NODES, node_name};
use crate::scenario::Scenario;

/// An admin with more marks than this removes the oldest, so that nodes do not grow in a soak.
const MARKS_KEPT: usize = 12;

#[derive(Clone, Copy)]
enum Kind {
    Taint,
    Label,
    /// Appended by a user patch, which would append it again if it applied twice.
    Finalizer,
}

struct Mark {
    kind: Kind,
    key: String,
    nodes: Vec<String>,
}

impl Mark {
    fn entry(&self) -> String {
        match self.kind {
            Kind::Taint => format!("{}=mine:NoSchedule", self.key),
            Kind::Label => format!("{}=mine", self.key),
            Kind::Finalizer => self.key.clone(),
        }
    }

    fn text(&self) -> String {
        match self.kind {
            Kind::Taint => format!("taint {}", self.entry()),
            Kind::Label => format!("label {}", self.entry()),
            Kind::Finalizer => format!("finalizer {}", self.entry()),
        }
    }
}

struct Admin<'a> {
    scenario: &'a Scenario,
    api: &'a Api,
}

pub fn work(scenario: &Scenario, name: &str, api: &Api, mut rng: Rng) {
    let admin = Admin { scenario, api };
    let mut marks = VecDeque::new();
    for number in (0..).take_while(|_| scenario.goes_on()) {
        if rng.u8(..12) == 0 {
            admin.cause_drift(&node_name(rng.usize(BUSY_NODES..NODES)));
        } else if marks.len() > rng.usize(..=MARKS_KEPT)
            && let Some(mut mark) = marks.pop_front()
        {
            admin.remove(&mut mark);
            marks.extend((!mark.nodes.is_empty()).then_some(mark));
        } else {
            let kind = [Kind::Taint, Kind::Label, Kind::Finalizer][rng.usize(..3)];
            let among = if rng.u8(..5) == 0 { NODES } else { BUSY_NODES };
            let nodes: BTreeSet<_> = (0..3).map(|_| node_name(rng.usize(..among))).collect();
            let mark = Mark {
                kind,
                key: format!("{name}.example.com/n{number}"),
                nodes: nodes.into_iter().collect(),
            };
            admin.add(&mark);
            marks.push_back(mark);
        }
        // On a slow machine, the admins' programs would take the time that the replicas need.
        let longest = if scenario.is_in_overtime() { 2000 } else { 200 };
        scenario.pause(&mut rng, 0..longest);
    }
}

impl Admin<'_> {
    fn add(&self, mark: &Mark) {
        let (entry, ledger) = (mark.entry(), &self.scenario.ledger);
        let append = json!([{"op": "add", "path": "/metadata/finalizers/-", "value": entry}]);
        let (command, argument, what) = match mark.kind {
            Kind::Taint => ("taint", entry, "taints acknowledged"),
            Kind::Label => ("label", entry, "labels acknowledged"),
            Kind::Finalizer => (
                "patch",
                format!("--patch={append}"),
                "user patches acknowledged",
            ),
        };
        let answers = self.run(command, &mark.nodes, &argument);
        for (node, answer) in mark.nodes.iter().zip(answers) {
            ledger.added(node, &mark.text(), answer);
            ledger.count(match answer {
                Answer::Acknowledged => what,
                Answer::Refused => "additions reported as failed",
                Answer::InDoubt => "additions reported as in doubt",
            });
        }
    }

    /// Leaves in `mark` the nodes that may still have it.
    fn remove(&self, mark: &mut Mark) {
        let (text, ledger) = (mark.text(), &self.scenario.ledger);
        for node in &mark.nodes {
            ledger.release(node, &text);
        }
        let removal = format!("{}-", mark.key);
        let answers = match mark.kind {
            Kind::Taint => self.run("taint", &mark.nodes, &removal),
            Kind::Label => self.run("label", &mark.nodes, &removal),
            Kind::Finalizer => (mark.nodes.iter())
                .map(|node| self.remove_finalizer(node, &mark.key))
                .collect(),
        };
        for (node, answer) in std::mem::take(&mut mark.nodes).into_iter().zip(answers) {
            if answer == Answer::Acknowledged {
                ledger.removed(&node, &text);
                ledger.count("removals acknowledged");
            } else {
                mark.nodes.push(node);
            }
        }
    }

    fn remove_finalizer(&self, node: &str, name: &str) -> Answer {
        let read = self.api.get(&paths::node(node)).body;
        let Some(finalizers) = read["metadata"]["finalizers"].as_array() else {
            return Answer::Refused;
        };
        let Some(index) = finalizers.iter().position(|found| found == name) else {
            return Answer::Acknowledged;
        };
        let path = format!("/metadata/finalizers/{index}");
        let patch =
            json!([{"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]);
        self.run("patch", &[node.to_owned()], &format!("--patch={patch}"))[0]
    }

    /// Admission undoes this; when it is down, the reconciler must.
    fn cause_drift(&self, node: &str) {
        let answers = self.run("label", &[node.to_owned()], "node-role.kubernetes.io/calm-");
        if answers == [Answer::Acknowledged] {
            self.scenario.ledger.count("drifts that admission missed");
        }
    }

    /// What the CLI says of each node.
    fn run(&self, command: &str, nodes: &[String], argument: &str) -> Vec<Answer> {
        let mut args = vec![command, "node"];
        args.extend(nodes.iter().map(String::as_str));
        args.extend([argument, "-o", "json"]);
        let output = self.api.nodestamp(&args);
        let report: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let answer = |node: &String| {
            let mut items = report["items"].as_array().into_iter().flatten();
            match items.find(|item| item["name"] == *node) {
                Some(item) if item["error"].is_null() => Answer::Acknowledged,
                Some(item) if item["error"].to_string().contains("may or may not") => {
                    Answer::InDoubt
                }
                _ => Answer::Refused,
            }
        };
        let answers: Vec<_> = nodes.iter().map(answer).collect();
        let failed = answers.iter().any(|answer| *answer != Answer::Acknowledged);
        if output.code != i32::from(failed) || report.is_null() {
            let evidence = format!("{args:?}: {output:?}");
            self.scenario.ledger.broke(promise::TRUE_REPORTS, evidence);
        }
        answers
    }
}
