//! Leader election on a Lease.
//!
//! No clocks are compared. A candidate takes the Lease after seeing it unchanged for its whole
//! duration, and a leader stops two thirds of that after it *sent* its last good renewal, each on
//! its own monotonic clock. So a leader that is cut off stops before another can start.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use nodestamp_shared::fleet::status::LEASE;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::{cluster::call, telemetry::logging::cause};

/// The time for which this replica is sure to be the only leader.
pub struct Term {
    ends: Cell<Instant>,
}

impl Term {
    /// Asked just before each write, because a frozen process wakes wherever it was.
    pub fn holds(&self) -> bool {
        Instant::now() < self.ends.get()
    }
}

pub struct Election {
    api: Api<Lease>,
    identity: String,
    duration: Duration,
    /// Another's Lease as last seen (`None`: it was deleted), and since when it has been so.
    watched: Option<(Option<LeaseSpec>, Instant)>,
    /// A write that names us was sent, whether or not its answer came.
    may_hold: bool,
    /// The version of our last write in this term.
    written: Option<u64>,
}

impl Election {
    pub fn new(api: Api<Lease>, identity: &str, duration: Duration) -> Self {
        Self {
            api,
            identity: identity.to_owned(),
            duration,
            watched: None,
            may_hold: false,
            written: None,
        }
    }

    /// Waits until this replica leads.
    pub async fn win(&mut self) -> Term {
        self.written = None;
        loop {
            let ends = Instant::now() + self.duration * 2 / 3;
            match timeout_at(ends, self.claim()).await {
                Ok(Ok(true)) => {
                    return Term {
                        ends: Cell::new(ends),
                    };
                }
                Ok(Ok(false)) => {}
                Ok(Err(error)) => warn!(error = %cause(&error), "cannot claim the Lease"),
                Err(_) => warn!("cannot claim the Lease: no answer in time"),
            }
            sleep((self.duration / 15).min(Duration::from_secs(1))).await;
        }
    }

    /// Renews, and returns when the term is over.
    pub async fn keep(&mut self, term: &Term) {
        let mut pause = self.duration / 5;
        while term.holds() {
            let renewal = async {
                sleep(pause).await;
                let sent = Instant::now();
                (sent, timeout(self.duration / 3, self.claim()).await)
            };
            let Ok((sent, claimed)) = timeout_at(term.ends.get(), renewal).await else {
                break;
            };
            pause = self.duration / 15;
            match claimed {
                Ok(Ok(true)) if term.holds() => {
                    term.ends.set(sent + self.duration * 2 / 3);
                    pause = self.duration / 5;
                }
                Ok(Ok(_)) => break,
                Ok(Err(error)) => warn!(error = %cause(&error), "cannot renew the Lease"),
                Err(_) => warn!("cannot renew the Lease: no answer in time"),
            }
        }
        warn!("no longer leading");
    }

    /// Hands the Lease over, if it is ours. The caller has stopped writing.
    pub async fn release(&mut self) {
        let release = async {
            let Some(mut lease) = call(self.api.get_opt(LEASE)).await? else {
                return Ok(());
            };
            if let Some(spec) = lease
                .spec
                .as_mut()
                .filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
            {
                spec.holder_identity = None;
                call(self.api.replace(LEASE, &PostParams::default(), &lease)).await?;
                info!("released the Lease");
            }
            anyhow::Ok(())
        };
        if self.may_hold && !matches!(timeout(self.duration / 3, release).await, Ok(Ok(()))) {
            warn!("cannot release the Lease; it will expire");
        }
    }

    /// Takes or renews the Lease, unless another replica may still hold it.
    async fn claim(&mut self) -> Result<bool> {
        let stored = call(self.api.get_opt(LEASE)).await?;
        // Only a restore of etcd takes a version back, and then all that this term knows is suspect.
        if stored
            .as_ref()
            .and_then(version)
            .zip(self.written)
            .is_some_and(|(stored, ours)| stored < ours)
        {
            warn!("etcd has gone back to an earlier revision");
            return Ok(false);
        }
        let spec = stored
            .as_ref()
            .map(|lease| lease.spec.clone().unwrap_or_default());
        let holder = spec
            .as_ref()
            .map(|spec| spec.holder_identity.as_deref().unwrap_or_default());
        let ours = holder == Some(&self.identity);
        // Deleting the Lease does not tell its holder, so that too is waited out.
        let free = ours || holder == Some("") || (holder.is_none() && self.watched.is_none());
        if !free && !self.has_expired(&spec) {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        let mut lease = stored.unwrap_or_default();
        lease.metadata.name = Some(LEASE.to_owned());
        // Without a version, a PUT would overwrite a Lease that another replica has just created.
        // With one that no object has, it creates the Lease or conflicts.
        lease
            .metadata
            .resource_version
            .get_or_insert_with(|| "1".to_owned());
        let spec = lease.spec.get_or_insert_default();
        if !ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(
            self.duration
                .as_millis()
                .div_ceil(1000)
                .try_into()
                .unwrap_or(i32::MAX),
        );
        self.may_hold = true;
        let written = match call(self.api.replace(LEASE, &PostParams::default(), &lease)).await {
            Err(error) if !ours && crate::cluster::status_of(&error) == Some(409) => {
                return Ok(false);
            }
            written => written?,
        };
        self.written = version(&written);
        self.watched = None;
        Ok(true)
    }

    fn has_expired(&mut self, spec: &Option<LeaseSpec>) -> bool {
        let theirs = spec
            .as_ref()
            .and_then(|spec| spec.lease_duration_seconds?.try_into().ok())
            .map(Duration::from_secs);
        match &self.watched {
            Some((watched, since)) if watched == spec => {
                since.elapsed() >= theirs.unwrap_or(self.duration)
            }
            _ => {
                self.watched = Some((spec.clone(), Instant::now()));
                false
            }
        }
    }
}

fn version(lease: &Lease) -> Option<u64> {
    lease.metadata.resource_version.as_ref()?.parse().ok()
}
