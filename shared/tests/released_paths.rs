//! Every public path of `nodestamp_shared` in the first release: each item, method, field and variant.
//!
//! The compiler is the judge. A path that is gone fails its `use`, and a new field or variant fails
//! a pattern, as it would in a program that was written against that release.
#![allow(unused_imports, clippy::unused_unit)]

mod root {
    use nodestamp_shared::{Map, Skipped};
    const _: fn(Skipped) = |Skipped {
                                rule: _,
                                entry: _,
                                reason: _,
                            }| ();
}

mod admission {
    use nodestamp_shared::admission::{
        Context, Decision, Finding, Kind, MAX_REVIEW_BYTES, MAX_REVIEW_ITEMS, Malformed,
        PROBE_ANNOTATION, PROBE_WARNING, Review,
    };
    const _: fn(Context) = |Context {
                                policy: _,
                                server: _,
                                config_map: _,
                                now: _,
                            }| ();
    const _: fn(Decision) = |Decision {
                                 plan: _,
                                 denials: _,
                                 warnings: _,
                                 findings: _,
                                 ..
                             }| ();
    const _: fn() = || {
        let _ = Decision::response;
        let _ = Decision::shown_warnings;
    };
    const _: fn(Finding) = |Finding { rule: _, would: _ }| ();
    const _: fn(Kind) = |value| match value {
        Kind::Node | Kind::Secret | Kind::ConfigMap | Kind::Other => (),
    };
    const _: fn(Malformed) = |value| match value {
        Malformed::Syntax(..)
        | Malformed::Shape(..)
        | Malformed::Version
        | Malformed::TooManyItems => (),
    };
    const _: fn(Review) = |Review {
                               kind: _,
                               dry_run: _,
                               ..
                           }| ();
    const _: fn() = || {
        let _ = Review::mutate;
        let _ = Review::parse;
        let _ = Review::parse_abridged;
        let _ = Review::validate;
    };
}

mod autoscaler {
    use nodestamp_shared::autoscaler::Autoscaler;
    const _: fn(Autoscaler) = |value| match value {
        Autoscaler::Karpenter | Autoscaler::ClusterAutoscaler => (),
    };
    const _: fn() = || {
        let _ = Autoscaler::must_know;
        let _ = Autoscaler::of;
    };
}

mod daemon_set {
    use nodestamp_shared::daemon_set::{Placement, Pod, gate_problem, owner_of, pod_selector};
    const _: fn() = || {
        let _ = Placement::of;
        let _ = Placement::selects;
    };
    const _: fn() = || {
        let _ = Pod::is_ready_pod_of;
        let _ = Pod::node;
    };
}

mod duration {
    use nodestamp_shared::duration::parse;
}

mod edit {
    use nodestamp_shared::edit::{
        MapEdit, Others, Overwrite, TaintEdit, annotations_of, changes_between, is_core, labels_of,
        map_of, taints_of,
    };
    const _: fn() = || {
        let _ = MapEdit::apply;
        let _ = MapEdit::parse_annotations;
        let _ = MapEdit::parse_labels;
        let _ = MapEdit::plan_labels;
    };
    const _: fn(Others) = |value| match value {
        Others::Stay | Others::Go | Others::GoWithSystemKeys => (),
    };
    const _: fn(Overwrite) = |value| match value {
        Overwrite::Allow | Overwrite::Refuse => (),
    };
    const _: fn() = || {
        let _ = Overwrite::check;
    };
    const _: fn() = || {
        let _ = TaintEdit::parse;
        let _ = TaintEdit::plan;
    };
}

mod env_file {
    use nodestamp_shared::env_file::{Departure, Dialect, Entry, parse};
    const _: fn(Departure) = |value| match value {
        Departure::Quotes | Departure::Comment | Departure::Spaces => (),
    };
    const _: fn(Dialect) = |value| match value {
        Dialect::Dotenv | Dialect::Literal => (),
    };
    const _: fn(Entry) = |Entry {
                              key: _,
                              value: _,
                              place: _,
                              departure: _,
                          }| ();
}

