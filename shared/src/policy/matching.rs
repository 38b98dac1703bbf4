//! The objects that a rule is about.

use std::fmt;

use jiff::Timestamp;

use crate::{
    Map,
    model::{
        bounds::{Bounds, Quantity, Version},
        condition::{ConditionTest, Verdict},
        facts::InfoField,
        gate::young_until,
        node::Node,
        pattern::Glob,
        selector::Selector,
    },
};

/// Until it lifts this, a cloud controller has yet to report the node's provider.
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Every part must hold. An empty list of patterns matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Match {
    pub selector: Selector,
    pub names: Vec<Glob>,
    pub namespaces: Vec<Glob>,
    pub types: Vec<Glob>,
    pub labels: Vec<ValueTest>,
    pub annotations: Vec<ValueTest>,
    pub facts: Vec<Fact>,
    pub except: Option<Box<Match>>,
}

/// The key must be there, with a value that one of the patterns matches.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ValueTest {
    pub key: String,
    pub patterns: Vec<Glob>,
}

impl ValueTest {
    pub fn holds(&self, value: Option<&str>) -> bool {
        value.is_some_and(|value| Match::admits(&self.patterns, value))
    }
}

impl fmt::Display for ValueTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, alternatives(&self.patterns))
    }
}

/// What a rule asks of something that the node reports.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fact {
    ProviderId(Vec<Glob>),
    /// Any of the tests will do.
    Info(InfoField, Vec<InfoTest>),
    Capacity(String, Bounds<Quantity>),
    Condition(ConditionTest),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum InfoTest {
    Pattern(Glob),
    Version(Bounds<Version>),
}

impl Match {
    pub fn admits(patterns: &[Glob], name: &str) -> bool {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether the name and the labels match, `except` aside.
    pub fn selects<'k>(&'k self, name: &str, label: &impl Fn(&'k str) -> Option<&'k str>) -> bool {
        Self::admits(&self.names, name)
            && (self.selector.0.iter()).all(|part| part.holds(label(part.key())))
            && self.labels.iter().all(|test| test.holds(label(&test.key)))
    }

    /// Whether a node matches, for a rule that asks only about names and labels.
    pub fn holds<'k>(&'k self, name: &str, label: impl Fn(&'k str) -> Option<&'k str>) -> bool {
        self.holds_where(|layer| layer.selects(name, &label))
    }

    pub fn holds_for(&self, name: &str, labels: &Map) -> bool {
        self.holds(name, |key| labels.get(key).map(String::as_str))
    }

    /// Whether its own parts hold, and its `except` does not.
    pub fn holds_where<'m>(&'m self, parts_hold: impl Fn(&'m Self) -> bool) -> bool {
        // An `except` of an `except` brings the object back in.
        self.layers().take_while(|layer| parts_hold(layer)).count() % 2 == 1
    }

    /// Itself, its `except`, that one's `except` and so on.
    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |layer| layer.except.as_deref())
    }

    /// The labels that it reads.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        self.layers().flat_map(Self::own_reads)
    }

    /// The same, `except` aside.
    pub fn own_reads(&self) -> impl Iterator<Item = &str> {
        let selected = self.selector.0.iter().map(|part| part.key());
        selected.chain(self.labels.iter().map(|test| test.key.as_str()))
    }

    pub fn annotation_reads(&self) -> impl Iterator<Item = &str> {
        let tests = self.layers().flat_map(|layer| &layer.annotations);
        tests.map(|test| test.key.as_str())
    }

    pub fn all_facts(&self) -> impl Iterator<Item = &Fact> {
        self.layers().flat_map(|layer| &layer.facts)
    }

    /// The first thing that it asks about other than names and labels. A kubelet controls them all.
    pub fn beyond_labels(&self) -> Option<String> {
        let annotation = self.annotation_reads().next();
        (annotation.map(|key| format!("the annotation {key:?}")))
            .or_else(|| self.all_facts().next().map(Fact::subject))
    }

    /// The conditions that a node must have, `except` aside.
    pub fn conditions(&self) -> impl Iterator<Item = &ConditionTest> {
        self.facts.iter().filter_map(|fact| match fact {
            Fact::Condition(test) => Some(test),
            _ => None,
        })
    }
}

impl Fact {
    /// Without a clock, the node is taken to have had the time that it needs.
    pub fn verdict(&self, node: &Node, now: Option<Timestamp>) -> Verdict {
        const UNREPORTED: Verdict = Verdict::Unknown(None);
        let facts = node.facts();
        // A device plugin or a cloud controller reports some time after the node has registered.
        let unless_young = |verdict| match young_until(node).zip(now) {
            Some((end, now)) if now < end => Verdict::Unknown(Some(end)),
            _ => verdict,
        };
        match self {
            Self::ProviderId(patterns) => match &facts.provider_id {
                Some(id) => Verdict::of(Match::admits(patterns, id)),
                None if !node.has_status => UNREPORTED,
                None if node.taints().iter().any(|it| it.key == UNINITIALIZED) => UNREPORTED,
                None => unless_young(Verdict::Fails),
            },
            _ if !node.has_status => UNREPORTED,
            Self::Info(field, tests) => facts.info(*field).map_or(UNREPORTED, |text| {
                Verdict::of(tests.iter().any(|test| test.holds(text)))
            }),
            Self::Capacity(..) if facts.capacity.is_none() => UNREPORTED,
            Self::Capacity(name, bounds) => match facts.resource(name).map(str::parse) {
                Some(Ok(amount)) => Verdict::of(bounds.admit(&amount)),
                Some(Err(_)) => UNREPORTED,
                None => unless_young(Verdict::of(bounds.admit(&Quantity::default()))),
            },
            Self::Condition(test) => test.verdict(node, now),
        }
    }

    /// What the node says.
    pub fn reported<'n>(&self, node: &'n Node) -> Option<&'n str> {
        match self {
            Self::ProviderId(_) => node.facts().provider_id.as_deref(),
            Self::Info(field, _) => node.facts().info(*field),
            Self::Capacity(name, _) => node.facts().resource(name),
            Self::Condition(test) => node.condition(&test.kind).map(|found| &*found.status),
        }
    }

    pub fn subject(&self) -> String {
        match self {
            Self::ProviderId(_) => "providerID".to_owned(),
            Self::Info(field, _) => format!("nodeInfo.{}", field.name()),
            Self::Capacity(name, _) => format!("the capacity of {name}"),
            Self::Condition(test) => format!("the condition {}", test.kind),
        }
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ProviderId(patterns) => write!(f, "providerID {}", alternatives(patterns)),
            Self::Info(field, tests) => write!(f, "{} {}", field.name(), alternatives(tests)),
            Self::Capacity(name, bounds) => write!(f, "capacity {name}{bounds}"),
            Self::Condition(test) => write!(f, "condition {test}"),
        }
    }
}

impl InfoTest {
    fn holds(&self, text: &str) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.matches(text),
            Self::Version(bounds) => Version::reported(text).is_some_and(|it| bounds.admit(&it)),
        }
    }
}

impl fmt::Display for InfoTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => pattern.fmt(f),
            Self::Version(bounds) => bounds.fmt(f),
        }
    }
}

/// `a or b`.
pub(crate) fn alternatives(items: &[impl ToString]) -> String {
    let texts: Vec<_> = items.iter().map(ToString::to_string).collect();
    texts.join(" or ")
}
