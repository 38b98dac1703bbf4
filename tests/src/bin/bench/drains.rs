//! Draining a quarter of a cluster beside `kubectl drain`, and one node in a crowded namespace.
//!
//! The scheduler and the controllers are real. Stand-ins for the kubelets give a pod its start time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nodestamp_tests::real::{Tally, workload};
use nodestamp_tests::{Api, Cluster, Kubelet, Options, PodRunner, eventually, fixtures, paths};
use serde_json::{Value, json};

use crate::population::{self, NAMESPACE};
use crate::table::{Row, Samples, Target};

const NODES: usize = 40;
const DRAINED: usize = 10;
const WORKLOADS: usize = 60;
const SIZES: [usize; 6] = [1, 2, 3, 6, 8, 20];
const START: Duration = Duration::from_secs(10);
/// Each has a cluster of its own, and so another placement of the pods.
const ROUNDS: usize = 5;
/// In this time a controller that has used up its burst of requests gets it back.
const REFILL: Duration = Duration::from_secs(2);
const CROWDS: [usize; 2] = [1_000, 10_000];

pub fn measure() -> Vec<Row> {
    let mut rows = quarter();
    rows.push(crowded());
    rows
}

/// A Deployment with the default strategy.
struct App {
    name: String,
    replicas: usize,
    /// It lets one pod be unavailable.
    has_budget: bool,
}

impl App {
    fn all() -> impl Iterator<Item = Self> + Clone {
        (0..WORKLOADS).map(|number| Self {
            name: format!("app-{number}"),
            replicas: SIZES[number % SIZES.len()],
            has_budget: (number + number / SIZES.len()).is_multiple_of(3),
        })
    }

    fn pods() -> usize {
        Self::all().map(|app| app.replicas).sum()
    }

    fn max_unavailable(&self) -> usize {
        (self.replicas / 4).min(if self.has_budget { 1 } else { usize::MAX })
    }

    /// How many starts, one after the other, it takes to move so many of its pods.
    fn chain(&self, pods: usize) -> usize {
        pods.div_ceil(self.max_unavailable() + self.replicas.div_ceil(4))
    }
}

struct Outcome {
    seconds: f64,
    bound: f64,
    moves_a_pod: f64,
    below_floor: f64,
    /// In percent, of the workload that fares worst.
    fewest_ready: f64,
    replacements: Vec<String>,
}

/// What a drain costs the workloads: a measure, its unit, its figure and our target.
type Toll = (&'static str, &'static str, fn(&Outcome) -> f64, Target);

const TOLLS: [Toll; 3] = [
    (
        "Moves of each drained pod",
        "",
        |it| it.moves_a_pod,
        Target::AtMost(1.0),
    ),
    (
        "Workloads that fall below their floor",
        "",
        |it| it.below_floor,
        Target::AtMost(0.0),
    ),
    (
        "Fewest Ready pods of a workload",
        "%",
        |it| it.fewest_ready,
        Target::None,
    ),
];

fn cluster() -> Cluster {
    let cluster = Cluster::start(&Options {
        controllers: true,
        ..population::options()
    });
    cluster.admin().ensure_namespace(NAMESPACE);
    eventually("the namespace has its account", || {
        let account = paths::serviceaccount(NAMESPACE, "default");
        cluster.admin().get(&account).is_ok()
    });
    cluster
}

fn wait_until_ready(admin: &Api, selector: &str, count: usize) -> Vec<Value> {
    let path = format!("{}?labelSelector={selector}", paths::pods(NAMESPACE));
    nodestamp_tests::eventually_some("every pod is Ready", || {
        let pods = admin.list(&path);
        (pods.len() == count && pods.iter().all(workload::is_ready)).then_some(pods)
    })
}

/// The workloads, wherever the scheduler has put them. The pool `old` is to be drained.
struct Shop {
    runner: PodRunner,
    kubelets: Vec<Kubelet>,
    cluster: Cluster,
}