mod eviction {
    use nodestamp_shared::eviction::{Eviction, mark_broken_budgets, tolerates};
    const _: fn(Eviction) = |Eviction {
                                 namespace: _,
                                 name: _,
                                 after_seconds: _,
                                 recreated: _,
                                 deselected: _,
                                 budgets: _,
                                 ..
                             }| ();
    const _: fn() = || {
        let _ = Eviction::by_deselection;
        let _ = Eviction::by_taints;
        let _ = Eviction::of;
    };
}

mod explain {
    use nodestamp_shared::explain::{Explained, Explanation, Origin, Unmatched};
    const _: fn(Explained) = |Explained {
                                  entry: _,
                                  origin: _,
                                  audit: _,
                                  protected_by: _,
                              }| ();
    const _: fn(Explanation) = |Explanation {
                                    entries: _,
                                    matched: _,
                                    unmatched: _,
                                    skipped: _,
                                    record_problem: _,
                                }| ();
    const _: fn(Origin) = |value| match value {
        Origin::Rule {
            rule: _,
            recorded: _,
        }
        | Origin::Missing { rule: _ }
        | Origin::OtherValue { rule: _, wanted: _ }
        | Origin::Unwanted { rule: _ }
        | Origin::Leftover { rule: _ }
        | Origin::Gate {
            rule: _,
            waits_for: _,
        }
        | Origin::System
        | Origin::SomeoneElse => (),
    };
    const _: fn(Unmatched) = |Unmatched { rule: _, reason: _ }| ();
}

mod forecast {
    use nodestamp_shared::forecast::{
        Forecast, Forecaster, NodeForecast, Reach, SecretForecast, Undeclared,
    };
    const _: fn(Forecast) = |Forecast {
                                 rules: _,
                                 total_nodes: _,
                                 total_secrets: _,
                                 disrupted: _,
                                 limit: _,
                                 held: _,
                                 nodes: _,
                                 secrets: _,
                             }| ();
    const _: fn() = || {
        let _ = Forecast::changed_nodes;
        let _ = Forecast::changed_secrets;
        let _ = Forecast::changes_anything;
    };
    const _: fn() = || {
        let _ = Forecaster::finish;
        let _ = Forecaster::new;
        let _ = Forecaster::node;
        let _ = Forecaster::secret;
    };
    const _: fn(NodeForecast) = |NodeForecast {
                                     name: _,
                                     impact: _,
                                     changes: _,
                                     audit: _,
                                     evictions: _,
                                     gates: _,
                                     problems: _,
                                     not_ours: _,
                                     skipped: _,
                                     undeclared: _,
                                 }| ();
    const _: fn(Reach) = |Reach {
                              name: _,
                              kind: _,
                              matches: _,
                          }| ();
    const _: fn(SecretForecast) = |SecretForecast {
                                       namespace: _,
                                       name: _,
                                       changes: _,
                                       audit: _,
                                       violations: _,
                                   }| ();
    const _: fn(Undeclared) = |Undeclared {
                                   rule: _,
                                   entry: _,
                                   autoscaler: _,
                               }| ();
}

mod gate {
    use nodestamp_shared::gate::{DaemonSetName, Gate, Surroundings, Until};
    const _: fn(DaemonSetName) = |DaemonSetName {
                                      namespace: _,
                                      name: _,
                                  }| ();
    const _: fn(Gate) = |Gate {
                             taint: _,
                             until: _,
                             repeat: _,
                         }| ();
    const _: fn() = || {
        let _ = Gate::waits_for;
    };
    const _: fn(Surroundings) = |Surroundings {
                                     now: _,
                                     pod_ready: _,
                                 }| ();
    const _: fn(Until) = |value| match value {
        Until::DaemonSet(..) | Until::Condition { kind: _, status: _ } => (),
    };
}

