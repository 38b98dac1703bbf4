//! Kubeconfigs that run through both kubectl and nodestamp, which must agree on whether they work,
//! on the user and the namespace, and on the proxy.

mod certificates;
mod credentials;
mod files;
mod oidc;
mod plugins;
mod proxies;
mod relays;
mod table;
