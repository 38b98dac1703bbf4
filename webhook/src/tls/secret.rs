//! The Secret through which replicas agree on one keyring.

use anyhow::{Context, Result, bail};
use futures::stream::BoxStream;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, Patch, PatchParams};
use nodestamp_certs::{Keyring, Wanted};
use tracing::{info, warn};

use super::race::{Raced, changes};
use crate::telemetry::logging;

pub struct Store {
    api: Api<Secret>,
    name: String,
}

impl Store {
    pub fn new(client: kube::Client, namespace: &str, name: &str) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            name: name.to_owned(),
        }
    }

    pub fn changes(&self) -> BoxStream<'static, ()> {
        changes(self.api.clone(), &self.name)
    }

    /// The stored keyring, renewed or replaced first if need be. When the Secret is lost, the CAs
    /// of `last` stay trusted for an overlap, as replicas are still serving their certificates.
    pub async fn current(&self, wanted: &Wanted, last: Option<&Keyring>) -> Result<Keyring> {
        let secret = self
            .api
            .get_opt(&self.name)
            .await
            .with_context(|| format!("cannot read the Secret {}", self.name))?;
        let now = Timestamp::now();
        let keyring = match secret.as_ref().map(read) {
            Some(Ok(stored)) => match stored.renewed(wanted, now)? {
                Some(renewed) => renewed,
                None => return Ok(stored),
            },
            Some(Err(error)) => {
                warn!(
                    secret = self.name,
                    error = %logging::cause(&error),
                    "replacing a damaged certificate Secret"
                );
                Keyring::issue(wanted, now, last)?
            }
            None => Keyring::issue(wanted, now, last)?,
        };
        self.write(
            &keyring,
            secret.and_then(|secret| secret.metadata.resource_version),
        )
        .await?;
        info!(secret = self.name, "stored new certificates");
        Ok(keyring)
    }

    /// Of replicas that write at once, one wins and the others get [`Raced`].
    async fn write(&self, keyring: &Keyring, resource_version: Option<String>) -> Result<()> {
        let exists = resource_version.is_some();
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                resource_version,
                labels: Some([("app.kubernetes.io/name".into(), "nodestamp".into())].into()),
                ..ObjectMeta::default()
            },
            data: Some(
                keyring
                    .entries()
                    .map(|(name, pem)| (name.to_owned(), ByteString(pem.into_bytes())))
                    .into(),
            ),
            ..Secret::default()
        };
        // RBAC can limit a creation by name only if it is an apply. Unforced, and under a field
        // manager of its own, an apply conflicts with a Secret that has appeared meanwhile.
        let (params, patch) = if exists {
            (PatchParams::apply("nodestamp"), Patch::Merge(secret))
        } else {
            (
                PatchParams::apply(&format!("nodestamp-{:016x}", fastrand::u64(..))),
                Patch::Apply(secret),
            )
        };
        match self.api.patch_metadata(&self.name, &params, &patch).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.code == 409 => Err(Raced.into()),
            // The message of any other refusal can quote the Secret.
            Err(kube::Error::Api(status)) => {
                bail!(
                    "cannot write the Secret {}: {} {}",
                    self.name,
                    status.code,
                    status.reason
                )
            }
            Err(error) => {
                Err(error).with_context(|| format!("cannot write the Secret {}", self.name))
            }
        }
    }
}

fn read(secret: &Secret) -> Result<Keyring> {
    Ok(Keyring::read(|name| {
        Some(secret.data.as_ref()?.get(name)?.0.as_slice())
    })?)
}
