//! Random histories: nodes and pods come and go at any step, among edits, reverts, windows, pauses,
//! approvals, budgets, restarts and lost answers.
//!
//! The checks know nothing of how the engine works. They see what is stored, and what people did.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    thread,
};

use fastrand::Rng;
use jiff::SignedDuration;
use nodestamp_shared::{
    fleet::ledger::Hold,
    model::{node::Node, plan::Change},
    nodes::closing::reopening,
    workloads::{Displaced, Fate as PodFate, Placement, Pod, Site},
};
use serde_json::{Value, json};

use crate::{pods::Evicted, world::*};

const INTERVAL: SignedDuration = SignedDuration::from_secs(10);
const POOLS: [&str; 3] = ["a", "b", "c"];
const RULES: [&str; 3] = ["r0", "r1", "r2"];

/// A promise that was not kept.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Breach {
    HeldChangeMade,
    HarmWithoutWaiver,
    PlanWasWrong,
    BelowFloor,
    ActedUnderPause,
    PaceOutrun,
    MoreOpenThanOldAndNew,
    Unsettled,
    EvictedFromOpenNode,
}

#[derive(Default)]
struct Seen {
    reasons: BTreeSet<String>,
    drained: usize,
    surges: usize,
    /// How many writes were checked for harm, and how many plans against the leader.
    writes: usize,
    plans: usize,
}

struct History {
    world: World,
    rng: Rng,
    /// The policy's `rollout`.
    settings: Value,
    rules: BTreeMap<&'static str, Value>,
    earlier: Vec<BTreeMap<&'static str, Value>>,
    joined: usize,
    /// The holds that have been stored, and that nobody has done anything to end.
    standing: Vec<Hold>,
    /// The rules that someone has edited or approved since the leader last came to rest.
    touched: BTreeSet<String>,
    /// The reasons that have been approved since all was last in line, or held.
    approved: BTreeSet<String>,
    /// No node or pod has changed behind the leader's back since then, so its judgements still hold.
    is_calm: bool,
    /// A pod has failed since the leader was last at rest, which it may not have seen.
    has_unseen_failure: bool,
    checked: usize,
    seen: Seen,
    /// Takes the stored holds away at each restart.
    forgets: bool,
    breaches: BTreeMap<Breach, String>,
}

