//! What each writer asked for and was told, and what else happened in a run.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use nodestamp_tests::Response;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Acknowledged,
    /// The writer was told that nothing was written.
    Refused,
    InDoubt,
}

impl Answer {
    pub fn of(response: &Response) -> Self {
        match response.code {
            200..300 => Self::Acknowledged,
            400..500 => Self::Refused,
            _ => Self::InDoubt,
        }
    }
}

/// The life of a mark that one writer adds to one node, once, and may remove later.
#[derive(Debug)]
pub struct Claim {
    pub added: Answer,
    /// When its writer first set out to remove it.
    pub released: Option<Instant>,
    pub removal_acknowledged: bool,
}

/// A patch with a `NoExecute` taint, as a proxy passed it on for a replica.
pub struct EvictingPatch {
    pub node: String,
    pub pinned_to: Option<u64>,
    pub at: Instant,
}

#[derive(Default)]
pub struct Entries {
    /// By node and mark.
    pub claims: BTreeMap<(String, String), Claim>,
    pub evicting_patches: Vec<EvictingPatch>,
    pub counts: BTreeMap<&'static str, usize>,
    /// The evidence against each broken promise.
    pub broken: BTreeMap<&'static str, Vec<String>>,
}

#[derive(Default)]
pub struct Ledger(Mutex<Entries>);

impl Ledger {
    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap()
    }

    pub fn added(&self, node: &str, mark: &str, added: Answer) {
        let fresh = Claim {
            added,
            released: None,
            removal_acknowledged: false,
        };
        let key = (node.to_owned(), mark.to_owned());
        self.entries().claims.entry(key).or_insert(fresh).added = added;
    }

    /// To be called before the removal is sent.
    pub fn release(&self, node: &str, mark: &str) {
        self.update(node, mark, |claim| {
            claim.released.get_or_insert_with(Instant::now);
        });
    }

    pub fn removed(&self, node: &str, mark: &str) {
        self.update(node, mark, |claim| claim.removal_acknowledged = true);
    }

    fn update(&self, node: &str, mark: &str, change: impl FnOnce(&mut Claim)) {
        let key = (node.to_owned(), mark.to_owned());
        change(self.entries().claims.get_mut(&key).unwrap());
    }

    pub fn count(&self, what: &'static str) {
        *self.entries().counts.entry(what).or_default() += 1;
    }

    pub fn broke(&self, promise: &'static str, evidence: String) {
        self.entries()
            .broken
            .entry(promise)
            .or_default()
            .push(evidence);
    }
}