mod invalid {
    use nodestamp_shared::invalid::{Invalid, Place, suggest};
    const _: fn(Invalid) = |Invalid {
                                message: _,
                                hint: _,
                                place: _,
                            }| ();
    const _: fn() = || {
        let _ = Invalid::at;
        let _ = Invalid::one_line;
    };
    const _: fn(Place) = |Place { line: _, column: _ }| ();
}

mod key {
    use nodestamp_shared::key::{
        check, check_annotation, check_value, domain, is_lifecycle_taint, is_subdomain, is_system,
        kubelet_may_set,
    };
}

mod last_applied {
    use nodestamp_shared::last_applied::{ANNOTATION, blank};
}

mod node {
    use nodestamp_shared::node::Node;
    const _: fn(Node) = |Node {
                             name: _,
                             uid: _,
                             resource_version: _,
                             created: _,
                             labels: _,
                             ..
                         }| ();
    const _: fn() = || {
        let _ = Node::has_record;
        let _ = Node::plans_like;
        let _ = Node::shows;
        let _ = Node::taints;
    };
}

mod node_plan {
    use nodestamp_shared::node_plan::{ClosedGate, Impact, NodePlan, NotOurs, Scope};
    const _: fn(ClosedGate) = |ClosedGate {
                                   rule: _,
                                   taint: _,
                                   waits_for: _,
                               }| ();
    const _: fn(Impact) = |value| match value {
        Impact::None | Impact::Harmless | Impact::Disruptive | Impact::Evicting => (),
    };
    const _: fn(NodePlan) = |NodePlan {
                                 plan: _,
                                 impact: _,
                                 disruptive: _,
                                 audit: _,
                                 gates: _,
                                 skipped: _,
                                 not_ours: _,
                                 unreadable: _,
                             }| ();
    const _: fn(NotOurs) = |NotOurs { rule: _, entry: _ }| ();
    const _: fn(Scope) = |value| match value {
        Scope::All | Scope::Harmless => (),
    };
}

mod object {
    use nodestamp_shared::object::Object;
}

mod pattern {
    use nodestamp_shared::pattern::{Glob, KeyPattern, TaintPattern};
    const _: fn() = || {
        let _ = Glob::literal;
        let _ = Glob::matches;
    };
    const _: fn() = || {
        let _ = KeyPattern::as_str;
        let _ = KeyPattern::literal;
        let _ = KeyPattern::matches;
    };
    const _: fn(TaintPattern) = |TaintPattern { key: _, effect: _ }| ();
    const _: fn() = || {
        let _ = TaintPattern::covers;
        let _ = TaintPattern::matches;
    };
}

mod plan {
    use nodestamp_shared::plan::{Action, Change, Field, Plan, map_changes, pointer, set};
    const _: fn(Action) = |value| match value {
        Action::Add | Action::Update | Action::Remove => (),
    };
    const _: fn(Change) = |Change {
                               action: _,
                               field: _,
                               key: _,
                               effect: _,
                               old: _,
                               new: _,
                               rule: _,
                           }| ();
    const _: fn() = || {
        let _ = Change::between;
        let _ = Change::entry;
        let _ = Change::evicting_taint;
        let _ = Change::hidden;
    };
    const _: fn(Field) = |value| match value {
        Field::Taint | Field::Label | Field::Annotation | Field::Data => (),
    };
    const _: fn(Plan) = |Plan {
                             changes: _,
                             patch: _,
                         }| ();
    const _: fn() = || {
        let _ = Plan::annotations;
        let _ = Plan::entries;
        let _ = Plan::is_empty;
        let _ = Plan::labels;
        let _ = Plan::pinned;
        let _ = Plan::taints;
        let _ = Plan::without_bookkeeping;
    };
}

