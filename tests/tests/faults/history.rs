//! Every version of every node, from one watch that resumes where it broke off.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nodestamp_tests::{Api, eventually, fixtures, paths};
use serde_json::Value;

/// The watch cache starts empty after a restart. Without it, a watch resumes from etcd with no gap.
pub const API_SERVER_FLAG: &str = "--watch-cache-sizes=nodes#0";

/// One stored write.
#[derive(Debug)]
pub struct Step {
    pub node: String,
    pub version: u64,
    /// `None` for the node's creation.
    pub previous: Option<u64>,
    /// No earlier than the write.
    pub seen: Instant,
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

#[derive(Default)]
pub struct Log {
    pub steps: Vec<Step>,
    /// Each node's last version and its [`marks`]. A deleted node stays.
    pub latest: BTreeMap<String, (u64, Vec<String>)>,
}

/// A node's labels, taints, finalizers and true conditions, as `label a=b` and so on.
pub fn marks(node: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
    let mut marks: Vec<_> = labels
        .map(|(key, value)| format!("label {key}={}", text(value)))
        .collect();
    for taint in fixtures::all_taints(node) {
        marks.push(format!("taint {taint}"));
    }
    for finalizer in items(&node["metadata"]["finalizers"]) {
        marks.push(format!("finalizer {}", text(&finalizer)));
    }
    for condition in items(&node["status"]["conditions"]) {
        if condition["status"] == "True" {
            marks.push(format!("condition {}", text(&condition["type"])));
        }
    }
    marks
}

pub fn name_of(node: &Value) -> &str {
    node["metadata"]["name"].as_str().unwrap()
}

fn version_of(object: &Value) -> u64 {
    let version = object["metadata"]["resourceVersion"].as_str();
    version.unwrap().parse().unwrap()
}

/// Repeats count: that is how a patch that applied twice shows.
fn without(marks: &[String], others: &[String]) -> Vec<String> {
    let mut left = marks.to_vec();
    for other in others {
        if let Some(at) = left.iter().position(|mark| mark == other) {
            left.swap_remove(at);
        }
    }
    left
}

impl Log {
    fn note(&mut self, node: &Value) {
        let (name, version, now) = (name_of(node), version_of(node), marks(node));
        let old = self.latest.insert(name.to_owned(), (version, now.clone()));
        let (previous, before) = old.unzip();
        let before = before.unwrap_or_default();
        self.steps.push(Step {
            node: name.to_owned(),
            version,
            previous,
            seen: Instant::now(),
            added: without(&now, &before),
            removed: without(&before, &now),
        });
    }
}

pub struct History {
    log: Arc<Mutex<Log>>,
}

impl History {
    /// Follows a cluster that has no nodes yet, until dropped.
    pub fn follow(api: &Api) -> Self {
        let log = Arc::<Mutex<Log>>::default();
        let (api, weak) = (api.clone(), Arc::downgrade(&log));
        let mut version = version_of(&api.get(paths::NODES).succeeds());
        std::thread::spawn(move || {
            while weak.strong_count() > 0 {
                let path = format!("{}?watch=true&resourceVersion={version}", paths::NODES);
                for event in api.watch(&path) {
                    let (object, Some(log)) = (&event["object"], weak.upgrade()) else {
                        return;
                    };
                    if event["type"] == "ERROR" {
                        assert_ne!(object["code"], 410, "the history has a gap");
                        break;
                    }
                    version = version_of(object);
                    log.lock().unwrap().note(object);
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        Self { log }
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    /// Waits until it holds every write so far to the nodes that exist.
    pub fn catch_up(&self, api: &Api) {
        let nodes = api.list(paths::NODES);
        eventually("the history has caught up", || {
            let log = self.log();
            nodes.iter().all(|node| {
                let known = log.latest.get(name_of(node));
                known.is_some_and(|(version, _)| *version >= version_of(node))
            })
        });
    }
}
