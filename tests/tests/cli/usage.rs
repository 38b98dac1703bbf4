//! Bad input exits 2 with a hint, and sends nothing.

use crate::stage::{command, run, watched};

#[test]
fn bad_arguments_exit_2_with_a_way_out_and_send_nothing() {
    let proxy = watched();
    for (line, cause) in [
        (
            "taint n1 --all k:NoSchedule",
            "cannot be combined with -l or --all",
        ),
        (
            "taint n1 -l a=b k:NoSchedule",
            "cannot be combined with -l or --all",
        ),
        ("taint k:NoSchedule", "no object given"),
        ("taint n1 k:Bogus --dry-run", "unknown effect \"Bogus\""),
        ("taint n1 k=v", "has no effect"),
        ("taint n1 dedicated", "no taint given"),
        ("taint k:NoSchedule n1", "has no effect"),
        ("taint pod/web k:NoSchedule", "neither a node nor a taint"),
        ("taint n1 k:NoSchedule k-", "contradict"),
        ("taint --selector= k:NoSchedule", "the selector is empty"),
        ("taint -l a=(b k:NoSchedule", "selector"),
        ("label node n1 k=1 k=2", "\"k=1\" and \"k=2\" contradict"),
        ("label node n1 a/b/c=1", "invalid key"),
        ("label node n1 k=a,b", "invalid value"),
        ("label node .. k=1", "invalid name"),
        ("label pod web -A k=1", "cannot be combined with -A"),
        ("label k=1", "no type given"),
        ("label gen-01 a=b", "`label node gen-01`"),
        ("patch gen-01 -p []", "`patch node gen-01`"),
        ("create secret generic s", "`nodestamp secret apply`"),
        ("secret create s", "`nodestamp secret apply`"),
        ("get secrets", "`nodestamp secret list`"),
        ("plan -f policy.yaml", "`nodestamp policy plan`"),
        ("secret apply tls s", "`secret apply NAME --type tls`"),
        ("secret apply s --file=a", "did you mean --from-file?"),
        (
            "secret apply s --literal a=1",
            "did you mean --from-literal?",
        ),
        (
            "secret apply s --password a",
            "did you mean --docker-password?",
        ),
        (
            "secret apply s --from-litteral a=1",
            "did you mean --from-literal?",
        ),
        ("secret apply s --namepsace a", "did you mean --namespace?"),
        ("patch cm c -p {\"data\":{}}", "--type merge"),
        (
            "patch cm c --type strategic -p {\"data\":{}}",
            "--type merge does the same",
        ),
        ("patch cm c --type merge -p []", "--type json"),
        (
            "secret apply s --from-literal a=1 --from-literal a=2",
            "given twice",
        ),
        (
            "secret apply s --from-literal a=1 --remove a",
            "both set and removed",
        ),
        (
            "secret apply s --from-file a=- --from-file b=-",
            "only once",
        ),
        ("secret apply s --from-env MISSING", "MISSING is not set"),
    ] {
        run(proxy.api(), line)
            .exits(2)
            .stderr_has(cause)
            .stderr_has("hint: ");
    }
    for (line, cause) in [
        (
            "taint n1 k:NoSchedule --dry-run=maybe",
            "none, server, client",
        ),
        ("taint n1 k:NoSchedule --concurrency 0", "1..=256"),
        (
            "patch cm c -p [] --for condition=Ready=Yes",
            "True, False or Unknown",
        ),
        ("patch cm c -p [] --timeout 5", "give a unit"),
        ("patch cm c", "--patch-file"),
        ("patch cm c --patch-file /no/such/file", "/no/such/file"),
    ] {
        run(proxy.api(), line).exits(2).stderr_has(cause);
    }
    let output = command(proxy.api(), "taint n1 -o")
        .args(["\x1b[2J"])
        .output()
        .exits(2);
    assert!(!output.stderr.contains('\x1b'), "{output:?}");
    let document = run(proxy.api(), "taint n1 k- -o json --no-such-flag")
        .exits(2)
        .json();
    assert_eq!(document["error"], "unexpected argument found");
    assert!(proxy.requests().is_empty());
}