impl Shop {
    fn open() -> Self {
        let cluster = cluster();
        let admin = cluster.admin();
        let runner = PodRunner::start(admin, NAMESPACE);
        let pool = |number| if number < DRAINED { "old" } else { "new" };
        let join =
            |number| Kubelet::join(&cluster, &format!("n{number}"), &[("pool", pool(number))]);
        let kubelets = Vec::from_iter((0..NODES).map(join));
        for app in App::all() {
            let deployment = workload::deployment(&app.name, app.replicas);
            (admin.create(&paths::deployments(NAMESPACE), &deployment)).succeeds();
            if app.has_budget {
                let spec = json!({"maxUnavailable": 1, "selector": deployment["spec"]["selector"]});
                let budget = json!({"metadata": {"name": app.name}, "spec": spec});
                (admin.create(&paths::poddisruptionbudgets(NAMESPACE), &budget)).succeeds();
            }
        }
        Self {
            runner,
            kubelets,
            cluster,
        }
    }

    fn old(&self) -> Vec<&str> {
        Vec::from_iter(self.kubelets[..DRAINED].iter().map(|it| it.name.as_str()))
    }

    /// Gives the pods, once the controllers have worked off what the last change gave them to do.
    fn at_rest(&self) -> Vec<Value> {
        let admin = self.cluster.admin();
        let pods = wait_until_ready(admin, "app", App::pods());
        eventually("the Deployments and budgets have caught up", || {
            let is_whole = |it: &Value| it["status"]["availableReplicas"] == it["spec"]["replicas"];
            let budgets = admin.list(&paths::poddisruptionbudgets(NAMESPACE));
            (admin.list(&paths::deployments(NAMESPACE)).iter()).all(is_whole)
                && (budgets.iter()).all(|it| it["status"]["disruptionsAllowed"] == 1)
        });
        std::thread::sleep(REFILL);
        pods
    }

    fn measure(&self, drain: impl FnOnce(&Api)) -> Outcome {
        let (admin, old, before) = (self.cluster.admin(), self.old(), self.at_rest());
        let moving =
            Vec::from_iter((before.iter()).filter(|pod| old.contains(&workload::node_of(pod))));
        let chain = |app: App| {
            let is_its = |pod: &&&Value| pod["metadata"]["labels"]["app"] == app.name;
            app.chain(moving.iter().filter(is_its).count())
        };

        self.runner.set_start_time(START);
        let (tally, began) = (Tally::start(admin, NAMESPACE), Instant::now());
        drain(admin);
        let after = wait_until_ready(admin, "app", App::pods());
        let (seconds, tolls) = (began.elapsed().as_secs_f64(), tally.finish());
        self.runner.set_start_time(Duration::ZERO);

        let stayed = BTreeSet::from_iter(before.iter().map(workload::name));
        let new = after.iter().map(workload::name);
        let fewest = |app: &App| tolls[&app.name].fewest_ready;
        let shares = App::all().map(|app| 100.0 * fewest(&app) as f64 / app.replicas as f64);
        let is_below = |app: &App| fewest(app) < app.replicas - app.max_unavailable();
        Outcome {
            seconds,
            bound: App::all().map(chain).max().unwrap_or(0) as f64 * START.as_secs_f64(),
            moves_a_pod: tolls.values().map(|it| it.deleted).sum::<usize>() as f64
                / moving.len() as f64,
            below_floor: App::all().filter(is_below).count() as f64,
            fewest_ready: shares.fold(100.0, f64::min),
            replacements: Vec::from_iter(new.filter(|it| !stayed.contains(it)).map(str::to_owned)),
        }
    }

    /// Gives each workload as many pods on the old nodes as it had before that drain.
    fn take_back(&self, drain: &Outcome) {
        let admin = self.cluster.admin();
        let cordon = |pool: &str, is: bool| {
            let patch = json!({"spec": {"unschedulable": is, "taints": null}});
            for node in admin.list(&format!("{}?labelSelector=pool={pool}", paths::NODES)) {
                (admin.merge_patch(&paths::node(workload::name(&node)), &patch)).succeeds();
            }
        };
        cordon("old", false);
        cordon("new", true);
        for name in &drain.replacements {
            admin.delete(&paths::pod(NAMESPACE, name)).succeeds();
        }
        wait_until_ready(admin, "app", App::pods());
        cordon("new", false);
    }
}

