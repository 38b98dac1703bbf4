//! Restarting the workloads that use a Secret, once for each change.
//!
//! The write that changes the data also notes on the Secret that a restart is owed, under a random
//! id. Each workload gets that id in its pod template, which rolls it, and then the note is removed.
//! So a run that stops anywhere leaves the next one all that it needs, and no mark says anything
//! about a value.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    model::{
        plan::{Field, Plan, map_changes},
        untyped,
    },
    secrets::uses::SecretUse,
};

/// On a Secret: `ID KEY...`.
pub const OWED_ANNOTATION: &str = "nodestamp.io/restart-owed";
/// On a pod template: `SECRET=ID` for each Secret that it was restarted for, between spaces.
pub const MARK_ANNOTATION: &str = "nodestamp.io/restarted-for";
/// Stands for more keys than an annotation should list.
const ANY_KEY: &str = "*";
const MAX_KEYS: usize = 100;
const TEMPLATE_ANNOTATIONS: [&str; 4] = ["spec", "template", "metadata", "annotations"];

/// A restart that not every workload has had yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owed {
    id: String,
    /// The keys that have changed.
    keys: BTreeSet<String>,
}

impl Owed {
    pub fn of(secret: &Value) -> Option<Self> {
        let note = secret["metadata"]["annotations"][OWED_ANNOTATION].as_str()?;
        let mut words = note.split_whitespace().map(str::to_owned);
        Some(Self {
            id: words.next()?,
            keys: words.collect(),
        })
    }

    /// What is owed once `plan` is applied to `secret`, if it changes the data. That includes what
    /// was owed before.
    pub fn after(secret: &Value, plan: &Plan, id: &str) -> Option<Self> {
        let changed = plan.changes.iter().filter(|it| it.field == Field::Data);
        let mut keys: BTreeSet<_> = changed.map(|change| change.key.clone()).collect();
        if keys.is_empty() {
            return None;
        }
        keys.extend(Self::of(secret).into_iter().flat_map(|owed| owed.keys));
        if keys.len() > MAX_KEYS {
            keys = [ANY_KEY.to_owned()].into();
        }
        let id = id.to_owned();
        Some(Self { id, keys })
    }

    /// Whether a container with this reference may hold an old value.
    pub fn concerns(&self, used: &SecretUse) -> bool {
        used.reaches_a_container()
            && (self.keys.iter()).any(|key| key == ANY_KEY || used.reads(key))
    }

    /// Marks the pod template of `workload`, unless it has this restart's mark.
    pub fn restart(&self, secret_name: &str, workload: &Value) -> Plan {
        let old = untyped::map_of(&workload["spec"]["template"]["metadata"]["annotations"]);
        let own = format!("{secret_name}={}", self.id);
        let others = marks(workload).filter(|mark| !is_for(mark, secret_name));
        let marks: BTreeSet<_> = others.chain([own.as_str()]).collect();
        let mut new = old.clone();
        new.insert(MARK_ANNOTATION.into(), Vec::from_iter(marks).join(" "));
        let (mut plan, changes) = (Plan::default(), map_changes(Field::Annotation, &old, &new));
        plan.entries(&TEMPLATE_ANNOTATIONS, !old.is_empty(), changes);
        plan
    }

    /// Removes the note from `secret`, unless a later change has replaced it.
    pub fn settle(&self, secret: &Value) -> Plan {
        let (mut plan, old) = (Plan::default(), untyped::annotations_of(secret));
        if Self::of(secret).as_ref() == Some(self) {
            let mut new = old.clone();
            new.remove(OWED_ANNOTATION);
            plan.annotations(&old, &new);
        }
        plan
    }
}

/// The value of [`OWED_ANNOTATION`].
impl fmt::Display for Owed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)?;
        self.keys.iter().try_for_each(|key| write!(f, " {key}"))
    }
}

fn marks(workload: &Value) -> impl Iterator<Item = &str> {
    let marks = &workload["spec"]["template"]["metadata"]["annotations"][MARK_ANNOTATION];
    marks.as_str().unwrap_or_default().split_whitespace()
}

fn is_for(mark: &str, secret_name: &str) -> bool {
    mark.split('=').next() == Some(secret_name)
}

