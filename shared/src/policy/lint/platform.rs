//! The controllers that write a node's keys after it has registered, and so meet its protection.

use super::LintId;
use crate::{
    model::{key, pattern::KeyPattern},
    policy::{NodeRule, Protect},
};

pub struct Controller {
    name: &'static str,
    /// What becomes of a node that it may not write.
    harm: &'static str,
    /// The keys that it writes. One that ends in `/` stands for all of that domain.
    labels: &'static [&'static str],
    taints: &'static [&'static str],
    /// The names under which it commonly runs, the likeliest first.
    users: &'static [&'static str],
}

const CLOUD: Controller = Controller {
    name: "the cloud controller",
    harm: "a new node is never initialised",
    labels: &[
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "node.kubernetes.io/instance-type",
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
        "beta.kubernetes.io/instance-type",
    ],
    taints: &[],
    users: &[
        "system:serviceaccount:kube-system:cloud-controller-manager",
        "system:serviceaccount:kube-system:node-controller",
        "system:serviceaccount:kube-system:cloud-node-manager",
        "system:cloud-controller-manager",
        "eks:cloud-controller-manager",
    ],
};

pub const KARPENTER: Controller = Controller {
    name: "Karpenter",
    harm: "a new node is never initialised",
    labels: &[
        "karpenter.sh/",
        "karpenter.k8s.aws/",
        "karpenter.azure.com/",
    ],
    taints: &[],
    users: &[
        "system:serviceaccount:kube-system:karpenter",
        "system:serviceaccount:karpenter:karpenter",
    ],
};

const CLUSTER_AUTOSCALER: Controller = Controller {
    name: "cluster-autoscaler",
    harm: "no node is ever scaled down",
    labels: &[],
    taints: &[
        "ToBeDeletedByClusterAutoscaler",
        "DeletionCandidateOfClusterAutoscaler",
    ],
    users: &["system:serviceaccount:kube-system:cluster-autoscaler"],
};

const STORAGE_DRIVER: Controller = Controller {
    name: "a storage driver, through the kubelet,",
    harm: "no volume is mounted on a new node",
    labels: &[
        "topology.ebs.csi.aws.com/zone",
        "topology.gke.io/zone",
        "topology.disk.csi.azure.com/zone",
        "topology.cinder.csi.openstack.org/zone",
        "csi.hetzner.cloud/location",
    ],
    taints: &[],
    users: &["system:node:*"],
};

const CONTROLLERS: [Controller; 4] = [CLOUD, KARPENTER, CLUSTER_AUTOSCALER, STORAGE_DRIVER];

impl Controller {
    pub fn of_label(label: &str) -> Option<&'static Self> {
        let writes = |own: &&str| *own == label || (own.ends_with('/') && label.starts_with(own));
        CONTROLLERS
            .iter()
            .find(|controller| controller.labels.iter().any(writes))
    }

    /// `Karpenter (user a or b)`.
    pub fn whom_to_allow(&self) -> String {
        let name = self.name.trim_end_matches(',');
        format!("{name} (commonly the user {})", self.users.join(" or "))
    }

    pub fn is_allowed_by(&self, protect: &Protect) -> bool {
        self.users.iter().any(|user| {
            let mut groups = vec!["system:authenticated".to_owned()];
            match user.split(':').collect::<Vec<_>>()[..] {
                ["system", "node", _] => groups.push("system:nodes".into()),
                ["system", "serviceaccount", namespace, _] => groups.extend([
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:{namespace}"),
                ]),
                _ => {}
            }
            protect.allow.includes(user, &groups)
        })
    }

    /// A pattern of the protection that covers one of its keys.
    fn barred_by<'p>(&self, rule: &NodeRule, protect: &'p Protect) -> Option<&'p KeyPattern> {
        let covers = |pattern: &KeyPattern, own: &[&str]| {
            own.iter().any(|own| match own.strip_suffix('/') {
                Some(domain) => key::domain(pattern.as_str()) == Some(domain),
                None => pattern.matches(own),
            })
        };
        // Karpenter also gives a node all the labels of its pool, whatever their domain.
        let is_its_node = self.name == KARPENTER.name
            && rule
                .matches
                .selector
                .0
                .iter()
                .any(|part| part.key().starts_with("karpenter.") && !part.holds(None));
        let mut labels = protect.keys.labels.iter();
        let mut taints = protect.keys.taints.iter().map(|pattern| &pattern.key);
        (labels.find(|pattern| is_its_node || covers(pattern, self.labels)))
            .or_else(|| taints.find(|pattern| covers(pattern, self.taints)))
    }
}

/// The message and the hint, if the rule's protection would deny a controller its work.
pub fn barred(rule: &NodeRule) -> Option<(String, String)> {
    let protect = rule.protect.as_ref()?;
    CONTROLLERS.iter().find_map(|controller| {
        let pattern = controller.barred_by(rule, protect)?;
        (!controller.is_allowed_by(protect)).then(|| {
            let message = format!(
                "rule {:?} protects {pattern}, which {} may have to write; if it is denied, {}",
                rule.name, controller.name, controller.harm
            );
            let hint = format!(
                "add {} to `allow`, or add `acknowledge: [{}]`",
                controller.whom_to_allow(),
                LintId::PlatformWritten
            );
            (message, hint)
        })
    })
}
