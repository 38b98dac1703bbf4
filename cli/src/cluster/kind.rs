//! Kinds of object, and the table that spares built-in ones a discovery round trip.

use std::fmt;

/// A kind of object at one API version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    /// As in an object's `kind`: `Deployment`.
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether a `status`, if there is one, can be written only through its subresource.
    pub separate_status: bool,
}

/// API version, kind, plural, short name, and whether it is namespaced.
type Row = (&'static str, &'static str, &'static str, &'static str, bool);

/// Kinds that every supported Kubernetes serves at this version. The rest go through discovery.
#[rustfmt::skip]
const BUILT_IN: &[Row] = &[
    ("v1", "ConfigMap", "configmaps", "cm", true),
    ("v1", "Endpoints", "endpoints", "ep", true),
    ("v1", "Event", "events", "ev", true),
    ("v1", "LimitRange", "limitranges", "limits", true),
    ("v1", "Namespace", "namespaces", "ns", false),
    ("v1", "Node", "nodes", "no", false),
    ("v1", "PersistentVolume", "persistentvolumes", "pv", false),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", "pvc", true),
    ("v1", "Pod", "pods", "po", true),
    ("v1", "PodTemplate", "podtemplates", "", true),
    ("v1", "ReplicationController", "replicationcontrollers", "rc", true),
    ("v1", "ResourceQuota", "resourcequotas", "quota", true),
    ("v1", "Secret", "secrets", "", true),
    ("v1", "Service", "services", "svc", true),
    ("v1", "ServiceAccount", "serviceaccounts", "sa", true),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", "", false),
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies", "", false),
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", "", false),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", "", false),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", "crd", false),
    ("apiregistration.k8s.io/v1", "APIService", "apiservices", "", false),
    ("apps/v1", "ControllerRevision", "controllerrevisions", "", true),
    ("apps/v1", "DaemonSet", "daemonsets", "ds", true),
    ("apps/v1", "Deployment", "deployments", "deploy", true),
    ("apps/v1", "ReplicaSet", "replicasets", "rs", true),
    ("apps/v1", "StatefulSet", "statefulsets", "sts", true),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", "hpa", true),
    ("batch/v1", "CronJob", "cronjobs", "cj", true),
    ("batch/v1", "Job", "jobs", "", true),
    ("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests", "csr", false),
    ("coordination.k8s.io/v1", "Lease", "leases", "", true),
    ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", "", true),
    ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "flowschemas", "", false),
    ("flowcontrol.apiserver.k8s.io/v1", "PriorityLevelConfiguration", "prioritylevelconfigurations", "", false),
    ("networking.k8s.io/v1", "Ingress", "ingresses", "ing", true),
    ("networking.k8s.io/v1", "IngressClass", "ingressclasses", "", false),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", "netpol", true),
    ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", "", false),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", "pdb", true),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", "", false),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", "", false),
    ("rbac.authorization.k8s.io/v1", "Role", "roles", "", true),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", "", true),
    ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", "pc", false),
    ("storage.k8s.io/v1", "CSIDriver", "csidrivers", "", false),
    ("storage.k8s.io/v1", "CSINode", "csinodes", "", false),
    ("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities", "", true),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses", "sc", false),
    ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", "", false),
];

const OTHER_BUILT_IN_GROUPS: [&str; 4] = [
    "events.k8s.io",
    "internal.apiserver.k8s.io",
    "resource.k8s.io",
    "storagemigration.k8s.io",
];

impl Kind {
    /// The built-in kind that `text` names, if there is one.
    pub fn built_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let name = text.split('.').next().unwrap_or_default();
        BUILT_IN
            .iter()
            .filter(|(_, kind, plural, short, _)| {
                kind.eq_ignore_ascii_case(name)
                    || *plural == name
                    || (!short.is_empty() && *short == name)
            })
            .map(Self::from_row)
            .find(|kind| kind.fits_qualifier(&text))
    }

    /// The built-in kind with this name, for names written in the code.
    pub fn of(name: &'static str) -> Self {
        Self::built_in(name).expect("the table lists every kind that the code names")
    }

    fn from_row(&(api_version, name, plural, _, namespaced): &Row) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self {
            group: group.into(),
            version: version.into(),
            name: name.into(),
            plural: plural.into(),
            namespaced,
            separate_status: true,
        }
    }

    /// Whether what follows the first dot of `text`, if anything, is this `group` or `version.group`.
    pub(super) fn fits_qualifier(&self, text: &str) -> bool {
        text.split_once('.').is_none_or(|(_, qualifier)| {
            qualifier == self.group
                || qualifier.split_once('.').unwrap_or((qualifier, ""))
                    == (&self.version, &self.group)
        })
    }

    /// Whether Kubernetes itself does not serve this API group.
    pub(crate) fn is_custom_group(group: &str) -> bool {
        let is_listed = |row: &Row| row.0.split_once('/').is_some_and(|(own, _)| own == group);
        !(group.is_empty()
            || BUILT_IN.iter().any(is_listed)
            || group.ends_with("metrics.k8s.io")
            || OTHER_BUILT_IN_GROUPS.contains(&group))
    }

    pub fn is_secret(&self) -> bool {
        self.group.is_empty() && self.name == "Secret"
    }

    pub fn is_node(&self) -> bool {
        self.group.is_empty() && self.name == "Node"
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }
}

/// As kubectl prints it before a name: `node`, `deployment.apps`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name.to_ascii_lowercase())?;
        match self.group.as_str() {
            "" => Ok(()),
            group => write!(f, ".{group}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_built_in_kind_resolves() {
        for text in [
            "Deployment",
            "deployments",
            "deploy",
            "deployment.apps",
            "deployments.v1.apps",
        ] {
            assert_eq!(
                Kind::built_in(text).unwrap().plural,
                "deployments",
                "{text}"
            );
        }
        for text in ["no", "nodes.v1.", "nodes.v1"] {
            assert!(Kind::built_in(text).unwrap().is_node(), "{text}");
        }
    }

    #[test]
    fn another_group_or_version_is_left_to_discovery() {
        for text in ["", "nodes.longhorn.io", "hpa.v1.autoscaling", "widgets"] {
            assert_eq!(Kind::built_in(text), None, "{text}");
        }
    }
}