impl History {
    fn run(seed: u64, forgets: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new("version: 2");
        world.pods.is_crowded = seed.is_multiple_of(16);
        let mut luck = rng.fork();
        world.fate = Box::new(move |_| match luck.u8(..12) {
            0 => Fate::AnswerLost,
            1 => Fate::RequestLost,
            _ => Fate::Answered,
        });
        let settings = match rng.u8(..5) {
            0 => json!({"maxNodes": 2, "evict": "taint"}),
            1 => json!({"maxNodes": 2, "evictionInterval": "10s"}),
            2 => json!({"maxNodes": 9, "allow": ["interrupted"]}),
            _ => json!({"maxNodes": 3}),
        };
        let mut history = Self {
            world,
            rng,
            settings,
            rules: BTreeMap::new(),
            earlier: Vec::new(),
            joined: 0,
            standing: Vec::new(),
            touched: BTreeSet::new(),
            approved: BTreeSet::new(),
            is_calm: false,
            has_unseen_failure: false,
            checked: 0,
            seen: Seen::default(),
            forgets,
            breaches: BTreeMap::new(),
        };
        (0..history.rng.usize(4..9)).for_each(|_| history.join(""));
        history.rest();
        for _ in 0..12 {
            history.act();
            history.proceed();
        }
        history.end();
        history
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn act(&mut self) {
        let node = self.rng.choice(self.world.names());
        let choice = self.rng.u8(..17);
        self.is_calm &= choice > 5 && node.is_some();
        match (choice, node) {
            (0 | 1, _) | (_, None) => {
                let taints = self.pick(&["", NOT_READY]);
                self.join(taints);
            }
            (2, Some(node)) => self.world.delete(&node),
            (3, Some(node)) => self.move_to_another_pool(&node),
            (4, Some(node)) => self
                .world
                .pods
                .lose(|pod| *pod.node == node, self.world.now),
            (5, _) => {
                let (name, least) = (self.pick(&["a", "anywhere", "db"]), self.rng.usize(..3));
                self.world.pods.budgets.insert(name.to_owned(), least);
            }
            (6..=10, _) => self.edit(),
            (11, _) => {
                if let Some(rules) = self.earlier.pop() {
                    self.store(rules);
                }
            }
            (12 | 13, _) => {
                let rule = self.pick(&RULES);
                self.approve(rule);
            }
            (14, _) => self.world.set_paused(!self.world.policy.is_paused()),
            _ => {
                if self.forgets {
                    self.world.ledger.clear();
                }
                self.world.restart();
            }
        }
        self.has_unseen_failure |= matches!(choice, 2 | 4);
    }

    fn approve(&mut self, rule: &str) {
        let ledger = self.world.stored_ledger();
        let holds = ledger.holds().filter(|hold| hold.rule == rule);
        self.approved
            .extend(holds.map(|hold| hold.reason.to_string()));
        self.touched.insert(rule.to_owned());
        self.world.approve(rule);
    }

    fn join(&mut self, taints: &str) {
        let (name, pool) = (format!("n{}", self.joined), self.pick(&POOLS));
        self.joined += 1;
        self.world.join(&name, &format!("pool={pool} {taints}"));
        let pinned = Placement::default().selecting("pool", pool);
        // No pod starts on a node that is not ready, or has a taint.
        if !Site::of(&self.world.node(&name)).takes_any_pod() {
            return;
        }
        match self.rng.u8(..6) {
            0 => self.world.run_pod(pool, &name, pinned),
            1 | 2 => self.world.run_pod("anywhere", &name, Placement::default()),
            3 => (self.world.pods).run("StatefulSet", "db", &name, Placement::default()),
            _ => self.world.run_daemon(&name, "r0", "1"),
        }
    }

    fn move_to_another_pool(&mut self, name: &str) {
        let (before, pool) = (self.world.node(name), self.pick(&POOLS));
        self.world
            .update(name, &format!("pool={pool} -{NOT_READY}"));
        self.check_openness(&before, &self.world.node(name));
    }

    fn edit(&mut self) {
        let (name, value) = (self.pick(&RULES), self.rng.u8(1..3));
        let selector = self.pick(&["pool", "pool=b", "pool=a", "pool!=a", "pool=typo", "r0"]);
        let effect = self.pick(&["NoSchedule", "NoExecute"]);
        let mut rule = json!({"name": name, "match": {"selector": selector}});
        match self.rng.u8(..3) {
            0 if selector != "r0" => rule["labels"] = json!({"present": {name: value}}),
            _ => rule["taints"] = json!({"present": [format!("{name}={value}:{effect}")]}),
        }
        if rule["labels"].is_null() && self.rng.u8(..6) == 0 {
            let at = |seconds| self.world.now + SignedDuration::from_secs(seconds);
            rule["active"] = json!({"from": at(10), "until": at(40)});
        }
        let mut rules = self.rules.clone();
        match self.rng.u8(..5) {
            0 => rules.remove(name),
            _ => rules.insert(name, rule),
        };
        self.earlier.push(self.rules.clone());
        self.store(rules);
    }

    fn store(&mut self, rules: BTreeMap<&'static str, Value>) {
        let edited = (RULES.iter()).filter(|name| rules.get(*name) != self.rules.get(*name));
        let edited: Vec<_> = edited.map(|name| name.to_string()).collect();
        // The label of r0 is what the others may match on.
        let followers = RULES
            .iter()
            .filter(|_| edited.iter().any(|name| name == "r0"));
        self.touched.extend(followers.map(|name| name.to_string()));
        self.touched.extend(edited);
        let is_planned = self.rng.bool() && !self.world.policy.is_paused();
        if is_planned {
            self.rest_briefly();
        }
        let nodes: Vec<_> = rules.values().collect();
        let policy = json!({"version": 2, "rollout": self.settings, "nodes": nodes});
        self.world.store_policy(&policy.to_string());
        self.rules = rules;
        if is_planned {
            self.check_plan();
        }
    }

    /// Until the leader has judged the edit, and no further.
    fn check_plan(&mut self) {
        let planned = self.world.planned_holds();
        // A plan sees at once that a workload has gone, and the leader at its next look.
        let stored = self.world.stored_ledger();
        let is_mended = |id: &String| {
            let mut protecting = stored
                .holds()
                .filter(|it| json!(it)["workloads"].is_array());
            !planned.contains(id) && protecting.any(|it| it.id == *id)
        };
        while self.world.step() && !self.world.fleet.is_judged() {
            self.check_step();
        }
        self.check_step();
        let held = self.world.fleet.holds().map(|hold| hold.id);
        let held: BTreeSet<_> = held.filter(|id| !is_mended(id)).collect();
        self.seen.plans += 1;
        if planned != held {
            let holds = Vec::from_iter(self.world.fleet.holds());
            self.breach(Breach::PlanWasWrong, format!("{planned:?} {holds:#?}"));
        }
    }

    /// Lets the leader take a few steps, or come to rest and some time pass.
    fn proceed(&mut self) {
        if self.rng.u8(..3) == 0 {
            for _ in 0..self.rng.u8(..12) {
                self.world.step();
                self.check_step();
            }
            return;
        }
        self.rest();
        for _ in 0..self.pick(&[0, 1, 4]) {
            let seconds = self.rng.i64(1..15);
            self.wait(seconds);
        }
    }

    fn wait(&mut self, seconds: i64) {
        let later = self.world.now + SignedDuration::from_secs(seconds);
        self.world.advance_to(later);
        self.rest();
    }

    fn rest_briefly(&mut self) {
        let mut steps = 0..10_000;
        while self.world.step() {
            assert!(steps.next().is_some(), "the engine does not come to rest");
            self.check_step();
        }
        self.has_unseen_failure = false;
    }

    fn rest(&mut self) {
        self.rest_briefly();
        if self.world.policy.is_paused() {
            return;
        }
        let touched = std::mem::take(&mut self.touched);
        self.standing.retain(|hold| !touched.contains(&hold.rule));
        for hold in self.world.stored_ledger().holds() {
            self.seen.reasons.insert(hold.reason.to_string());
            self.standing.retain(|other| other.id != hold.id);
            self.standing.push(hold.clone());
        }
        self.forget_finished_holds();
        let nodes = self.world.fleet.report().status.nodes;
        if nodes.waiting + nodes.failing == 0 {
            self.is_calm = true;
            self.approved.retain(|_| nodes.held > 0);
        }
    }

    /// A hold on an edit stands whether or not a node waits for it, unless its window has closed.
    fn forget_finished_holds(&mut self) {
        if self.world.policy.is_paused() {
            return;
        }
        let (mut standing, stored) = (
            std::mem::take(&mut self.standing),
            self.world.fleet.ledger(),
        );
        standing.retain(|hold| {
            let waits = |node: &Node| self.due(node).iter().any(|it| forbids(hold, node, it));
            let has_window =
                (self.rules.get(&*hold.rule)).is_some_and(|it| !it["active"].is_null());
            let is_stored = stored.holds().any(|it| it.id == hold.id);
            (hold.by_edit && !has_window && is_stored) || self.nodes().iter().any(waits)
        });
        self.standing = standing;
    }

    fn nodes(&self) -> Vec<Node> {
        (self.world.names().iter().map(|name| self.world.node(name))).collect()
    }

    fn due(&self, node: &Node) -> Vec<Change> {
        let World { policy, now, .. } = &self.world;
        (self.world.daemon_sets()).with_facts(node, *now, |facts| {
            policy.plan_node(node, facts).plan.changes
        })
    }

    fn breach(&mut self, breach: Breach, evidence: String) {
        self.breaches.entry(breach).or_insert(evidence);
    }

    fn is_waived(&self, id: &str) -> bool {
        let mut allowed = self.settings["allow"].as_array().into_iter().flatten();
        self.approved.contains(id)
            || allowed.any(|allowed| allowed == id)
            || (id == "evicted" && self.settings["evict"] == "taint")
    }

    fn check_step(&mut self) {
        for evicted in std::mem::take(&mut self.world.pods.evicted) {
            self.check_eviction(&evicted);
        }
        let checked = self.checked;
        while let Some(made) = self.world.made.get(self.checked).cloned() {
            self.check_holds(&made);
            self.check_pace(&made);
            self.check_harm(&made);
            self.check_openness(&made.before, &made.after);
            self.checked += 1;
        }
        if self.touched.is_empty() && !self.standing.is_empty() && self.checked > checked {
            self.forget_finished_holds();
        }
    }

    fn check_eviction(&mut self, Evicted { pod, ready, wanted }: &Evicted) {
        self.seen.drained += 1;
        if self.world.policy.is_paused() {
            self.breach(Breach::ActedUnderPause, pod.to_string());
        }
        let sites: Vec<_> = self.nodes().iter().map(Site::of).collect();
        if sites
            .iter()
            .any(|site| site.name == pod.node && site.is_open())
        {
            self.breach(Breach::EvictedFromOpenNode, pod.to_string());
        }
        if self.is_waived("stranded") || self.has_unseen_failure {
            return;
        }
        let floor = match &*pod.owner.kind {
            "Deployment" => wanted - wanted / 4,
            _ if self.is_waived("interrupted") => wanted - 1,
            _ => (wanted - 1).max(1),
        };
        // A surge gives a workload that was short of pods a new one before it takes an old one.
        let floor =
            (pod.mobility.surge.as_ref()).map_or(floor, |it| floor.min(it.available.max(1)));
        if pod.ready && *ready <= floor {
            self.breach(Breach::BelowFloor, format!("{pod}: {ready} of {wanted}"));
        }
        if pod.mobility.surge.is_none() && !sites.iter().any(|site| pod.placement.fits(site)) {
            self.breach(Breach::HarmWithoutWaiver, format!("{pod} has no place"));
        }
    }

    /// The end of a rule's window ends its holds too.
    fn has_ended(&self, rule: &str) -> bool {
        let until = (self.rules.get(rule)).and_then(|it| it["active"]["until"].as_str());
        until.is_some_and(|it| it.parse::<jiff::Timestamp>().unwrap() <= self.world.now)
    }

    fn check_holds(&mut self, made: &Made) {
        let mut untouched = self
            .standing
            .iter()
            .filter(|it| !self.touched.contains(&it.rule) && !self.has_ended(&it.rule));
        let is_broken = |hold: &&Hold| {
            made.changes
                .iter()
                .any(|it| forbids(hold, &made.before, it))
        };
        if let Some(hold) = untouched.find(is_broken) {
            self.breach(
                Breach::HeldChangeMade,
                format!("{hold:?}: {:?}", made.changes),
            );
        }
        if self.world.policy.is_paused() && made.changes.iter().any(|it| it.new.is_some()) {
            self.breach(Breach::ActedUnderPause, format!("{:?}", made.changes));
        }
    }

    fn check_pace(&mut self, made: &Made) {
        let evicts = |made: &&Made| {
            !has(&made.before, NOT_READY)
                && made.changes.iter().any(|it| it.evicting_taint().is_some())
        };
        let is_paced =
            self.settings["evict"] == "taint" || !self.settings["evictionInterval"].is_null();
        let last = self.world.made[..self.checked].iter().rfind(evicts);
        let gap = last.map(|last| made.at.duration_since(last.at));
        if let Some(gap) = gap.filter(|gap| is_paced && evicts(&made) && *gap < INTERVAL) {
            self.breach(Breach::PaceOutrun, format!("{gap:?}"));
        }
    }

    /// What the write does to pods, worked out from the nodes as they really are.
    fn check_harm(&mut self, made: &Made) {
        if has(&made.before, NOT_READY) {
            return;
        }
        let (before, after) = (Site::of(&made.before), Site::of(&made.after));
        let workloads = self.world.pods.listed();
        let displaced = workloads.displaced(&before, &after);
        let mut deleted = displaced
            .iter()
            .filter(|it| matches!(it.fate, PodFate::Evicted { .. }));
        let mut harms = Vec::from_iter(
            deleted
                .any(|it| !it.pod.owner.is_daemon_set())
                .then_some("evicted"),
        );
        if self.is_calm {
            self.seen.writes += 1;
            let others = self
                .nodes()
                .into_iter()
                .filter(|node| node.name != made.after.name);
            let others: Vec<_> = others.map(|node| Site::of(&node)).collect();
            let is_stranded = |pod: &Pod| {
                let fits = |site: &Site| pod.placement.fits(site);
                !pod.owner.is_daemon_set()
                    && fits(&before)
                    && !fits(&after)
                    && !others.iter().any(fits)
            };
            harms.extend(workloads.pods().any(is_stranded).then_some("stranded"));
            let is_last = before.takes_any_pod() && !others.iter().any(Site::takes_any_pod);
            harms.extend((is_last && !after.takes_any_pod()).then_some("closed"));
        }
        if let Some(harm) = harms.into_iter().find(|harm| !self.is_waived(harm)) {
            self.breach(
                Breach::HarmWithoutWaiver,
                format!("{harm}: {} {:?}", after.name, made.changes),
            );
        }
        // The taint manager's and the DaemonSet controller's work.
        let goes = |it: &&_| {
            matches!(
                it,
                Displaced {
                    fate: PodFate::Evicted { .. } | PodFate::Deselected,
                    ..
                }
            )
        };
        let gone: Vec<_> = displaced
            .iter()
            .filter(goes)
            .map(|it| &it.pod.uid)
            .collect();
        self.has_unseen_failure |= !gone.is_empty();
        (self.world.pods).lose(|pod| gone.contains(&&pod.uid), self.world.now);
    }

    /// A joining node may be getting a rule as it was before a held edit, so its new state is another.
    /// The taint that closes a node for a drain is no part of its old state: a revert must take it away.
    fn check_openness(&mut self, before: &Node, after: &Node) {
        let site = Site::of(after);
        if !has(before, NOT_READY)
            && !Site::of(before).after(&reopening(before)).is_open()
            && site.is_open()
            && !site.after(&self.due(after)).is_open()
            // A window's end reopens, whatever else waits.
            && self.rules.values().all(|rule| rule["active"].is_null())
        {
            self.breach(
                Breach::MoreOpenThanOldAndNew,
                format!("{before:?} to {after:?}"),
            );
        }
    }

    /// Once the faults stop, and everything is approved and has room, every node ends in line, every
    /// workload has just the pods that it wants, and that stays so.
    fn end(&mut self) {
        self.world.fate = Box::new(|_| Fate::Answered);
        self.world.pods.budgets.clear();
        self.world.set_paused(false);
        self.rest();
        for round in 0..80 {
            RULES.iter().for_each(|rule| self.approve(rule));
            // Someone gives up on the workloads that still cannot move.
            if round == 20 {
                self.check_replicas();
                self.world.pods.templates.clear();
                self.world.pods.all.clear();
            }
            self.rest();
            self.wait(61);
            let report = self.world.fleet.report();
            if report.status.out_of_line.is_empty() && self.world.fleet.wake().is_none() {
                break;
            }
        }
        self.check_replicas();
        self.seen.surges = self.world.pods.surges;
        let sent = self.world.sent.len();
        self.world.restart();
        self.world.pass(3600);
        let due: Vec<_> = self
            .nodes()
            .iter()
            .flat_map(|node| self.due(node))
            .collect();
        let left = self.world.fleet.report().draining + self.world.pods.surging();
        if !due.is_empty()
            || left > 0
            || self.world.sent.len() > sent
            || !self.world.holds().is_empty()
        {
            self.breach(
                Breach::Unsettled,
                format!("{due:?} {:?}", self.world.fleet.report()),
            );
        }
    }

    fn check_replicas(&mut self) {
        for (owner, template) in self.world.pods.templates.clone() {
            let owned = self
                .world
                .pods
                .of(&owner.name)
                .filter(|it| it.mobility.surge.is_none());
            if Some(owned.count()) != template.replicas {
                self.breach(
                    Breach::Unsettled,
                    format!("{owner} has not the pods that it wants"),
                );
            }
        }
    }
}

fn forbids(hold: &Hold, node: &Node, change: &Change) -> bool {
    let reopens = reopening(node).contains(change);
    !has(node, NOT_READY)
        && !reopens
        && change.rule.as_ref() == Some(&hold.rule)
        && hold.covers(node)
}

/// `HISTORIES` sets how many, and `FIRST_HISTORY` the seed to start from.
fn seeds() -> std::ops::Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let first = number("FIRST_HISTORY", 0);
    first..first + number("HISTORIES", 1000)
}

