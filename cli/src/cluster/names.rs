//! Listing names, without the objects.

use serde::Deserialize;

use super::http::Request;
use super::{ApiError, Cluster, Filter, Kind};

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

impl Cluster {
    /// The names of a kind's objects in the connection's namespace.
    pub(crate) async fn names(&self, kind: &Kind) -> Result<Vec<String>, ApiError> {
        let filter = Filter {
            namespace: Some(self.namespace()),
            ..Filter::default()
        };
        let request = Request {
            accept: METADATA_ONLY,
            ..Request::get(filter.url(kind))
        };
        let list: List = self.http.json(&request).await?;
        let items = list.items.into_iter().flatten();
        Ok(items.map(|item| item.metadata.name).collect())
    }
}
