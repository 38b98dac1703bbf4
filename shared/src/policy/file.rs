//! A policy in a file: bare, or inside its ConfigMap manifest, alone or among other manifests.

use serde::Deserialize;

use super::{CONFIG_MAP_KEY, Policy};
use crate::input::{
    invalid::{Invalid, Place},
    text, yaml,
};

#[derive(Deserialize)]
struct Manifest {
    kind: Option<String>,
    data: Option<Data>,
    items: Option<Vec<Manifest>>,
}

#[derive(Deserialize)]
struct Data {
    #[serde(rename = "policy.yaml")]
    policy: Option<String>,
}

impl Manifest {
    fn collect_policies(self, found: &mut Vec<String>) {
        if self.kind.as_deref() == Some("ConfigMap") {
            found.extend(self.data.and_then(|data| data.policy));
        }
        self.items
            .into_iter()
            .flatten()
            .for_each(|item| item.collect_policies(found));
    }
}

impl Policy {
    /// Loads a policy from a file's bytes. Places are the file's wherever the policy stands in it
    /// line for line.
    pub fn from_file(bytes: &[u8]) -> Result<Self, Invalid> {
        let file = text::decode(bytes)?;
        let manifests: Vec<Manifest> = match yaml::documents(&file) {
            Ok(manifests) => manifests,
            Err(error) if file.lines().any(|line| line.starts_with("kind:")) => return Err(error),
            Err(_) => Vec::new(),
        };
        if manifests.iter().all(|manifest| manifest.kind.is_none()) {
            return Self::load(&file);
        }
        let mut found = Vec::new();
        manifests
            .into_iter()
            .for_each(|manifest| manifest.collect_policies(&mut found));
        let [inner] = found.as_slice() else {
            return Err(Invalid::new(format!(
                "the file has {} ConfigMaps with the key {CONFIG_MAP_KEY}",
                found.len()
            ))
            .hint("give the bare policy, or manifests of which one is its ConfigMap"));
        };
        let offset = block_offset(&file, inner);
        let shift = |place: Place| {
            let (lines, columns) = offset.unwrap_or_default();
            Place {
                line: place.line + lines,
                column: place.column + columns,
            }
        };
        match Self::load(inner) {
            Ok(policy) => Ok(Self {
                places: policy.places.iter().copied().map(shift).collect(),
                ..policy
            }),
            Err(error) if offset.is_some() => Err(Invalid {
                place: error.place.map(shift),
                ..error
            }),
            Err(error) => Err(Invalid {
                message: format!("{} (within {CONFIG_MAP_KEY})", error.message),
                ..error
            }),
        }
    }
}

/// How many lines come before `inner` in the file and how far it is indented, if it is a literal block.
fn block_offset(file: &str, inner: &str) -> Option<(u64, u64)> {
    let opens = |line: &str| line.contains(CONFIG_MAP_KEY) && line.contains('|');
    let start = file.lines().position(opens)? + 1;
    let pairs = || file.lines().skip(start).zip(inner.lines());
    let (outer, first) = pairs().find(|(_, line)| !line.trim().is_empty())?;
    pairs()
        .all(|(outer, line)| outer.ends_with(line))
        .then(|| (start as u64, (outer.len() - first.len()) as u64))
}
