//! A cluster's programs, in a place where its unprivileged users can read them.

use std::ffi::OsString;
use std::fs;
use std::sync::LazyLock;

use crate::{Run, programs, scratch_dir};

const KUBERNETES: [&str; 6] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kube-proxy",
];

const DEBIAN: [&str; 8] = [
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "docker-registry",
    "iproute2",
    "nftables",
    "runc",
    "skopeo",
];

/// The variables with which the cluster's programs, and skopeo, are found and can run.
pub fn environment() -> &'static [(&'static str, OsString)] {
    static ENVIRONMENT: LazyLock<[(&str, OsString); 2]> = LazyLock::new(gather);
    &*ENVIRONMENT
}

fn gather() -> [(&'static str, OsString); 2] {
    let root = scratch_dir("programs");
    let debian = programs::debian_tree("nodes", &DEBIAN).join(".");
    let copy = Run::new("cp").args(["-a"]).args([&debian, &root]);
    copy.output().succeeds();
    let kubernetes = root.join("kubernetes");
    fs::create_dir(&kubernetes).expect("the temporary directory is writable");
    for name in KUBERNETES {
        fs::copy(programs::find(name), kubernetes.join(name)).expect("room for a copy");
    }
    let open = Run::new("sh").args(["-c", r#"chmod -R a+rX "$0" && chmod a+x "$0/..""#]);
    open.args([&root]).output().succeeds();

    let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let join = |folders: &[&str]| {
        std::env::join_paths(folders.iter().map(|folder| root.join(folder)))
            .expect("the temporary directory has no colon in its name")
    };
    let own = ["kubernetes", "usr/bin", "usr/sbin", "bin", "sbin"];
    let machines = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];
    [
        (
            "PATH",
            join(&[&own[..], &["usr/lib/cni"], &machines].concat()),
        ),
        (
            "LD_LIBRARY_PATH",
            join(&[&libraries, libraries.trim_start_matches("usr/")]),
        ),
    ]
}
