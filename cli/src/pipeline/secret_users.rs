//! Finding what refers to a Secret.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use nodestamp_shared::secrets::uses::SecretUse;
use nodestamp_shared::workloads::{Owner, Pod};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::{ApiError, Cluster, Filter, Kind};

/// Templates, and pods too: they may be older than their template, or have been given more.
const USERS: [&str; 8] = [
    "Pod",
    "DaemonSet",
    "Deployment",
    "StatefulSet",
    "CronJob",
    "Job",
    "ServiceAccount",
    "Ingress",
];

const RUNNING_USERS: [&str; 4] = ["Pod", "DaemonSet", "Deployment", "StatefulSet"];

#[derive(Default)]
pub struct User {
    pub uses: BTreeSet<SecretUse>,
    /// How many of its pods refer to the Secret.
    pub pods: usize,
}

/// The users of some Secrets of one namespace. A pod counts as its top-level owner.
#[derive(Default)]
pub struct SecretUsers {
    by_secret: BTreeMap<String, BTreeMap<Owner, User>>,
    /// The kinds that could not be listed, and why.
    pub gaps: Vec<(Kind, ApiError)>,
}

impl SecretUsers {
    pub async fn find(cluster: &Cluster, namespace: &str, secrets: &[&str]) -> Self {
        Self::among(&USERS, cluster, namespace, secrets).await
    }

    /// Only what has pods just now, or keeps some running.
    pub async fn running(cluster: &Cluster, namespace: &str, secret: &str) -> Self {
        Self::among(&RUNNING_USERS, cluster, namespace, &[secret]).await
    }

    async fn among(
        kinds: &[&'static str],
        cluster: &Cluster,
        namespace: &str,
        secrets: &[&str],
    ) -> Self {
        let users = std::cell::RefCell::new(Self::default());
        let filter = Filter {
            namespace: Some(namespace),
            ..Filter::default()
        };
        let search = async |name: &&'static str| {
            let kind = Kind::of(name);
            let visit = |object: &RawValue| users.borrow_mut().add(name, object.get(), secrets);
            let listed = cluster.for_each_raw(&kind, filter, visit).await;
            listed.err().map(|error| (kind, error))
        };
        let gaps = join_all(kinds.iter().map(search)).await;
        Self {
            gaps: gaps.into_iter().flatten().collect(),
            ..users.into_inner()
        }
    }

    fn add(&mut self, kind: &str, json: &str, secrets: &[&str]) -> serde_json::Result<()> {
        for secret in secrets.iter().filter(|secret| json.contains(**secret)) {
            let object: Value = serde_json::from_str(json)?;
            let owner = match kind {
                "Pod" => match serde_json::from_str::<Pod>(json)? {
                    pod if pod.finished || pod.terminating => continue,
                    pod => (*pod.owner).clone(),
                },
                "Job" if !makes_pods_of_its_own(&object) => continue,
                _ => Owner::of(kind, &object),
            };
            let uses = SecretUse::find(secret, kind, &object);
            if !uses.is_empty() {
                let users = self.by_secret.entry((*secret).to_owned()).or_default();
                let user = users.entry(owner).or_default();
                user.uses.extend(uses);
                user.pods += usize::from(kind == "Pod");
            }
        }
        Ok(())
    }

    pub fn of(&self, secret: &str) -> impl Iterator<Item = (&Owner, &User)> {
        self.by_secret.get(secret).into_iter().flatten()
    }

    /// What could not be listed, with the first cause.
    pub fn gap(&self) -> Option<String> {
        let (_, cause) = self.gaps.first()?;
        let kinds: Vec<_> = (self.gaps.iter().map(|(kind, _)| kind.plural.as_str())).collect();
        Some(format!("cannot list {}: {cause}", kinds.join(", ")))
    }
}

/// Whether a Job has yet to end, and no CronJob stands for it.
fn makes_pods_of_its_own(job: &Value) -> bool {
    let any = |list: &Value, test: fn(&Value) -> bool| {
        list.as_array().is_some_and(|it| it.iter().any(test))
    };
    let has_ended = any(&job["status"]["conditions"], |condition| {
        matches!(condition["type"].as_str(), Some("Complete" | "Failed"))
            && condition["status"] == "True"
    });
    !has_ended
        && !any(&job["metadata"]["ownerReferences"], |owner| {
            owner["kind"] == "CronJob"
        })
}
