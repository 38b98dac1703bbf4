//! The API server's list of the resources that it serves: aggregated discovery.

use serde::Deserialize;

use super::address::Url;
use super::http::Request;
use super::{ApiError, Cluster, Kind};

const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Group {
    metadata: Metadata,
    /// In the server's order of preference.
    pub versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Version {
    version: String,
    freshness: String,
    pub resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    subresources: Vec<Subresource>,
    pub singular_resource: String,
    pub short_names: Vec<String>,
    pub verbs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subresource {
    subresource: String,
}

impl Cluster {
    /// The groups under `/apis`, or the core one under `/api`.
    pub(super) async fn groups(&self, root: &str) -> Result<Vec<Group>, ApiError> {
        let request = Request {
            accept: ACCEPT,
            ..Request::get(Url(root.into()))
        };
        Ok(self.http.json::<Groups>(&request).await?.items)
    }
}

impl Group {
    /// Empty for the core group.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn kind(&self, version: &Version, resource: &Resource) -> Kind {
        let response = resource.response_kind.as_ref();
        let mut subresources = resource.subresources.iter();
        Kind {
            group: self.name().to_owned(),
            version: version.version.clone(),
            name: response.map(|it| it.kind.clone()).unwrap_or_default(),
            plural: resource.resource.clone(),
            namespaced: resource.scope == "Namespaced",
            separate_status: subresources.any(|it| it.subresource == "status"),
        }
    }
}

impl Version {
    /// Whether the server behind it has stopped answering.
    pub fn is_stale(&self) -> bool {
        self.freshness == "Stale"
    }
}