mod policy {
    use nodestamp_shared::policy::{
        CONFIG_MAP_KEY, MAX_POLICY_BYTES, Mode, NodeRule, PAUSED_ANNOTATION, Policy, Rollout,
        Warning, WarningId, is_paused, schema,
    };
    const _: fn(Mode) = |value| match value {
        Mode::Enforce | Mode::Audit => (),
    };
    const _: fn(NodeRule) = |NodeRule {
                                 name: _,
                                 mode: _,
                                 gate: _,
                                 ..
                             }| ();
    const _: fn() = || {
        let _ = Policy::check_secret;
        let _ = Policy::daemon_sets;
        let _ = Policy::digest;
        let _ = Policy::explain;
        let _ = Policy::from_file;
        let _ = Policy::gates;
        let _ = Policy::has_rule;
        let _ = Policy::is_enforcing;
        let _ = Policy::is_paused;
        let _ = Policy::load;
        let _ = Policy::node_rules;
        let _ = Policy::plan_node;
        let _ = Policy::plan_secret;
        let _ = Policy::rollout;
        let _ = Policy::same_as;
        let _ = Policy::secret_rule_names;
        let _ = Policy::text;
        let _ = Policy::warnings;
        let _ = Policy::with_pause;
        let _ = Policy::without_cluster;
    };
    const _: fn(Rollout) = |Rollout {
                                eviction_interval: _,
                                ..
                            }| ();
    const _: fn() = || {
        let _ = Rollout::holds;
        let _ = Rollout::limit;
    };
    const _: fn(Warning) = |Warning {
                                id: _,
                                rule: _,
                                place: _,
                                message: _,
                                hint: _,
                            }| ();
    const _: fn(WarningId) = |value| match value {
        WarningId::Contradiction | WarningId::KubeletControlled => (),
    };
}

mod record {
    use nodestamp_shared::record::{ANNOTATION, Record, Unreadable};
    const _: fn() = || {
        let _ = Record::read;
        let _ = Record::write;
    };
    const _: fn(Unreadable) = |value| match value {
        Unreadable::Corrupt | Unreadable::Newer(..) => (),
    };
}

mod release {
    use nodestamp_shared::release::{Recorded, plan};
    const _: fn(Recorded) = |value| match value {
        Recorded::Keep | Recorded::Remove => (),
    };
}

mod secret_check {
    use nodestamp_shared::secret_check::{TlsProblem, check_tls, has_trailing_newline};
    const _: fn(TlsProblem) = |value| match value {
        TlsProblem::Certificate | TlsProblem::Key | TlsProblem::Mismatch | TlsProblem::Expired => {
            ()
        }
    };
}

mod secret_data {
    use nodestamp_shared::secret_data::{
        DOCKER_TYPE, MAX_DATA_BYTES, REDACTED, Scrubber, SecretEdit, SecretValue, TLS_TYPE,
        check_key, redact_object, redact_patch, without_dumps,
    };
    const _: fn() = || {
        let _ = Scrubber::new;
        let _ = Scrubber::scrub;
    };
    const _: fn(SecretEdit) = |SecretEdit {
                                   set: _,
                                   remove: _,
                                   replace: _,
                                   secret_type: _,
                                   labels: _,
                                   annotations: _,
                               }| ();
    const _: fn() = || {
        let _ = SecretEdit::check;
        let _ = SecretEdit::is_self_contained;
        let _ = SecretEdit::object;
        let _ = SecretEdit::obstacle;
        let _ = SecretEdit::plan;
        let _ = SecretEdit::recreatable;
    };
    const _: fn() = || {
        let _ = SecretValue::decode;
        let _ = SecretValue::encode;
        let _ = SecretValue::expose;
    };
}

mod secret_rules {
    use nodestamp_shared::secret_rules::{SecretPlan, Violation, is_exempt};
    const _: fn(SecretPlan) = |SecretPlan { plan: _, audit: _ }| ();
    const _: fn(Violation) = |Violation {
                                  rule: _,
                                  problem: _,
                                  deny: _,
                                  audit: _,
                              }| ();
}

