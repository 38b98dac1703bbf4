//! What only a terminal gets: the question, colour and progress. util-linux's `script` provides one.

use nodestamp_tests::{Action, Api, Proxy, Run, fixtures, programs};

use crate::evictions::occupied_node;
use crate::stage::{Space, admin, pool};

/// Everything that the terminal shows arrives on stdout.
fn on_terminal(api: &Api, line: &str) -> Run {
    let line = format!("\"$NODESTAMP\" {line}");
    let script = Run::new("script").args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    script
        .identity(api)
        .env("NODESTAMP", programs::built("nodestamp"))
        .env("TERM", "xterm")
}

#[test]
fn evictions_are_asked_about_and_the_default_is_no() {
    let (name, _space) = occupied_node();
    let answer = |text| {
        on_terminal(admin(), &format!("taint {name} a:NoExecute"))
            .stdin(text)
            .output()
    };
    answer("\n")
        .exits(1)
        .stdout_has("/web at once")
        .stdout_has("this evicts 1 pod; go ahead? [y/N]");
    assert!(admin().taints(&name).is_empty());
    answer("y\n").succeeds();
    assert_eq!(admin().taints(&name), ["a:NoExecute"]);
}

#[test]
fn colour_honours_no_color() {
    let (nodes, _) = pool(1);
    let run = || {
        on_terminal(
            admin(),
            &format!("taint {} a:NoSchedule --dry-run", nodes[0]),
        )
    };
    run()
        .output()
        .succeeds()
        .stdout_has("\x1b[32m  + taint a:NoSchedule");
    let plain = run()
        .env("NO_COLOR", "1")
        .output()
        .succeeds()
        .stdout_has("  + taint a:NoSchedule");
    assert!(!plain.stdout.contains('\x1b'), "{plain:?}");
}

#[test]
fn many_targets_get_a_progress_bar() {
    let (_, selector) = pool(2);
    let slow = Proxy::start(admin(), |_| {
        Action::Delay(std::time::Duration::from_millis(100))
    });
    let output = on_terminal(
        slow.api(),
        &format!("taint -l {selector} a:NoSchedule --concurrency 1"),
    )
    .output();
    output.succeeds().stdout_has("writing ").stdout_has(" 1/2 ");
}

#[test]
fn a_value_with_control_characters_is_escaped() {
    let space = Space::new();
    space.create_secret(&fixtures::secret("s", &[("a", "x\x1b[2J")]));
    let output = on_terminal(admin(), &format!("secret get s a -n {}", space.0))
        .output()
        .succeeds();
    assert_eq!(output.stdout.trim_end(), "x\\u{1b}[2J");
}
