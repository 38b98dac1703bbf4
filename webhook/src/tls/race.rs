//! Every replica keeps the certificates up, so each must notice the others' writes.

use std::fmt::Debug;

use futures::{StreamExt, stream::BoxStream};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

/// Someone else wrote first, so it is time to read again.
#[derive(Debug, thiserror::Error)]
#[error("another writer was first")]
pub struct Raced;

/// Yields whenever the object may have changed. A broken watch is retried, and a pass that has the
/// same trouble reports it.
pub fn changes<K>(api: Api<K>, name: &str) -> BoxStream<'static, ()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    watcher(api, config).default_backoff().map(drop).boxed()
}
