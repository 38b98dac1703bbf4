use crate::stage::*;

#[test]
fn rules_are_completed_from_the_stored_policy() {
    let site = serverless();
    let rule = |name| format!("{{name: {name}, labels: {{present: {{{name}: a}}}}}}");
    let rules = ["gpu-pool", "web", "gpu-role"].map(rule);
    site.store_policy(&policy(&rules.each_ref().map(String::as_str)))
        .succeeds();
    let offered = run(site.admin(), "__names policy approve --rule gpu").succeeds();
    assert_eq!(offered.stdout, "gpu-pool\ngpu-role\n");
}
