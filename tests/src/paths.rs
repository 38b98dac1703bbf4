//! API paths. The plural is the collection, the singular one object in it.

pub const NODES: &str = "/api/v1/nodes";
pub const NAMESPACES: &str = "/api/v1/namespaces";

pub fn node(name: &str) -> String {
    format!("{NODES}/{name}")
}

pub fn node_status(name: &str) -> String {
    format!("{NODES}/{name}/status")
}

pub fn namespace(name: &str) -> String {
    format!("{NAMESPACES}/{name}")
}

macro_rules! namespaced {
    ($($plural:ident $singular:ident $group:literal;)*) => {$(
        pub fn $plural(namespace: &str) -> String {
            format!("{}/namespaces/{namespace}/{}", $group, stringify!($plural))
        }

        pub fn $singular(namespace: &str, name: &str) -> String {
            format!("{}/{name}", $plural(namespace))
        }
    )*};
}

namespaced! {
    configmaps configmap "/api/v1";
    events event "/api/v1";
    pods pod "/api/v1";
    secrets secret "/api/v1";
    serviceaccounts serviceaccount "/api/v1";
    services service "/api/v1";
    daemonsets daemonset "/apis/apps/v1";
    deployments deployment "/apis/apps/v1";
    leases lease "/apis/coordination.k8s.io/v1";
    poddisruptionbudgets poddisruptionbudget "/apis/policy/v1";
}
