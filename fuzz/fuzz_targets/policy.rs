//! A policy that loads reads the same from its ConfigMap, settles a node in one pass, makes a node
//! that the API server would store, and leaves Kubernetes' own taint alone.
#![no_main]

use nodestamp_fuzz::{accepted, node, reconcile};
use nodestamp_shared::{
    model::key,
    model::record::{ANNOTATION, Record},
    model::taint::Taint,
    model::untyped,
    policy::Policy,
};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // What follows a NUL is the content of every included file.
    let mut parts = bytes.splitn(2, |byte| *byte == 0);
    let (main, included) = (parts.next().unwrap(), parts.next().unwrap_or_default());
    let loaded = Policy::from_file(bytes)
        .or_else(|_| Policy::from_file_with(main, &mut |_| Ok(included.to_vec())));
    let Some(policy) = accepted(loaded) else {
        return;
    };
    policy.lints();
    let mut data = json!({"policy.yaml": policy.text()});
    for file in policy.files() {
        data[&file.name] = file.text.clone().into();
    }
    let manifest = json!({"kind": "ConfigMap", "data": data});
    // JSON leaves characters raw that YAML takes only as escapes.
    if manifest.to_string().chars().all(|c| c < '\u{7f}') {
        let wrapped = Policy::from_file(manifest.to_string().as_bytes()).unwrap();
        assert!(wrapped.same_as(&policy));
    }

    let before = node();
    let after = reconcile(&policy, &before);
    for (name, value) in untyped::labels_of(&after) {
        key::check(&name).and(key::check_value(&value)).unwrap();
    }
    let taints = untyped::taints_of(&after);
    for taint in &taints {
        assert_eq!(taint.to_string().parse::<Taint>().as_ref(), Ok(taint));
        assert_eq!(taints.iter().filter(|other| other.is(taint)).count(), 1);
    }
    let stored = after["spec"]["taints"].as_array().unwrap();
    assert!(stored.contains(&before["spec"]["taints"][1]));
    Record::read(after["metadata"]["annotations"][ANNOTATION].as_str()).unwrap();
});
