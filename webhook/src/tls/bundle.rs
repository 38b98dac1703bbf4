//! The `caBundle` of every webhook in the two configurations.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use tracing::info;

use super::race::{Raced, changes};

pub struct Configurations {
    apis: [Api<DynamicObject>; 2],
    name: String,
}

/// The configurations as they were read. One that does not exist has no bundle to get wrong.
pub struct Snapshot(Vec<(Api<DynamicObject>, DynamicObject)>);

impl Configurations {
    pub fn new(client: kube::Client, name: &str) -> Self {
        let kinds = [
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        ];
        Self {
            apis: kinds.map(|kind| Api::all_with(client.clone(), &kind)),
            name: name.to_owned(),
        }
    }

    pub fn changes(&self) -> BoxStream<'static, ()> {
        stream::select_all(self.apis.clone().map(|api| changes(api, &self.name))).boxed()
    }

    pub async fn read(&self) -> Result<Snapshot> {
        let mut found = Vec::new();
        for api in &self.apis {
            let configuration = api
                .get_opt(&self.name)
                .await
                .context("cannot read a webhook configuration")?;
            found.extend(configuration.map(|configuration| (api.clone(), configuration)));
        }
        Ok(Snapshot(found))
    }

    /// Fails with [`Raced`] if a configuration has changed since `snapshot`.
    pub async fn publish(&self, snapshot: Snapshot, bundle: &str) -> Result<()> {
        for (api, configuration) in snapshot.0 {
            let Some(patch) = patch(&configuration, bundle) else {
                continue;
            };
            match api
                .patch(
                    &self.name,
                    &PatchParams::apply("nodestamp"),
                    &Patch::Strategic(patch),
                )
                .await
            {
                Ok(_) => info!(resource = api.resource_url(), "set the caBundle"),
                Err(kube::Error::Api(status)) if status.is_conflict() => return Err(Raced.into()),
                Err(error) => return Err(error).context("cannot set the caBundle"),
            }
        }
        Ok(())
    }
}

fn patch(configuration: &DynamicObject, bundle: &str) -> Option<Value> {
    let bundle = BASE64_STANDARD.encode(bundle);
    let webhooks = configuration.data["webhooks"].as_array()?;
    // Naming every webhook keeps their order.
    let entries = webhooks
        .iter()
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}));
    webhooks.iter().any(|webhook| webhook["clientConfig"]["caBundle"] != bundle).then(|| {
        json!({"metadata": {"resourceVersion": configuration.metadata.resource_version}, "webhooks": Value::from_iter(entries)})
    })
}
