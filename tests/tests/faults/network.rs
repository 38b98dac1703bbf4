//! The bad network between the API server and each replica or admin.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nodestamp_tests::{Action, Api, Proxy, Request, paths};
use serde_json::{Value, json};

use crate::ledger::{Answer, EvictingPatch, Ledger};

/// What all the links share.
pub struct Network {
    pub stormy: AtomicBool,
    /// The next watch of the nodes is told that it has expired, as others are by chance.
    expire_node_watch: AtomicBool,
    ledger: Arc<Ledger>,
    rival: Api,
    rival_writes: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Replica,
    Admin,
}

pub struct Link {
    pub proxy: Proxy,
    network: Arc<Network>,
    severed: Arc<AtomicBool>,
}

impl Link {
    pub fn expire_watches(&self) {
        self.network.expire_node_watch.store(true, SeqCst);
        self.proxy.cut_connections();
    }

    pub fn set_severed(&self, severed: bool) {
        self.severed.store(severed, SeqCst);
        self.proxy.cut_connections();
    }
}

impl Network {
    pub fn new(ledger: Arc<Ledger>, rival: Api) -> Arc<Self> {
        Arc::new(Self {
            stormy: AtomicBool::new(false),
            expire_node_watch: AtomicBool::new(false),
            ledger,
            rival,
            rival_writes: AtomicUsize::new(0),
        })
    }

    pub fn link(self: &Arc<Self>, identity: &Api, client: Client, rng: Rng) -> Link {
        let severed = Arc::<AtomicBool>::default();
        let (network, is_severed, rng) = (self.clone(), severed.clone(), Mutex::new(rng));
        let proxy = Proxy::start(identity, move |request| {
            if is_severed.load(SeqCst) {
                return Action::DropRequest;
            }
            let mut rng = rng.lock().unwrap().fork();
            network.handle(request, client, &mut rng)
        });
        Link {
            proxy,
            network: self.clone(),
            severed,
        }
    }

    fn handle(&self, request: &Request, client: Client, rng: &mut Rng) -> Action {
        let patched = request.path.strip_prefix("/api/v1/nodes/");
        let patched = patched.filter(|_| request.method == "PATCH");
        if let Some(node) = patched.filter(|_| client == Client::Replica) {
            self.note_eviction(node, &request.json());
        }
        if !self.stormy.load(SeqCst) {
            return Action::Pass;
        }
        let of_nodes = request.path == paths::NODES;
        let is_due = || of_nodes && self.expire_node_watch.swap(false, SeqCst);
        if request.is_watch() && (is_due() || rng.u8(..5) == 0) {
            if of_nodes {
                self.ledger.count("node watches expired");
            }
            let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure",
                "code": 410, "reason": "Expired", "message": "too old resource version"});
            return Action::Answer(200, json!({"type": "ERROR", "object": status}));
        }
        if let Some(node) = patched.filter(|_| rng.u8(..8) == 0) {
            self.shift_taints(node);
        }
        // Writes to nodes fare the worst: one in three, and one in twelve of the rest.
        let (what, action) = match rng.u8(..if patched.is_some() { 18 } else { 72 }) {
            0 => ("answers 429", Action::Status(429)),
            1 => ("answers 500", Action::Status(500)),
            2 => ("answers replaced by 500", Action::ReplaceAnswer(500)),
            3 => ("answers dropped", Action::DropAnswer),
            4 => ("requests dropped", Action::DropRequest),
            5 => (
                "requests delayed",
                Action::Delay(Duration::from_millis(rng.u64(..400))),
            ),
            _ => return Action::Pass,
        };
        self.ledger.count(what);
        if matches!(action, Action::DropAnswer | Action::ReplaceAnswer(_))
            && patched.is_some()
            && String::from_utf8_lossy(&request.body).contains("/finalizers/-")
        {
            self.ledger.count("answers to user patches lost");
        }
        action
    }

    /// A change of a taint's value does not name the effect, but the record that goes with it does.
    fn note_eviction(&self, node: &str, patch: &Value) {
        if !patch.to_string().contains("NoExecute") {
            return;
        }
        let mut operations = patch.as_array().into_iter().flatten();
        let pin = operations.find(|operation| operation["path"] == "/metadata/resourceVersion");
        self.ledger.entries().evicting_patches.push(EvictingPatch {
            node: node.to_owned(),
            pinned_to: pin.and_then(|pin| pin["value"].as_str()?.parse().ok()),
            at: Instant::now(),
        });
    }

    /// Another controller adds or removes the node's first taint just ahead of a patch, so that each
    /// index in that patch means another taint than it did.
    fn shift_taints(&self, node: &str) {
        let path = paths::node(node);
        let first = self.rival.get(&path).body["spec"]["taints"][0].clone();
        let mark = |key: &str| format!("taint {key}:NoSchedule");
        let own = first["key"].as_str().filter(|key| key.starts_with("rival"));
        if let Some(key) = own {
            self.ledger.release(node, &mark(key));
            let removal = json!([
                {"op": "test", "path": "/spec/taints/0/key", "value": key},
                {"op": "remove", "path": "/spec/taints/0"},
            ]);
            if self.rival.json_patch(&path, &removal).is_ok() {
                self.ledger.removed(node, &mark(key));
            }
        } else {
            let key = format!("rival-{}", self.rival_writes.fetch_add(1, SeqCst));
            let taint = json!({"key": key, "effect": "NoSchedule"});
            let addition = json!([{"op": "add", "path": "/spec/taints/0", "value": taint}]);
            // Another request's turn may find the taint before this one has its answer.
            self.ledger.added(node, &mark(&key), Answer::InDoubt);
            let answer = Answer::of(&self.rival.json_patch(&path, &addition));
            self.ledger.added(node, &mark(&key), answer);
        }
        self.ledger.count("writes slipped ahead of a patch");
    }
}
