//! A cluster in memory, with the real admission code and the real engine as its leader.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use nodestamp_shared::{
    Map,
    admission::{Context, Review},
    edits::edit::{Others, TaintEdit},
    fleet::{
        Action, DaemonSetNews, DaemonSets, Event, Fleet, Outcome, Write,
        control::{self, Control},
        ledger::{Hold, Ledger},
        turn::Turn,
    },
    model::{
        node::Node,
        plan::{Change, Plan},
        taint::Taint,
    },
    policy::{Exemption, Policy},
    workloads::{Placement, Site},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::pods::Pods;

pub const NOT_READY: &str = "node.kubernetes.io/not-ready:NoSchedule";

/// What becomes of a write.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Answered,
    AnswerLost,
    RequestLost,
    Refused,
}

/// A write by the leader that was stored.
#[derive(Clone)]
pub struct Made {
    pub at: Timestamp,
    pub before: Node,
    pub after: Node,
    pub changes: Vec<Change>,
}

pub struct World {
    pub start: Timestamp,
    pub now: Timestamp,
    nodes: BTreeMap<String, Value>,
    version: u64,
    pub pods: Pods,
    /// The nodes on which the pod of the DaemonSet `a/agent` is not Ready.
    unready: BTreeSet<String>,
    /// Since when the others are.
    pub agents_ready_since: Timestamp,
    pub policy: Arc<Policy>,
    earlier: Vec<Arc<Policy>>,
    control: Map,
    /// As stored, so as text.
    pub ledger: String,
    turn: Turn,
    pub fleet: Fleet,
    /// What the leader has yet to hear.
    inbox: VecDeque<Event>,
    pub fate: Box<dyn FnMut(&Write) -> Fate>,
    /// The next swap of the turn is stored, and gets no answer.
    pub loses_a_swap: bool,
    pub can_list: bool,
    pub made: Vec<Made>,
    /// Every write that was sent, as `SECONDS NODE CHANGES`.
    pub sent: Vec<String>,
}

pub fn load(text: &str) -> Arc<Policy> {
    Arc::new(Policy::load(text).unwrap_or_else(|error| panic!("{error}: {text}")))
}

pub fn read(node: &Value) -> Node {
    Node::deserialize(node).unwrap()
}

impl World {
    pub fn new(policy: &str) -> Self {
        let (now, policy) = ("2030-01-01T00:00:00Z".parse().unwrap(), load(policy));
        let mut world = Self {
            start: now,
            now,
            nodes: BTreeMap::new(),
            version: 0,
            pods: Pods::default(),
            unready: BTreeSet::new(),
            agents_ready_since: Timestamp::MAX,
            fleet: Fleet::new(policy.clone(), Ledger::default(), &[], now),
            policy,
            earlier: Vec::new(),
            control: Map::new(),
            ledger: String::new(),
            turn: Turn::default(),
            inbox: VecDeque::new(),
            fate: Box::new(|_| Fate::Answered),
            loses_a_swap: false,
            can_list: true,
            made: Vec::new(),
            sent: Vec::new(),
        };
        world.restart();
        world.settle();
        world
    }

    /// A new leader, which knows only what is stored.
    pub fn restart(&mut self) {
        self.fleet = Fleet::new(
            self.policy.clone(),
            self.stored_ledger(),
            &self.earlier,
            self.now,
        );
        let nodes = self.nodes.values().map(|node| Event::Node(read(node)));
        self.inbox = [
            Event::Control(Control::read(&self.control)),
            Event::ListBegan,
        ]
        .into();
        self.inbox.extend(nodes.chain([Event::ListEnded]));
        self.tell_readiness();
    }

    /// Whether a command could take the turn to evict.
    pub fn is_turn_free(&self) -> bool {
        json!(self.turn).get("claim").is_none()
    }

    /// A command takes the turn if it is free, evicts, and hands it back.
    pub fn let_a_command_evict(&mut self) {
        if self.is_turn_free() {
            self.turn = Turn::read(Some(&json!({"lastEviction": self.now}).to_string()));
        }
    }

    pub fn stored_bytes(&self) -> usize {
        self.ledger.len() + self.turn.write().len()
    }

    pub fn stored_ledger(&self) -> Ledger {
        Ledger::read(&self.ledger).unwrap_or_default()
    }

