use nodestamp_tests::{Run, programs, scratch_dir};

#[test]
fn the_packed_cli_runs_as_a_kubectl_plugin_and_brings_its_manual_and_completions() {
    let prefix = scratch_dir("prefix");
    let pack = Run::new(programs::repository().join("deploy/pack-cli"));
    let archive = pack
        .args([programs::built("nodestamp"), "1.2.3".into(), prefix.clone()])
        .output()
        .succeeds()
        .stdout;
    Run::new("tar")
        .current_dir(&prefix)
        .args(["-xzf", archive.trim(), "--strip-components=1"])
        .output()
        .succeeds();

    Run::kubectl()
        .env("PATH", prefix.join("bin"))
        .args(["nodestamp", "--version"])
        .output()
        .succeeds()
        .stdout_has("nodestamp");
    for (file, mark) in [
        ("man/man1/nodestamp.1", ".TH"),
        ("bash-completion/completions/nodestamp", "complete -F"),
        ("zsh/site-functions/_nodestamp", "#compdef nodestamp"),
        (
            "fish/vendor_completions.d/nodestamp.fish",
            "complete -c nodestamp",
        ),
    ] {
        assert!(
            std::fs::read_to_string(prefix.join("share").join(file))
                .unwrap()
                .contains(mark),
            "{file}"
        );
    }
}

#[test]
fn the_demo_comes_out_right() {
    let mut demo = Run::new(env!("CARGO_BIN_EXE_demo"));
    // It finds its programs as this test does.
    for name in [
        "HOME",
        "XDG_CACHE_HOME",
        "KUBEBUILDER_ASSETS",
        "K8S_VERSION",
    ] {
        demo = demo.env(name, std::env::var_os(name).unwrap_or_default());
    }
    for name in ["etcd", "kubectl", "helm"] {
        programs::find(name);
    }
    demo.output()
        .succeeds()
        .stdout_has("Every step came out right");
}