mod selector {
    use nodestamp_shared::selector::{Requirement, Selector, Test};
    const _: fn() = || {
        let _ = Requirement::holds;
        let _ = Requirement::key;
        let _ = Requirement::new;
        let _ = Requirement::test;
    };
    const _: fn() = || {
        let _ = Selector::matches;
    };
    const _: fn(Test) = |value| match value {
        Test::In(..)
        | Test::NotIn(..)
        | Test::Exists
        | Test::DoesNotExist
        | Test::GreaterThan(..)
        | Test::LessThan(..) => (),
    };
}

mod status {
    use nodestamp_shared::status::{
        CONFIG_MAP, CONFIG_MAP_KEY, Counts, DEFAULT_NAMESPACE, Gated, Hold, LEASE, MAX_LISTED,
        OutOfLine, State, Status,
    };
    const _: fn(Counts) = |Counts {
                               in_line: _,
                               waiting: _,
                               held: _,
                               failing: _,
                           }| ();
    const _: fn(Gated) = |Gated {
                              node: _,
                              rule: _,
                              taint: _,
                              since: _,
                              waits_for: _,
                              problems: _,
                          }| ();
    const _: fn(Hold) = |Hold {
                             nodes: _,
                             limit: _,
                             rules: _,
                         }| ();
    const _: fn(OutOfLine) = |OutOfLine {
                                  node: _,
                                  state: _,
                                  reason: _,
                              }| ();
    const _: fn(State) = |value| match value {
        State::Failing | State::Held | State::Waiting => (),
    };
    const _: fn(Status) = |Status {
                               leader: _,
                               policy: _,
                               policy_error: _,
                               paused: _,
                               enforcing: _,
                               nodes: _,
                               hold: _,
                               out_of_line: _,
                               gated: _,
                               gates: _,
                               last_eviction: _,
                               certificate_expiry: _,
                           }| ();
}

mod taint {
    use nodestamp_shared::taint::{Effect, Removal, Taint};
    const _: fn(Effect) = |value| match value {
        Effect::NoSchedule | Effect::PreferNoSchedule | Effect::NoExecute | Effect::Unknown => (),
    };
    const _: fn() = || {
        let _ = Effect::ALL;
        let _ = Effect::as_str;
    };
    const _: fn(Removal) = |Removal { key: _, effect: _ }| ();
    const _: fn() = || {
        let _ = Removal::matches;
    };
    const _: fn(Taint) = |Taint {
                              key: _,
                              value: _,
                              effect: _,
                          }| ();
    const _: fn() = || {
        let _ = Taint::is;
        let _ = Taint::new;
    };
}

mod template {
    use nodestamp_shared::template::Template;
    const _: fn() = || {
        let _ = Template::key;
        let _ = Template::literal;
        let _ = Template::reads;
        let _ = Template::value;
    };
}

mod text {
    use nodestamp_shared::text::{decode, printable, shorten};
}

mod user_patch {
    use nodestamp_shared::user_patch::{
        Difference, MAX_BYTES, MAX_OPERATIONS, apply, diff, dropped, parse, took_effect,
    };
    const _: fn(Difference) = |Difference {
                                   action: _,
                                   path: _,
                                   old: _,
                                   new: _,
                               }| ();
}

mod yaml {
    use nodestamp_shared::yaml::{
        MAX_ALIAS_EVENTS, MAX_DEPTH, document, documents, without_content,
    };
}

/// Methods that take a generic argument can only be named by calling them.
#[test]
fn the_generic_methods_answer_as_released() {
    use nodestamp_shared::{invalid::Invalid, template::Template};

    assert_eq!(Invalid::new("no").hint("yes").one_line(), "no (hint: yes)");
    let template = Template::value("${pool}-x").unwrap();
    assert_eq!(template.render(|_| Some("gpu")).unwrap(), "gpu-x");
}
