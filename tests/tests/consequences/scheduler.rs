//! The real scheduler as the oracle for `stranded`.

use std::collections::BTreeSet;

use fastrand::Rng;
use nodestamp_tests::{eventually, eventually_some, paths, unique};
use serde_json::{Value, json};

use crate::random::*;
use crate::stage::*;

const CLAIMS: &str = "/api/v1/namespaces/shop/persistentvolumeclaims";
const VOLUME_COUNT: usize = 8;
const WORKLOADS: usize = 32;
/// Stands in a workload's spec for the label that only its present pod has.
const OWN_LABEL: &str = "OWN-LABEL";

fn add_volumes(world: &World) {
    let rng = &mut Rng::with_seed(seeds(1).start);
    let bind = |name: &str, more: Value| {
        world.admin.create(VOLUMES, &volume(name, &more)).succeeds();
        let resources = json!({"requests": {"storage": "1Gi"}});
        let spec =
            json!({"accessModes": ["ReadWriteMany"], "resources": resources, "volumeName": name});
        let claim = json!({"metadata": {"name": name}, "spec": spec});
        world.admin.create(CLAIMS, &claim).succeeds();
    };
    let wait_until_bound = || {
        let is_bound = |claim: &Value| claim["status"]["phase"] == "Bound";
        eventually("the claims are bound", || {
            world.admin.list(CLAIMS).iter().all(is_bound)
        });
    };
    for number in 0..VOLUME_COUNT {
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [expression(rng)]}]});
        let more = match number {
            0 => json!({"metadata": {"labels": {ZONE: "east"}}}),
            1 => json!({"metadata": {"labels": {ZONE: "north__west"}}}),
            2 => {
                json!({"metadata": {"labels": {"failure-domain.beta.kubernetes.io/zone": "west"}}})
            }
            _ => json!({"spec": {"nodeAffinity": {"required": terms}}}),
        };
        bind(&format!("v{number}"), more);
    }
    wait_until_bound();
    // A scheduler that has seen this one bound has seen the others.
    bind("last", json!({}));
    wait_until_bound();
}

/// Adds to a placement what only the scheduler reads. The skew and the pods that an affinity needs,
/// which the model does not judge, never stand in the way.
fn workload(rng: &mut Rng) -> Value {
    let mut spec = placement(rng);
    let own = json!({"matchLabels": {"app": OWN_LABEL}});
    let term = json!({"topologyKey": pick(rng, &LABELS).0, "labelSelector": own});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    match rng.u8(..8) {
        0..=1 => {
            let mut spread = term;
            spread["maxSkew"] = 1.into();
            spread["whenUnsatisfiable"] = pick(rng, &["DoNotSchedule", "ScheduleAnyway"]).into();
            spec["topologySpreadConstraints"] = json!([spread]);
        }
        2 => spec["affinity"]["podAffinity"] = required,
        3 => spec["affinity"]["podAntiAffinity"] = required,
        _ => {}
    }
    if rng.u8(..3) == 0 {
        json_patch::merge(
            &mut spec,
            &claiming(&format!("v{}", rng.usize(..VOLUME_COUNT))),
        );
    }
    spec
}

/// Re-creates each workload's pod. Returns the names of the workloads whose pod gets a node.
fn scheduled(world: &World, workloads: &[Value]) -> BTreeSet<String> {
    let (admin, pods, round) = (world.admin, paths::pods(SHOP), unique("round"));
    delete_now(admin, &pods);
    world.mark(&round);
    let mut probe =
        json!({"nodeSelector": {"mark": round}, "tolerations": [{"operator": "Exists"}]});
    json_patch::merge(&mut probe, &claiming("last"));
    let probe = json!({"metadata": {"name": round}, "spec": pod_spec(probe)});
    admin.create(&pods, &probe).succeeds();
    let is_bound = |pod: &Value| pod["spec"]["nodeName"].is_string();
    eventually("the scheduler has seen the change", || {
        world.pods().iter().all(is_bound)
    });
    delete_now(admin, &pods);

    for (number, spec) in workloads.iter().enumerate() {
        let name = format!("{round}.w{number}");
        let spec: Value =
            serde_json::from_str(&spec.to_string().replace(OWN_LABEL, &name)).unwrap();
        let pod = json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": spec});
        admin.create(&pods, &pod).succeeds();
    }
    let is_decided =
        |pod: &Value| is_bound(pod) || pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    let pods = eventually_some("the scheduler has tried every pod", || {
        Some(world.pods()).filter(|pods| pods.iter().all(is_decided))
    });
    (pods
        .iter()
        .filter(|pod| is_bound(pod))
        .map(|pod| workload_of(name(pod))))
    .collect()
}

fn workload_of(pod: &str) -> String {
    pod.rsplit('.').next().unwrap().to_owned()
}

#[test]
fn the_stranded_workloads_are_those_that_the_scheduler_placed_before_and_cannot_after() {
    let world = World::new();
    add_volumes(&world);
    let (mut stranded_in_all, mut spared_in_all) = (0, 0);
    for seed in seeds(3) {
        let rng = &mut Rng::with_seed(seed);
        world.shuffle_nodes(rng);
        let workloads: Vec<_> = (0..WORKLOADS).map(|_| workload(rng)).collect();
        let mut before = scheduled(&world, &workloads);
        for change in [label_change, closing_change, label_change] {
            let line = change(rng);
            let report = world.change(&line);
            let named = summary(&report)
                .into_iter()
                .filter(|it| it.starts_with("stranded"));
            let named: BTreeSet<_> = named.map(|it| workload_of(&it)).collect();
            let after = scheduled(&world, &workloads);
            let pending = &before - &after;
            let spec = |name: &String| &workloads[name[1..].parse::<usize>().unwrap()];
            let disputed = Value::from_iter((&named ^ &pending).iter().map(spec).cloned());
            assert_eq!(named, pending, "seed {seed}, {line}: {disputed:#}");
            stranded_in_all += pending.len();
            spared_in_all += (&before & &after).len();
            before = after;
        }
    }
    delete_now(world.admin, &paths::pods(SHOP));
    println!("{stranded_in_all} stranded, {spared_in_all} spared");
    assert!(
        stranded_in_all >= 10 && spared_in_all >= 10,
        "the changes test too little"
    );
}
