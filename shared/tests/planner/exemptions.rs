//! What no exemption, window or edit of the record may do to protection, and how a window is written.

use nodestamp_shared::policy::{Exemption, Policy};

use crate::support::*;

#[test]
fn an_exemption_frees_no_protected_key_and_no_label_on_which_one_rests() {
    let policy = rules(&[
        "name: zone, labels: {present: {zone: pci, free: a}}",
        "name: scope, match: {selector: zone=pci}, labels: {present: {scope: in}}",
        "name: tier, labels: {present: {tier: a}}",
        "name: mark, match: {selector: tier=a}, taints: {present: ['pci:NoSchedule']}",
        "name: guard, match: {selector: scope=in}, protect: {taints: [pci]}",
    ]);
    let stamped = reconcile(&policy, &node(""));
    let exemption = Exemption::new(&read(&stamped), None, at_age(60), "a test");
    let policy = policy.with_exemptions(&[exemption]);

    let stripped = edit(&stamped, "-zone -scope -tier -free");
    let kept = "pci:NoSchedule scope=in tier=a zone=pci";
    assert_eq!(marks(&admit(&policy, ADMIN, &stamped, &stripped)), kept);
    assert_eq!(marks(&reconcile(&policy, &stripped)), kept);

    let untainted = admit(&policy, ADMIN, &stamped, &edit(&stamped, "-pci:NoSchedule"));
    let denials = validate(&policy, &review("Node", ADMIN, &stamped, &untainted)).denials;
    assert!(denials[0].contains("is protected"), "{denials:?}");
}

#[test]
fn an_exemption_frees_no_annotation_on_which_a_protected_key_rests() {
    let policy = rules(&[
        "name: zone, labels: {present: {zone: pci}}",
        "name: note, match: {selector: zone=pci}, annotations: {present: {scope: in}}",
        "name: mark, match: {annotations: {scope: in}}, taints: {present: ['pci:NoSchedule']}",
        "name: guard, protect: {taints: [pci]}",
    ]);
    let stamped = reconcile(&policy, &node(""));
    let mut unannotated = stamped.clone();
    let annotations = unannotated["metadata"]["annotations"].as_object_mut();
    annotations.unwrap().remove("scope").unwrap();
    for (rule, stripped) in [("note", unannotated), ("zone", edit(&stamped, "-zone"))] {
        let exemption = Exemption::new(&read(&stamped), Some(rule), at_age(60), "a test");
        let policy = policy.clone().with_exemptions(&[exemption]);
        let after = reconcile(&policy, &admit(&policy, ADMIN, &stamped, &stripped));
        assert_eq!(marks(&after), "pci:NoSchedule zone=pci", "{rule}");
    }
}

#[test]
fn a_protection_holds_only_in_its_window() {
    for (active, is_denied) in [
        (format!("from: {BORN}"), true),
        (format!("until: {BORN}"), false),
        (format!("from: {}", at_age(1)), false),
    ] {
        let policy = rules(&[&format!(
            "name: freeze, active: {{{active}}}, protect: {{labels: [a]}}"
        )]);
        let decision = validate(&policy, &review("Node", ADMIN, &node("a=1"), &node("a=2")));
        assert_eq!(!decision.denials.is_empty(), is_denied, "{active}");
    }
}

#[test]
fn a_window_that_could_be_misread_is_refused_with_its_place() {
    for (active, cause) in [
        ("", "`active` is empty"),
        (
            "{from: 2030-01-05T02:00:00}",
            "invalid time \"2030-01-05T02:00:00\"",
        ),
        ("{until: 2030-01-05}", "invalid time \"2030-01-05\""),
        ("{from: 2030-01-05T02:00:00Z, until: }", "invalid time \"\""),
        (
            "{from: 2030-01-05T02:00:00Z, until: 2030-01-05T03:00:00+01:00}",
            "the window ends before it starts",
        ),
    ] {
        let error = Policy::load(&format!(
            "version: 2\nnodes:\n- name: r\n  active: {active}\n"
        ));
        let error = error.unwrap_err();
        assert_eq!((&*error.message, error.place.unwrap().line), (cause, 4));
    }
}

#[test]
fn rules_whose_windows_do_not_meet_do_not_contradict() {
    let lints = |from| {
        rules(&[
            &format!(
                "name: old, active: {{until: {}}}, labels: {{present: {{a: 1}}}}",
                at_age(5)
            ),
            &format!("name: new, active: {{from: {from}}}, labels: {{present: {{a: 2}}}}"),
        ])
        .lints()
    };
    assert_eq!((lints(at_age(5)).len(), lints(at_age(4)).len()), (0, 1));
}

#[test]
fn putting_a_protected_key_down_to_another_rule_is_denied() {
    let guard = "name: guard, protect: {taints: [pci]}";
    let adding = rules(&["name: mark, taints: {present: ['pci:NoSchedule']}", guard]);
    let stamped = reconcile(&adding, &node(""));
    let renamed = stamped.to_string().replace("mark", "lenient");
    let renamed = serde_json::from_str(&renamed).unwrap();
    let policy = rules(&[guard]);
    let denials = validate(&policy, &review("Node", ADMIN, &stamped, &renamed)).denials;
    assert!(denials[0].contains("pci"), "{denials:?}");
}
