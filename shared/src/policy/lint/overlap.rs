//! Whether one object could match two rules.

use crate::{
    model::{
        pattern::Glob,
        selector::{Requirement, Test},
    },
    policy::matching::{Fact, InfoTest, Match, ValueTest},
};

/// Comparing two matches costs the product of their sizes.
pub fn size(matches: &Match) -> usize {
    let of_layer = |layer: &Match| {
        let globs = layer.names.len() + layer.namespaces.len() + layer.types.len();
        let requirements = layer.selector.0.iter().map(|part| match part.test() {
            Test::In(values) | Test::NotIn(values) => values.len(),
            _ => 1,
        });
        let tests = layer.labels.iter().chain(&layer.annotations);
        let facts = layer.facts.iter().map(|fact| match fact {
            Fact::ProviderId(patterns) => patterns.len(),
            Fact::Info(_, tests) => tests.len(),
            Fact::Capacity(..) | Fact::Condition(_) => 1,
        });
        let patterns = tests.map(|test| test.patterns.len());
        globs + requirements.chain(patterns).chain(facts).sum::<usize>()
    };
    matches.layers().map(of_layer).sum::<usize>().max(1)
}

/// In doubt, it could.
pub fn overlap(a: &Match, b: &Match) -> bool {
    let values_meet =
        |a: &ValueTest, b: &ValueTest| a.key != b.key || meet(&a.patterns, &b.patterns);
    every_pair(&a.selector.0, &b.selector.0, |a, b| {
        a.key() != b.key() || both_can_hold(a, b)
    }) && meet(&a.names, &b.names)
        && meet(&a.namespaces, &b.namespaces)
        && meet(&a.types, &b.types)
        && every_pair(&a.labels, &b.labels, values_meet)
        && every_pair(&a.annotations, &b.annotations, values_meet)
        && every_pair(&a.facts, &b.facts, facts_meet)
        && [(a, b), (b, a)].into_iter().all(|(a, b)| {
            every_pair(&a.labels, &b.selector.0, pattern_meets)
                && !a.except.as_ref().is_some_and(|except| includes(except, b))
        })
}

fn every_pair<A, B>(a: &[A], b: &[B], agree: impl Fn(&A, &B) -> bool) -> bool {
    a.iter().all(|a| b.iter().all(|b| agree(a, b)))
}

fn meet(a: &[Glob], b: &[Glob]) -> bool {
    a.is_empty() || b.is_empty() || !every_pair(a, b, |a, b| !a.could_meet(b))
}

fn pattern_meets(test: &ValueTest, part: &Requirement) -> bool {
    match part.test() {
        _ if test.key != part.key() => true,
        Test::In(values) => values.iter().any(|value| test.holds(Some(value))),
        Test::DoesNotExist => false,
        _ => true,
    }
}

fn facts_meet(a: &Fact, b: &Fact) -> bool {
    let tests_meet = |a: &InfoTest, b: &InfoTest| match (a, b) {
        (InfoTest::Pattern(a), InfoTest::Pattern(b)) => a.could_meet(b),
        (InfoTest::Version(a), InfoTest::Version(b)) => a.could_meet(b),
        _ => true,
    };
    match (a, b) {
        _ if a.subject() != b.subject() => true,
        (Fact::ProviderId(a), Fact::ProviderId(b)) => meet(a, b),
        (Fact::Info(_, a), Fact::Info(_, b)) => !every_pair(a, b, |a, b| !tests_meet(a, b)),
        (Fact::Capacity(_, a), Fact::Capacity(_, b)) => a.could_meet(b),
        (Fact::Condition(a), Fact::Condition(b)) => a.status == b.status,
        _ => true,
    }
}

/// Whether all that matches `inner` matches `outer` too. In doubt, it does not.
fn includes(outer: &Match, inner: &Match) -> bool {
    fn repeats<T: PartialEq>(outer: &[T], inner: &[T]) -> bool {
        outer.iter().all(|part| inner.contains(part))
    }
    let covers = |outer: &[Glob], inner: &[Glob]| {
        let is_covered = |it: &Glob| {
            outer.contains(it) || it.literal().is_some_and(|name| Match::admits(outer, name))
        };
        outer.is_empty() || (!inner.is_empty() && inner.iter().all(is_covered))
    };
    outer.except.is_none()
        && covers(&outer.names, &inner.names)
        && covers(&outer.namespaces, &inner.namespaces)
        && covers(&outer.types, &inner.types)
        && repeats(&outer.selector.0, &inner.selector.0)
        && repeats(&outer.labels, &inner.labels)
        && repeats(&outer.annotations, &inner.annotations)
        && repeats(&outer.facts, &inner.facts)
}

fn both_can_hold(a: &Requirement, b: &Requirement) -> bool {
    let both = |value: Option<&str>| a.holds(value) && b.holds(value);
    match (a.test(), b.test()) {
        (Test::In(values), _) | (_, Test::In(values)) => {
            values.iter().any(|value| both(Some(value)))
        }
        (Test::DoesNotExist, _) | (_, Test::DoesNotExist) => both(None),
        (Test::GreaterThan(low), Test::LessThan(high))
        | (Test::LessThan(high), Test::GreaterThan(low)) => low.saturating_add(1) < *high,
        _ => true,
    }
}