#[test]
fn every_promise_holds_through_a_thousand_histories() {
    let seeds = Mutex::new(seeds());
    let all = Mutex::new(Seen::default());
    let next_seed = || seeds.lock().unwrap().next();
    let run_some = || {
        while let Some(seed) = next_seed() {
            let History {
                breaches,
                world,
                seen,
                ..
            } = History::run(seed, false);
            assert!(
                breaches.is_empty(),
                "seed {seed}: {breaches:#?}\n{:#?}",
                world.sent
            );
            let all = &mut *all.lock().unwrap();
            all.reasons.extend(seen.reasons);
            all.drained += seen.drained;
            all.surges += seen.surges;
            all.writes += seen.writes;
            all.plans += seen.plans;
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(run_some);
        }
    });
    let all = all.into_inner().unwrap();
    let counts = [all.drained, all.surges, all.writes, all.plans];
    assert!(counts.iter().all(|count| *count > 30), "{counts:?}");
    for reason in [
        "closed",
        "deselected",
        "interrupted",
        "no-match",
        "opened",
        "stranded",
        "too-many-nodes",
    ] {
        assert!(all.reasons.contains(reason), "{:?}", all.reasons);
    }
}

#[test]
fn without_the_stored_holds_a_held_change_is_made() {
    let breaks = |seed| (History::run(seed, true).breaches).contains_key(&Breach::HeldChangeMade);
    assert!((0..2000).any(breaks));
}
