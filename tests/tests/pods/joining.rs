use nodestamp_tests::real::{RealCluster, workload};
use nodestamp_tests::{RECORD, eventually_eq, eventually_some, fixtures, paths};
use serde_json::json;

use crate::support::{
    DEDICATED, IN_GPU_POOL, POLICY, create_gpu_pod, history, wait_until_unschedulable,
};

const GATE: &str = "readiness.k8s.io/agent:NoSchedule";
const ROLE: &str = "node-role.kubernetes.io/gpu";
const ROLE_AND_GATE: &str = "
  - name: role
    match: {selector: example.com/pool=gpu}
    labels: {present: {node-role.kubernetes.io/gpu: ''}}
  - name: wait-for-agent
    match: {selector: example.com/pool=gpu}
    gate: {taint: 'readiness.k8s.io/agent:NoSchedule', until: [{daemonSet: default/agent}]}
";

#[test]
fn a_kubelet_is_born_tainted_waits_for_the_agents_probe_and_can_restart() {
    let cluster = RealCluster::with_nodes(1);
    let admin = cluster.admin();
    let mut agent = workload::unready_daemon_set("agent");
    agent["spec"]["template"]["spec"]["nodeSelector"] = json!({"example.com/pool": "gpu"});
    admin
        .create(&paths::daemonsets("default"), &agent)
        .succeeds();
    cluster.install(&format!("{POLICY}{ROLE_AND_GATE}"), &json!({}));

    let mut versions = history(&cluster, "gpu-1");
    let machine = cluster.join("gpu-1", &[IN_GPU_POOL]);
    assert_eq!(
        fixtures::taints(&versions.next().unwrap()),
        [DEDICATED, GATE]
    );
    eventually_eq(|| admin.label("gpu-1", ROLE), Some(String::new()));

    let agent = eventually_some("the agent runs", || {
        let pod = cluster.pods("default", "app=agent").pop()?;
        (pod["status"]["phase"] == "Running").then_some(pod)
    });
    create_gpu_pod(&cluster, "training", &["dedicated"]);
    wait_until_unschedulable(&cluster, "training");
    assert_eq!(admin.taints("gpu-1"), [DEDICATED, GATE]);

    workload::set_ready(admin, &agent, true);
    cluster.wait_for_ready_pods("default", "app=training", 1);
    assert_eq!(admin.taints("gpu-1"), [DEDICATED]);

    let state = || {
        let node = admin.node("gpu-1");
        let pod = &cluster.wait_for_ready_pods("default", "app=training", 1)[0];
        json!({
            "taints": fixtures::taints(&node),
            "labels": node["metadata"]["labels"],
            "record": node["metadata"]["annotations"][RECORD],
            "container": pod["status"]["containerStatuses"][0]["containerID"],
        })
    };
    let before = state();
    // A gate that has been passed stays open, whatever becomes of the agent.
    workload::set_ready(admin, &agent, false);
    machine.restart_kubelet();
    // Only the new kubelet can start this pod, and only once it has registered.
    create_gpu_pod(&cluster, "later", &["dedicated"]);
    cluster.wait_for_ready_pods("default", "app=later", 1);
    assert_eq!(state(), before);
    let log = machine.kubelet_log();
    assert!(log.contains("Node was previously registered"), "{log}");
    assert!(!log.contains("is not allowed to"), "{log}");
}
