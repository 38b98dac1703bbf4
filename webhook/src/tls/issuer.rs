//! Self-issued certificates. Every replica runs this loop; pinned writes let one win each step.
//!
//! A new CA goes into the `caBundle` beside the old one first. Each replica serves its certificate
//! only after it has seen it there for a while, and the old CA leaves the bundle later still.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream;
use jiff::Timestamp;
use nodestamp_certs::{Certificate, Keyring, Wanted};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::Tls;
use super::bundle::Configurations;
use super::race::Raced;
use super::secret::Store;
use super::serving::Identity;
use crate::telemetry::logging;

const PASS_DEADLINE: Duration = Duration::from_secs(20);
/// Bounds the harm of a watch that has silently died, and of a jump of the clock.
const LONGEST_REST: Duration = Duration::from_secs(60);
/// Keeps a fight with another writer of the `caBundle` from flooding the API server.
const SHORTEST_REST: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);

pub struct Issuer {
    store: Store,
    configurations: Configurations,
    wanted: Wanted,
    tls: Tls,
    last: Option<Keyring>,
    /// The signing CA, and since when this replica has known it to be in the `caBundle`.
    published: Option<(Certificate, Instant)>,
}

impl Issuer {
    pub fn new(store: Store, configurations: Configurations, wanted: Wanted, tls: Tls) -> Self {
        Self {
            store,
            configurations,
            wanted,
            tls,
            last: None,
            published: None,
        }
    }

    pub async fn run(mut self) {
        let mut changes =
            stream::select(self.store.changes(), self.configurations.changes()).ready_chunks(64);
        loop {
            let pass = timeout(PASS_DEADLINE, self.pass())
                .await
                .context("the API server did not answer");
            let rest = match pass.flatten() {
                Ok(rest) => rest.min(LONGEST_REST),
                Err(error) if error.is::<Raced>() => Duration::ZERO,
                Err(error) => {
                    warn!(error = %logging::cause(&error), "certificate upkeep failed");
                    RETRY
                }
            };
            sleep(SHORTEST_REST).await;
            let _ = timeout(rest.saturating_sub(SHORTEST_REST), changes.next()).await;
        }
    }

    /// Gives the time until there is more to do.
    async fn pass(&mut self) -> Result<Duration> {
        // In this order the Secret is never older than the bundles, so no replica undoes a newer one.
        let snapshot = self.configurations.read().await?;
        let keyring = self.store.current(&self.wanted, self.last.as_ref()).await?;
        self.last = Some(keyring.clone());
        self.configurations
            .publish(snapshot, &keyring.bundle())
            .await?;

        self.published.take_if(|(ca, _)| ca != keyring.ca());
        let (_, since) = self
            .published
            .get_or_insert_with(|| (keyring.ca().clone(), Instant::now()));
        let unsettled = self
            .wanted
            .lifetimes
            .settling()
            .saturating_sub(since.elapsed());
        let (serving, now) = (self.tls.certificate(), Timestamp::now());
        let next = keyring.serving();
        if serving.as_ref() != Some(next.certificate()) {
            // Waiting only helps while this replica, or for a new one the others, can still be reached.
            let can_wait = serving.is_none_or(|certificate| keyring.vouches_for(&certificate, now));
            if keyring.is_overlapping() && can_wait && !unsettled.is_zero() {
                return Ok(unsettled);
            }
            self.tls.serve(Identity::from_pem(
                next.certificate().pem().as_bytes(),
                next.key_pem().as_bytes(),
            )?);
        }
        Ok(keyring
            .next_change(&self.wanted)
            .duration_since(now)
            .try_into()
            .unwrap_or_default())
    }
}
