//! For random nodes and policies, neither a team file nor an exemption moves a key that is not theirs.

use std::collections::BTreeSet;

use nodestamp_shared::policy::{Exemption, Policy};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use crate::properties::{any_node, any_policy, any_rule, config, edits, words};
use crate::support::*;

/// The taints and labels that only one of the two has.
fn moved(before: &Value, after: &Value) -> BTreeSet<String> {
    &words(before) ^ &words(after)
}

fn with_team(main: &Policy, rules: &[Value]) -> Option<Policy> {
    let mut main: Value = serde_json::from_str(main.text()).ok()?;
    // What it sets is what a team's rule may match on.
    let filled = json!({"name": "filled", "labels": {"present": {"x.io/${a}": "1"}}});
    main["nodes"].as_array_mut()?.push(filled);
    let within = json!({"selector": "a=1", "keys": ["b", "s"], "allow": ["NoExecute"]});
    main["include"] = json!([{"file": "team", "within": within}]);
    let team = json!({"nodes": rules}).to_string();
    Policy::load_with(&main.to_string(), &mut |_| Ok(team.clone().into_bytes())).ok()
}

/// The node after an admin's edit and the reconciler's reply, or as it was if the edit is denied.
fn after_edit(policy: &Policy, old: &Value, words: &str) -> Value {
    let new = admit(policy, ADMIN, old, &edit(old, words));
    let denials = validate(policy, &review("Node", ADMIN, old, &new)).denials;
    reconcile(policy, if denials.is_empty() { &new } else { old })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_team_file_moves_only_its_keys_and_only_on_its_nodes(
        node in any_node(), main in any_policy(true), candidates in vec(any_rule(false), 6),
        pool in 1..3,
    ) {
        let without = with_team(&main, &[]);
        prop_assume!(without.is_some());
        let settled = reconcile(&without.unwrap(), &edit(&node, &format!("a={pool}")));
        let is_theirs = words(&settled).contains("a=1");
        for mut rule in candidates {
            rule["name"] = "team".into();
            let Some(policy) = with_team(&main, &[rule]) else { continue };
            for word in moved(&settled, &reconcile(&policy, &settled)) {
                prop_assert!(is_theirs && word.starts_with(['b', 's']), "{word}");
            }
        }
    }

    #[test]
    fn with_an_exemption_an_edit_moves_no_protected_key_that_it_would_not_have(
        node in any_node(), policy in any_policy(true), exempt in proptest::option::of(0..4),
        words_edited in (edits(), select(&["", " -b"][..])).prop_map(|(words, more)| words + more),
    ) {
        let mut guarded: Value = serde_json::from_str(policy.text()).unwrap_or(json!({"version": 1, "nodes": []}));
        let guard = json!({"name": "guard", "match": {"selector": "b"}, "protect": {"taints": ["s"]}});
        let rules = guarded["nodes"].as_array_mut().unwrap();
        rules.insert(0, json!({"name": "scope", "labels": {"present": {"b": "1"}}}));
        rules.push(guard);
        let policy = Policy::load(&guarded.to_string()).unwrap();
        let settled = reconcile(&policy, &node);
        let rule = exempt.map(|number| format!("r{number}"));
        let exemption = Exemption::new(&read(&settled), rule.as_deref(), at_age(60), "a test");
        let exempting = policy.clone().with_exemptions(&[exemption]);
        prop_assert_eq!(&reconcile(&exempting, &settled), &settled);

        let after = after_edit(&exempting, &settled, &words_edited);
        let denied = |policy, node: &Value| {
            let tainted = edit(node, "s=9:NoSchedule");
            !validate(policy, &review("Node", ADMIN, node, &tainted)).denials.is_empty()
        };
        let unexempt = reconcile(&policy, &admit(&policy, ADMIN, &settled, &edit(&settled, &words_edited)));
        let anyway = moved(&settled, &unexempt);
        if denied(&policy, &settled) {
            for word in moved(&settled, &after).iter().filter(|word| word.starts_with("s=")) {
                prop_assert!(anyway.contains(word), "{word}");
            }
            prop_assert!(denied(&exempting, &after) || !denied(&policy, &unexempt));
        }
    }
}
