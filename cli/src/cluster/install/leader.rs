//! Whether a replica leads, and what it reports.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodestamp_shared::fleet::{report::Report, status};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Install;
use crate::cluster::Cluster;

/// A leader renews five times in a Lease's duration, so half of the default one shows two renewals.
const LONGEST_WATCH: Duration = Duration::from_millis(7500);

/// The replica that reconciles.
pub struct Leader {
    pub name: String,
    /// `None` until this leader has published one.
    pub report: Option<Report>,
}

impl<'a> Install<'a> {
    /// The holder of the Lease, if it is alive.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let Some(name) = self.live_holder().await? else {
            return Ok(None);
        };
        let report = self.last_report().await?;
        Ok(Some(Leader {
            report: report.filter(|report| report.status.leader == name),
            name,
        }))
    }

    /// What was last published, by a server that may have gone since.
    pub async fn last_report(&self) -> Result<Option<Report>> {
        let config_map = self.get("ConfigMap", status::CONFIG_MAP).await?;
        let text = config_map["data"][status::CONFIG_MAP_KEY].as_str();
        Ok(text.and_then(|text| serde_json::from_str(text).ok()))
    }

    async fn live_holder(&self) -> Result<Option<String>> {
        let holder = |spec: &Value| {
            let name = spec["holderIdentity"].as_str();
            name.filter(|name| !name.is_empty()).map(str::to_owned)
        };
        let first = self.get("Lease", status::LEASE).await?["spec"].clone();
        let duration =
            SignedDuration::from_secs(first["leaseDurationSeconds"].as_i64().unwrap_or(0));
        let age = Timestamp::deserialize(&first["renewTime"])
            .map(|renewed| Timestamp::now().duration_since(renewed).abs());
        if holder(&first).is_none() || age.is_ok_and(|age| age < duration) {
            return Ok(holder(&first));
        }
        // It has expired, or our clock and the leader's disagree. Only a renewal tells which.
        let deadline = Instant::now() + (duration.unsigned_abs() / 2).min(LONGEST_WATCH);
        while Instant::now() < deadline {
            sleep(Duration::from_millis(250)).await;
            let lease = self.get("Lease", status::LEASE).await?;
            if lease["spec"] != first {
                return Ok(holder(&lease["spec"]));
            }
        }
        Ok(None)
    }

    /// Whether a server leads that removes keys when they expire.
    pub async fn removes_expired(cluster: &'a Cluster) -> Result<bool> {
        let leader = Self::locate(cluster, None).await?.leader().await?;
        Ok(leader.is_some_and(|leader| leader.report.is_none_or(|it| it.record_version >= 2)))
    }
}