fn quarter() -> Vec<Row> {
    let by_us = |admin: &Api| drop(admin.nodestamp(&["drain", "-l", "pool=old"]).succeeds());
    let mut rounds = Vec::from_iter((1..ROUNDS).map(|_| Shop::open().measure(by_us)));

    // In the last round, kubectl moves the same pods.
    let shop = Shop::open();
    let (ours, old) = (shop.measure(by_us), shop.old());
    shop.take_back(&ours);
    let in_turn = shop.measure(|admin| {
        for node in &old {
            admin.kubectl(&["drain", node]).succeeds();
        }
    });
    shop.take_back(&in_turn);
    let at_once = shop.measure(|admin| {
        admin.kubectl(&["cordon", "-l", "pool=old"]).succeeds();
        std::thread::scope(|scope| {
            for node in &old {
                scope.spawn(|| admin.kubectl(&["drain", node]).succeeds());
            }
        });
    });

    let one = |figure: f64| Samples(vec![figure]);
    let beside_kubectl = one(ours.seconds);
    rounds.push(ours);
    let each = |figure: fn(&Outcome) -> f64| Samples(rounds.iter().map(figure).collect());
    let time = format!("Draining {DRAINED} of {NODES} nodes, until every pod is Ready again");
    let mut rows = vec![
        Row::new(&time, " s", &each(|it| it.seconds), Target::AtMost(1.3)).beside(
            "the longest chain that the floors force",
            &each(|it| it.bound),
        ),
    ];
    for (measure, unit, figure, target) in TOLLS {
        rows.push(Row::new(measure, unit, &each(figure), target));
    }
    for (peer, theirs) in [
        ("kubectl drain, node by node", in_turn),
        ("kubectl drain, all at once", at_once),
    ] {
        let took = Row::new(&time, " s", &beside_kubectl, Target::None);
        rows.push(took.beside(peer, &one(theirs.seconds)));
        for (measure, unit, figure, _) in TOLLS {
            let measure = format!("{measure}, by {peer}");
            rows.push(Row::new(measure, unit, &one(figure(&theirs)), Target::None));
        }
    }
    rows
}

/// Three replicas that take a second to start go from one node to the other, and back.
fn crowded() -> Row {
    let cluster = cluster();
    let admin = cluster.admin();
    let _first = Kubelet::join(&cluster, "a", &[]);
    let runner = PodRunner::start(admin, NAMESPACE);
    (admin.create(
        &paths::deployments(NAMESPACE),
        &workload::deployment("web", 3),
    ))
    .succeeds();
    wait_until_ready(admin, "app=web", 3);
    drop(runner);
    let _others = ["b", "crowd"].map(|name| Kubelet::join(&cluster, name, &[]));
    admin.kubectl(&["cordon", "crowd"]).succeeds();

    let mut made = 0;
    let [few, many] = CROWDS.map(|crowd| {
        let pods = (made..crowd).map(|number| fixtures::pod(&format!("crowd-{number}"), "crowd"));
        population::create(admin, &paths::pods(NAMESPACE), pods);
        made = crowd;
        let runner = PodRunner::start(admin, NAMESPACE);
        runner.set_start_time(Duration::from_secs(1));
        let drain = |node| {
            let began = Instant::now();
            admin.nodestamp(&["drain", node]).succeeds();
            let took = began.elapsed().as_secs_f64();
            let open = json!({"spec": {"unschedulable": false, "taints": null}});
            admin.merge_patch(&paths::node(node), &open).succeeds();
            took
        };
        Samples(["a", "b"].map(drain).into())
    });
    let measure = format!(
        "Draining one node in a namespace of {} pods",
        crate::table::figure(CROWDS[1] as f64)
    );
    Row::new(measure, " s", &many, Target::AtMost(1.5)).beside("a tenth of the pods", &few)
}
