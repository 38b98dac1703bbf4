//! Where an object or a list lives in the API.

use std::fmt;
use std::rc::Rc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Kind;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// One object, or one subresource of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub kind: Rc<Kind>,
    pub namespace: Option<String>,
    pub name: String,
    pub subresource: Option<String>,
}

impl Target {
    /// `namespace` is dropped for a kind that has none.
    pub fn new(kind: impl Into<Rc<Kind>>, namespace: &str, name: &str) -> Self {
        let kind = kind.into();
        Self {
            namespace: kind.namespaced.then(|| namespace.to_owned()),
            kind,
            name: name.to_owned(),
            subresource: None,
        }
    }

    pub(super) fn url(&self) -> Url {
        let url = self.collection_url().segment(&self.name);
        match &self.subresource {
            Some(subresource) => url.segment(subresource),
            None => url,
        }
    }

    pub(super) fn collection_url(&self) -> Url {
        Url::collection(&self.kind, self.namespace.as_deref())
    }
}

/// `node/gpu-1`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Which objects of a kind to list. The default is all of them, in every namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    pub namespace: Option<&'a str>,
    pub labels: Option<&'a str>,
    pub fields: Option<&'a str>,
}

impl Filter<'_> {
    pub(super) fn url(&self, kind: &Kind) -> Url {
        Url::collection(kind, self.namespace)
            .query("labelSelector", self.labels)
            .query("fieldSelector", self.fields)
    }
}

/// A path and query in which every part from outside is escaped.
#[derive(Clone)]
pub(super) struct Url(pub(super) String);

impl Url {
    fn collection(kind: &Kind, namespace: Option<&str>) -> Self {
        let mut url = match kind.group.as_str() {
            "" => Self("/api".into()),
            group => Self("/apis".into()).segment(group),
        }
        .segment(&kind.version);
        if let Some(namespace) = namespace.filter(|_| kind.namespaced) {
            url = url.segment("namespaces").segment(namespace);
        }
        url.segment(&kind.plural)
    }

    fn segment(mut self, text: &str) -> Self {
        self.0.push('/');
        self.0.extend(utf8_percent_encode(text, ESCAPED));
        self
    }

    pub(super) fn query<'a>(mut self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        if let Some(value) = value.into() {
            self.0.push(if self.0.contains('?') { '&' } else { '?' });
            self.0.push_str(name);
            self.0.push('=');
            self.0.extend(utf8_percent_encode(value, ESCAPED));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_to_the_path_or_the_query() {
        let target = Target::new(Kind::of("Role"), "a/b", "x?dryRun=All#");
        assert_eq!(
            target.url().query("q", "a&b").0,
            "/apis/rbac.authorization.k8s.io/v1/namespaces/a%2Fb/roles/x%3FdryRun%3DAll%23?q=a%26b"
        );
    }
}