    /// The stored holds, as `RULE REASON`.
    pub fn holds(&self) -> Vec<String> {
        let ledger = self.stored_ledger();
        let holds = ledger
            .holds()
            .map(|hold| format!("{} {}", hold.rule, hold.reason));
        holds.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn store_policy(&mut self, text: &str) {
        self.earlier.push(self.policy.clone());
        let policy = Policy::clone(&load(text)).with_exemptions(self.policy.exemptions());
        self.policy = Arc::new(policy.with_pause(self.policy.is_paused()));
        self.inbox.push_back(Event::Policy(self.policy.clone()));
        self.tell_readiness();
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.policy = Arc::new(Policy::clone(&self.policy).with_pause(paused));
        self.inbox.push_back(Event::Policy(self.policy.clone()));
    }

    /// From this rule, or from all.
    pub fn exempt(&mut self, node: &str, rule: Option<&str>, seconds: u64) {
        let expires = self.now + Duration::from_secs(seconds);
        let exemption = Exemption::new(&self.node(node), rule, expires, "a test");
        control::exempt(&mut self.control, &[exemption], |_| false, self.now);
        let control = Control::read(&self.control);
        self.policy = Arc::new(Policy::clone(&self.policy).with_exemptions(control.exemptions()));
        self.inbox.push_back(Event::Policy(self.policy.clone()));
    }

    /// Approves every stored hold of the rule.
    pub fn approve(&mut self, rule: &str) {
        let ledger = self.stored_ledger();
        let chosen: Vec<_> = ledger.holds().filter(|hold| hold.rule == rule).collect();
        control::approve(&mut self.control, &chosen, &Vec::from_iter(ledger.holds()));
        self.inbox
            .push_back(Event::Control(Control::read(&self.control)));
    }

    pub fn force(&mut self, rule: &str) {
        control::force(&mut self.control, rule, self.now);
        self.inbox
            .push_back(Event::Control(Control::read(&self.control)));
    }

    /// Registers a node through admission. `marks` are labels, and taints if they have a `:`.
    pub fn join(&mut self, name: &str, marks: &str) {
        let node = self.admit(&Value::Null, self.new_node(name, marks));
        self.store(node);
        self.tell_readiness();
    }

    pub fn join_while_down(&mut self, name: &str, marks: &str) {
        self.store(self.new_node(name, marks));
    }

    fn new_node(&self, name: &str, marks: &str) -> Value {
        let metadata = json!({"name": name, "uid": format!("{name}-{}", self.version), "creationTimestamp": self.now});
        edited(&json!({"metadata": metadata, "spec": {}}), marks)
    }

    /// `PREFIX0`, `PREFIX1` and so on.
    pub fn join_many(&mut self, prefix: &str, count: usize, marks: &str) {
        (0..count).for_each(|number| self.join(&format!("{prefix}{number}"), marks));
    }

    /// An admin's update, through admission. A mark with a leading `-` is removed.
    pub fn update(&mut self, name: &str, marks: &str) {
        let old = &self.nodes[name];
        let node = self.admit(old, edited(old, marks));
        self.store(node);
    }

    pub fn delete(&mut self, name: &str) {
        let Node { name, uid, .. } = read(&self.nodes.remove(name).unwrap());
        self.pods.lose(|pod| *pod.node == *name, self.now);
        self.inbox.push_back(Event::NodeGone { name, uid });
    }

    pub fn set_agent_ready(&mut self, node: &str, ready: bool) {
        match ready {
            true => self.unready.remove(node),
            false => self.unready.insert(node.to_owned()),
        };
        self.tell_readiness();
    }

    /// A pod of the Deployment `owner`.
    pub fn run_pod(&mut self, owner: &str, node: &str, placement: Placement) {
        self.pods.run("Deployment", owner, node, placement);
    }

    /// A pod of a DaemonSet that selects this label.
    pub fn run_daemon(&mut self, node: &str, key: &str, value: &str) {
        let placement = Placement::default().selecting(key, value);
        self.pods.run("DaemonSet", key, node, placement);
    }

    pub fn names(&self) -> Vec<String> {
        self.nodes.keys().cloned().collect()
    }

    pub fn node(&self, name: &str) -> Node {
        read(&self.nodes[name])
    }

    /// How many nodes have this taint, or this `key=value` label.
    pub fn count(&self, mark: &str) -> usize {
        self.nodes
            .values()
            .filter(|node| has(&read(node), mark))
            .count()
    }

    /// Lets the leader do all that it can without time passing.
    pub fn settle(&mut self) {
        let mut steps = 0..100_000;
        while self.step() {
            assert!(steps.next().is_some(), "the engine does not come to rest");
        }
    }

    pub fn pass(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        self.settle();
        while let Some(wake) = self.fleet.wake().filter(|wake| *wake <= end) {
            assert!(
                wake > self.now,
                "the engine asks to be woken, and has nothing to do"
            );
            self.advance_to(wake);
            self.settle();
        }
        self.advance_to(end);
        self.settle();
    }

    /// Delivers all that has happened, or else carries out one action. Gives whether there was either.
    pub fn step(&mut self) -> bool {
        if !self.inbox.is_empty() {
            for event in std::mem::take(&mut self.inbox) {
                self.fleet.handle(event, self.now);
            }
            return true;
        }
        let Some(action) = self.fleet.next(self.now) else {
            // The report that follows every change stores the ledger too.
            if self.fleet.take_changed() {
                self.ledger = self.fleet.ledger().write();
            }
            return false;
        };
        let answer = match action {
            Action::Patch(write) => {
                let outcome = self.patch(&write);
                Event::Patched(write, outcome)
            }
            Action::List(query) => {
                let listed =
                    (self.can_list).then(|| Box::new(self.pods.listed_by(&query.listings)));
                Event::Listed(query, listed.ok_or("cannot list pods".into()))
            }
            Action::Move(request) => {
                let outcome = self.pods.answer(&request, self.now);
                Event::Moved(request, outcome)
            }
            Action::SwapTurn(swap) => {
                if self.turn == swap.expected {
                    self.turn = Turn::read(Some(&swap.next.write()));
                }
                Event::Turn(match std::mem::take(&mut self.loses_a_swap) {
                    true => Err("no answer".into()),
                    false => Ok(self.turn.clone()),
                })
            }
            Action::Publish => {
                self.ledger = self.fleet.ledger().write();
                Event::Published(Ok(self.fleet.revision()))
            }
            Action::Tell(_) => return true,
        };
        self.inbox.push_back(answer);
        true
    }

    /// Moves the clock, and does the scheduler's and the kubelets' work: a pod is Ready 2 s after it is made.
    pub fn advance_to(&mut self, now: Timestamp) {
        self.now = now;
        let nodes = &self.nodes;
        let sites = || nodes.values().map(|node| Site::of(&read(node))).collect();
        self.pods.schedule(sites, now);
    }

    /// What `policy plan` would say is held now: the ids.
    pub fn planned_holds(&self) -> BTreeSet<String> {
        let mut fleet = Fleet::new(
            self.policy.clone(),
            self.stored_ledger(),
            &self.earlier,
            self.now,
        );
        let nodes = self.nodes.values().map(|node| Event::Node(read(node)));
        let known = [
            Event::Control(Control::read(&self.control)),
            Event::DaemonSets(self.daemon_sets()),
        ];
        for event in known.into_iter().chain(nodes).chain([Event::ListEnded]) {
            fleet.handle(event, self.now);
        }
        while !fleet.is_judged() {
            if let Some(Action::List(query)) = fleet.next(self.now) {
                fleet.handle(
                    Event::Listed(query, Ok(self.pods.listed().into())),
                    self.now,
                );
            }
        }
        fleet.holds().map(|hold| hold.id).collect()
    }

    /// The first stored hold.
    pub fn hold(&self) -> Hold {
        self.stored_ledger().holds().next().unwrap().clone()
    }

    fn patch(&mut self, write: &Write) -> Outcome {
        let changes = write.plan.clone().without_bookkeeping().changes;
        let lines: Vec<_> = changes.iter().map(Change::to_string).collect();
        let seconds = self.now.duration_since(self.start).as_secs();
        self.sent
            .push(format!("{seconds} {} {}", write.node, lines.join(", ")));

        let fate = (self.fate)(write);
        let mut node = match (self.nodes.get(&write.node), fate) {
            (_, Fate::RequestLost) => return Outcome::Unknown("no answer".into()),
            (_, Fate::Refused) => return Outcome::Refused("not allowed".into()),
            (None, _) => return Outcome::Gone,
            (Some(node), _) => node.clone(),
        };
        let before = read(&node);
        if before.resource_version != write.resource_version {
            return Outcome::Stale(before);
        }
        json_patch::patch(&mut node, &write.plan.patch).unwrap();
        let after = self.store(node);
        self.made.push(Made {
            at: self.now,
            before,
            after: after.clone(),
            changes,
        });
        match fate {
            Fate::AnswerLost => Outcome::Unknown("no answer".into()),
            _ => Outcome::Stored(after),
        }
    }

    fn store(&mut self, mut node: Value) -> Node {
        self.version += 1;
        node["metadata"]["resourceVersion"] = self.version.to_string().into();
        let stored = read(&node);
        self.nodes.insert(stored.name.clone(), node);
        self.inbox.push_back(Event::Node(stored.clone()));
        stored
    }

    fn admit(&self, old: &Value, mut new: Value) -> Value {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "request": {
            "uid": "u", "kind": {"kind": "Node"}, "userInfo": {"username": "admin"},
            "operation": if old.is_null() { "CREATE" } else { "UPDATE" },
            "object": new, "oldObject": old,
        }});
        let policy = self.stored_ledger().restrain(&self.policy, &self.earlier);
        let context = Context {
            policy: Some(&policy),
            server: None,
            config_map: None,
            now: self.now,
        };
        let decision = Review::parse(review.to_string().as_bytes())
            .unwrap()
            .mutate(&context);
        json_patch::patch(&mut new, &decision.plan.patch).unwrap();
        new
    }

    /// The node's kubelet reports Ready.
    pub fn report_ready(&mut self, name: &str) {
        self.set_condition(name, "Ready", "True");
    }

    /// An admin's `taint --expires`.
    pub fn taint_for(&mut self, name: &str, taint: &str, seconds: u64) {
        let mut old = self.nodes[name].clone();
        (old["apiVersion"], old["kind"]) = ("v1".into(), "Node".into());
        let edit = TaintEdit::parse(&[taint.to_owned()]).unwrap();
        let at = self.now + Duration::from_secs(seconds);
        let plan = edit.expiring(&old, edit.plan(&old, Others::Stay), Some(at));
        let mut new = old.clone();
        json_patch::patch(&mut new, &plan.unwrap().patch).unwrap();
        let node = self.admit(&old, new);
        self.store(node);
    }

    /// From now on, this is the node's only condition.
    pub fn set_condition(&mut self, name: &str, kind: &str, status: &str) {
        let mut node = self.nodes[name].clone();
        node["status"]["conditions"] =
            json!([{"type": kind, "status": status, "lastTransitionTime": self.now}]);
        self.store(node);
    }

    pub fn daemon_sets(&self) -> DaemonSets {
        let mut known = DaemonSets::default();
        for name in self.policy.daemon_sets() {
            let ready = self
                .nodes
                .keys()
                .filter(|node| name.name == "agent" && !self.unready.contains(*node));
            known.learn(
                name.clone(),
                DaemonSetNews::ReadyOn(
                    ready
                        .map(|node| (node.clone(), self.agents_ready_since))
                        .collect(),
                ),
            );
        }
        known
    }

    fn tell_readiness(&mut self) {
        self.inbox.push_back(Event::DaemonSets(self.daemon_sets()));
    }
}

pub fn has(node: &Node, mark: &str) -> bool {
    match mark.parse::<Taint>() {
        Ok(taint) => node.taints().contains(&taint),
        Err(_) => mark
            .split_once('=')
            .is_some_and(|(key, value)| node.labels.get(key).is_some_and(|it| it == value)),
    }
}

fn edited(node: &Value, marks: &str) -> Value {
    let old = read(node);
    let (mut labels, mut taints) = (old.labels.clone(), old.taints().to_vec());
    for mark in marks.split_whitespace() {
        let (stays, mark) = (!mark.starts_with('-'), mark.trim_start_matches('-'));
        if let Ok(taint) = mark.parse::<Taint>() {
            taints.retain(|other| !other.is(&taint));
            taints.extend(stays.then_some(taint));
        } else {
            let (key, value) = mark.split_once('=').unwrap_or((mark, ""));
            labels.remove(key);
            labels.extend(stays.then(|| (key.to_owned(), value.to_owned())));
        }
    }
    let mut plan = Plan::default();
    plan.labels(&old.labels, &labels);
    plan.taints(old.taints(), &taints);
    let mut node = node.clone();
    json_patch::patch(&mut node, &plan.patch).unwrap();
    node
}
