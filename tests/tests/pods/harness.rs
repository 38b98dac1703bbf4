use std::fs;

use nodestamp_tests::real::{RealCluster, workload};
use nodestamp_tests::{Run, paths, scratch_dir};

#[test]
fn a_cluster_runs_pods_and_leaves_no_process_and_no_mount() {
    let mark = format!("mark-{}", fastrand::u64(..));
    let marked_processes = || {
        let found = Run::new("pgrep").args(["--full", &mark]).output();
        found.stdout.lines().count()
    };
    let cluster = RealCluster::start(&[]);
    cluster.join("node-1", &[&format!("--node-labels={mark}=yes")]);
    let before_the_pod = marked_processes();
    assert!(before_the_pod > 0);
    let mut pod = workload::template(
        "marked",
        &format!("touch {} /tmp/{mark}", workload::READY_FILE),
    );
    pod["metadata"]["name"] = "marked".into();
    cluster
        .admin()
        .create(&paths::pods("default"), &pod)
        .succeeds();
    cluster.wait_for_ready_pods("default", "app=marked", 1);
    assert!(marked_processes() > before_the_pod);

    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let scratch = scratch_dir("any").with_file_name("");
    let uid = cluster.pods("default", "app=marked")[0]["metadata"]["uid"].take();
    for trace in [scratch.to_str().unwrap(), uid.as_str().unwrap()] {
        assert!(!mounts.contains(trace), "{mounts}");
    }
    drop(cluster);
    assert_eq!(marked_processes(), 0);
}
