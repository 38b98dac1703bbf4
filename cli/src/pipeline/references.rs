//! Searching custom resources, StorageClasses and RuntimeClasses for a node's label or taint.

use std::cell::RefCell;

use futures::{StreamExt, stream};
use nodestamp_shared::workloads::{NodeKey, Owner, Reference};
use serde_json::Value;

use crate::cluster::{Cluster, Filter, Kind};
use crate::console::terminal;

/// The built-in kinds that choose nodes, but make no pods.
pub const CLASSES: [&str; 2] = ["StorageClass", "RuntimeClass"];
const CONCURRENCY: usize = 8;

/// One place where an object names one of the keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
    pub object: Owner,
    /// An index into the keys that were searched for.
    pub key: usize,
    pub reference: Reference,
}

/// Keeps what it has found so far, so that a caller may cut it short.
pub struct Search<'a> {
    keys: &'a [NodeKey],
    mentions: RefCell<Vec<Mention>>,
}

impl<'a> Search<'a> {
    pub fn new(keys: &'a [NodeKey]) -> Self {
        let mentions = RefCell::default();
        Self { keys, mentions }
    }

    /// Searches the cluster. The error says what could not be listed.
    pub async fn in_cluster(&self, cluster: &Cluster) -> Result<(), String> {
        let custom = cluster.custom_kinds().await;
        let mut kinds = custom.map_err(|error| format!("cannot list the kinds: {error}"))?;
        kinds.extend(CLASSES.map(Kind::of));
        let search = async |kind: &Kind| {
            let listed = cluster.for_each_raw(kind, Filter::default(), |object| {
                self.in_object(&kind.name, object.get())
            });
            listed.await.err().map(|_| kind.plural.clone())
        };
        let searches = stream::iter(kinds.iter().map(search)).buffered(CONCURRENCY);
        let unlisted: Vec<_> = searches.filter_map(std::future::ready).collect().await;
        match unlisted.is_empty() {
            true => Ok(()),
            false => Err(format!("cannot list {}", terminal::some_of(&unlisted, 3))),
        }
    }

    pub fn in_object(&self, kind: &str, json: &str) -> serde_json::Result<()> {
        if !self.keys.iter().any(|key| key.may_be_in(json)) {
            return Ok(());
        }
        let object: Value = serde_json::from_str(json)?;
        for (index, key) in self.keys.iter().enumerate() {
            let mention = |reference| Mention {
                object: Owner::of(kind, &object),
                key: index,
                reference,
            };
            let references = key.references_in(&object).into_iter();
            self.mentions.borrow_mut().extend(references.map(mention));
        }
        Ok(())
    }

    /// In the order of the objects.
    pub fn finish(self) -> Vec<Mention> {
        let mut mentions = self.mentions.into_inner();
        mentions.sort();
        mentions
    }
}
