//! The pinned versions, and where their makers publish them.

use std::env::consts::{ARCH, OS};

const KUBERNETES: &str = "1.34.3";
const HELM: &str = "4.2.0";
const PROMETHEUS: &str = "2.53.0";
const OPA: &str = "1.17.0";
const ETCD_FROM_CONDA: &str = "3.4.16";
/// 3.4 refuses to start on Arm.
const ETCD_FROM_RELEASE: &str = "3.5.21";

pub struct Package {
    /// Its directory in the cache.
    pub id: String,
    pub programs: &'static [&'static str],
    pub conda: Vec<String>,
    /// Names that Debian's releases have for it, in order of preference.
    pub debian: &'static [&'static str],
    pub downloads: Vec<Download>,
}

/// A program, or a `.tar.gz` with programs in its one top directory.
pub struct Download {
    pub url: String,
    /// A bare SHA-256, or lines of `HASH  FILE`.
    pub checksums: String,
}

impl Package {
    pub fn providing(program: &str, kubernetes: Option<&str>) -> Option<Self> {
        let kubernetes = kubernetes.unwrap_or(KUBERNETES).trim_start_matches('v');
        all(kubernetes)
            .into_iter()
            .find(|package| package.programs.contains(&program))
    }

    pub fn is_kubernetes(&self) -> bool {
        self.id.starts_with("kubernetes-")
    }
}

fn all(kubernetes: &str) -> [Package; 6] {
    const KUBE: &[&str] = &[
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubectl",
    ];
    const NODE: &[&str] = &["kubelet", "kube-proxy"];
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = if ARCH == "aarch64" { "arm64" } else { "amd64" };
    let beside = |url: String, suffix: &str| Download {
        checksums: format!("{url}{suffix}"),
        url,
    };
    let kubernetes_release = |programs: &[&str]| {
        let release = format!("https://dl.k8s.io/release/v{kubernetes}/bin/{os}/{arch}");
        let download = |name| beside(format!("{release}/{name}"), ".sha256");
        programs.iter().map(download).collect()
    };
    let github = |project: &str, version: &str, file: String, checksums: &str| {
        let release = format!("https://github.com/{project}/releases/download/v{version}");
        vec![Download {
            url: format!("{release}/{file}"),
            checksums: format!("{release}/{checksums}"),
        }]
    };
    let opa = format!("opa_{os}_{arch}_static");
    [
        Package {
            id: format!("kubernetes-{kubernetes}"),
            programs: KUBE,
            conda: vec![
                format!("kubernetes-server={kubernetes}"),
                format!("kubernetes-client={kubernetes}"),
            ],
            debian: &[],
            downloads: kubernetes_release(KUBE),
        },
        Package {
            id: format!("kubernetes-node-{kubernetes}"),
            programs: NODE,
            conda: vec![format!("kubernetes-node={kubernetes}")],
            debian: &[],
            downloads: kubernetes_release(NODE),
        },
        Package {
            id: format!("etcd-{ETCD_FROM_CONDA}-or-{ETCD_FROM_RELEASE}"),
            programs: &["etcd"],
            conda: vec![format!("etcd={ETCD_FROM_CONDA}")],
            debian: &[],
            downloads: github(
                "etcd-io/etcd",
                ETCD_FROM_RELEASE,
                format!("etcd-v{ETCD_FROM_RELEASE}-{os}-{arch}.tar.gz"),
                "SHA256SUMS",
            ),
        },
        Package {
            id: format!("helm-{HELM}"),
            programs: &["helm"],
            conda: vec![format!("kubernetes-helm={HELM}")],
            debian: &[],
            downloads: vec![beside(
                format!("https://get.helm.sh/helm-v{HELM}-{os}-{arch}.tar.gz"),
                ".sha256sum",
            )],
        },
        Package {
            id: format!("promtool-{PROMETHEUS}-or-debian"),
            programs: &["promtool"],
            // conda-forge's prometheus comes without promtool.
            conda: Vec::new(),
            debian: &["promtool", "prometheus"],
            downloads: github(
                "prometheus/prometheus",
                PROMETHEUS,
                format!("prometheus-{PROMETHEUS}.{os}-{arch}.tar.gz"),
                "sha256sums.txt",
            ),
        },
        Package {
            id: format!("opa-{OPA}"),
            programs: &["opa"],
            conda: vec![format!("opa={OPA}")],
            debian: &[],
            downloads: github(
                "open-policy-agent/opa",
                OPA,
                opa.clone(),
                &format!("{opa}.sha256"),
            ),
        },
    ]
}