pub fn was_restarted_for(secret_name: &str, workload: &Value) -> bool {
    marks(workload).any(|mark| is_for(mark, secret_name))
}

/// Why a new pod template would not replace the pods of a Deployment, StatefulSet or DaemonSet.
pub fn obstacle(workload: &Value) -> Option<&'static str> {
    let spec = &workload["spec"];
    if spec["updateStrategy"]["type"] == "OnDelete" {
        Some("its update strategy is OnDelete; delete its pods")
    } else if spec["paused"] == true {
        Some("it is paused; resume it, and restart it")
    } else {
        None
    }
}

/// Whether the annotations of Stakater's Reloader have it restart `workload` for `secret`.
pub fn is_reloaded(secret: &Value, workload: &Value) -> bool {
    let name = secret["metadata"]["name"].as_str().unwrap_or_default();
    let secret_says = |key: &str| secret["metadata"]["annotations"][key] == "true";
    // Reloader turns to the template's annotations if the workload has none of its own.
    let places = [
        &workload["metadata"],
        &workload["spec"]["template"]["metadata"],
    ];
    let value = |key: &str| places.iter().find_map(|it| it["annotations"][key].as_str());
    let is_on = |key| value(key) == Some("true");
    let entries = |key| value(key).unwrap_or_default().split(',').map(str::trim);
    // Each is a regular expression. With any but `.*` in it, the workload is restarted here too.
    let matches = |entry: &str| WildMatch::new(&entry.replace(".*", "*")).matches(name);

    let is_excluded = secret_says("reloader.stakater.com/ignore")
        || entries("secrets.exclude.reloader.stakater.com/reload").any(|entry| entry == name);
    !is_excluded
        && (is_on("reloader.stakater.com/auto")
            || is_on("secret.reloader.stakater.com/auto")
            || (is_on("reloader.stakater.com/search")
                && secret_says("reloader.stakater.com/match"))
            || entries("secret.reloader.stakater.com/reload")
                .any(|entry| !entry.replace(".*", "").contains(['*', '?']) && matches(entry)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_keeps_one_mark_for_each_secret() {
        let owed =
            |id: &str| Owed::of(&json!({"metadata": {"annotations": {OWED_ANNOTATION: id}}}));
        let mut workload = json!({"spec": {"template": {"metadata": {}}}});
        for (secret, id) in [("db", "1"), ("db-2", "2"), ("db", "3")] {
            let plan = owed(id).unwrap().restart(secret, &workload);
            json_patch::patch(&mut workload, &plan.patch).unwrap();
            assert!(owed(id).unwrap().restart(secret, &workload).is_empty());
        }
        assert_eq!(Vec::from_iter(marks(&workload)), ["db-2=2", "db=3"]);
    }

    #[test]
    fn reloader_covers_what_its_annotations_name() {
        let of = |annotations| json!({"metadata": {"name": "db-1", "annotations": annotations}});
        let (auto, list) = (
            "reloader.stakater.com/auto",
            "secret.reloader.stakater.com/reload",
        );
        let search = "reloader.stakater.com/search";
        let exclude = "secrets.exclude.reloader.stakater.com/reload";
        for (workload, secret, covered) in [
            (json!({auto: "true"}), json!({}), true),
            (json!({auto: "false"}), json!({}), false),
            (
                json!({"configmap.reloader.stakater.com/auto": "true"}),
                json!({}),
                false,
            ),
            (json!({list: "a, db-1"}), json!({}), true),
            (json!({list: "db-.*"}), json!({}), true),
            (json!({list: "db,db-*"}), json!({}), false),
            (json!({search: "true"}), json!({}), false),
            (
                json!({search: "true"}),
                json!({"reloader.stakater.com/match": "true"}),
                true,
            ),
            (
                json!({auto: "true"}),
                json!({"reloader.stakater.com/ignore": "true"}),
                false,
            ),
            (json!({auto: "true", exclude: "db-1"}), json!({}), false),
        ] {
            assert_eq!(
                is_reloaded(&of(secret), &of(workload.clone())),
                covered,
                "{workload}"
            );
        }
    }
}
