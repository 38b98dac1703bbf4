//! Stores what the next leader needs: the status with the ledger, and the last good policy.
//!
//! The ledger names the policy that it has judged, and the other ConfigMap has its text. Without that
//! text, joining nodes would get an edit that nobody has judged. So a policy is kept before a ledger
//! names it, and for as long as the stored ledger may.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use nodestamp_shared::{
    fleet::{
        Fleet, ledger,
        report::Report,
        status::{CONFIG_MAP, CONFIG_MAP_KEY},
    },
    policy::Policy,
};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use crate::{
    cluster::{config_map, lease::Term, retry_delay, status_of},
    source::{InForce, LastGood},
    telemetry::logging::cause,
};

/// An unchanged status is sent again this often, in case someone deleted or edited it.
const REFRESH: Duration = Duration::from_secs(60);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The status and the ledger, which are stored in one write.
#[derive(Clone)]
pub struct Publication {
    pub report: Report,
    ledger: String,
    revision: u64,
    /// The policy that the ledger names.
    judged: Option<Arc<Policy>>,
}

impl Publication {
    pub fn new(report: Report, fleet: &Fleet) -> Self {
        Self {
            report,
            ledger: fleet.ledger().write(),
            revision: fleet.revision(),
            judged: fleet.judged_policy().cloned(),
        }
    }
}

impl PartialEq for Publication {
    fn eq(&self, other: &Self) -> bool {
        (&self.report, &self.ledger, self.revision)
            == (&other.report, &other.ledger, other.revision)
    }
}

pub struct Store<'a> {
    api: &'a Api<ConfigMap>,
    install: &'a str,
    /// The policy that the stored ledger names.
    judged: Option<Arc<Policy>>,
    /// The last good policy as this term has stored it.
    kept: Option<Arc<Policy>>,
}

impl<'a> Store<'a> {
    /// `fleet` has yet to change the ledger that it was made from.
    pub fn new(api: &'a Api<ConfigMap>, install: &'a str, fleet: &Fleet) -> Self {
        Self {
            api,
            install,
            judged: fleet.judged_policy().cloned(),
            kept: None,
        }
    }

    /// Stores each new policy and publication, and tells `stored` the latter's revision. It returns
    /// when the term ends.
    pub async fn run(
        mut self,
        term: &Term,
        mut in_force: watch::Receiver<InForce>,
        mut publications: watch::Receiver<Option<Publication>>,
        stored: watch::Sender<Result<u64, String>>,
    ) {
        let (mut in_doubt, mut failures) = (None, 0);
        while term.holds() {
            let publication =
                (in_doubt.take()).or_else(|| publications.borrow_and_update().clone());
            let Some(latest) = in_force.borrow_and_update().policy.clone() else {
                return;
            };
            // There is room for two policies, so a later edit waits while the ledger changes over.
            let newly_judged = publication.as_ref().and_then(|it| self.newly_judged(it));
            let to_keep = newly_judged.as_ref().unwrap_or(&latest);
            let answer = self.store(to_keep, publication.as_ref()).await;

            let revision = publication.as_ref().map_or(0, |it| it.revision);
            stored.send_modify(|it| *it = answer.as_ref().map(|()| revision).map_err(cause));
            let pause = match &answer {
                Ok(()) if to_keep.has_texts_of(&latest) => REFRESH,
                Ok(()) => Duration::ZERO,
                Err(error) => {
                    warn!(error = cause(error), "cannot publish the status");
                    in_doubt = publication.filter(|_| newly_judged.is_some() && !is_refusal(error));
                    retry_delay(failures, MAX_RETRY_DELAY)
                }
            };
            failures = if answer.is_ok() { 0 } else { failures + 1 };
            let is_edited =
                |it: &InForce| (it.policy.as_ref()).is_some_and(|it| !it.has_texts_of(&latest));
            tokio::select! {
                Ok(()) = publications.changed(), if in_doubt.is_none() => {}
                Ok(_) = in_force.wait_for(is_edited), if in_doubt.is_none() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// The policy that it names, unless the stored ledger does too.
    fn newly_judged(&self, publication: &Publication) -> Option<Arc<Policy>> {
        let is_stored = |it: &Policy| self.judged.as_ref().is_some_and(|old| old.has_texts_of(it));
        publication.judged.clone().filter(|it| !is_stored(it))
    }

    async fn store(
        &mut self,
        policy: &Arc<Policy>,
        publication: Option<&Publication>,
    ) -> Result<()> {
        self.keep(policy).await?;
        let Some(publication) = publication else {
            return Ok(());
        };
        let data = json!({
            CONFIG_MAP_KEY: format!("{:#}\n", json!(publication.report)),
            ledger::KEY: publication.ledger,
        });
        config_map::apply(self.api, CONFIG_MAP, data).await?;
        self.judged.clone_from(&publication.judged);
        Ok(())
    }

    /// Stores it as the last good policy, beside the one that the stored ledger names.
    async fn keep(&mut self, policy: &Arc<Policy>) -> Result<()> {
        if self
            .kept
            .take()
            .is_none_or(|kept| !kept.has_texts_of(policy))
        {
            let last_good = LastGood {
                policy: Some(policy.clone()),
                previous: self.judged.clone(),
            };
            match last_good.write(self.api, self.install).await {
                Err(error) if is_refusal(&error) => {
                    warn!(%error, "cannot store the last good policy, so a restart loses it");
                }
                written => written.context("cannot store the last good policy")?,
            }
        }
        self.kept = Some(policy.clone());
        Ok(())
    }
}

/// Whether the write has not landed, and would fare no better if it were sent again.
fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(status_of(error), Some(400 | 403 | 422))
}
