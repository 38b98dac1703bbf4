//! Tools copy a Secret into its own annotations. No copy may show, of a present value or an earlier one.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use nodestamp_tests::{Output, fixtures, paths, scratch_file};
use serde_json::{Value, json};

use crate::stage::{Space, admin};

const SECRETS: usize = 40;
const KEYS: [&str; 8] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "banzaicloud.com/last-applied",
    "field.cattle.io/description",
    "cert-manager.io/previous",
    "meta.helm.sh/values",
    "note",
];

/// A value, and the run of characters in it that no output has for another reason.
fn value(random: &mut fastrand::Rng) -> (String, String) {
    let length = random.usize(4..20);
    let mut letter = || random.choice(['Q', 'X', 'Z', 'J']).unwrap();
    let core: String = (0..length).map(|_| letter()).collect();
    let value = match random.u8(0..5) {
        0 => core.clone(),
        1 => format!("a\"{core}"),
        2 => format!("{core}\\é<&>\t"),
        3 => format!("-----BEGIN PRIVATE KEY-----\n{core}\n-----END PRIVATE KEY-----\n"),
        _ => json!({"auths": {"r": {"password": core}}}).to_string(),
    };
    (value, core)
}

/// A copy as some tool writes it, through up to three layers of encoding.
fn copy(value: &str, random: &mut fastrand::Rng) -> String {
    let mut text = value.to_owned();
    for _ in 0..random.usize(0..=3) {
        let hex = |prefix: &str| {
            text.bytes()
                .map(|byte| format!("{prefix}{byte:02x}"))
                .collect()
        };
        text = match random.u8(0..8) {
            0 => json!({"kind": "Secret", "stringData": {"a": text}}).to_string(),
            1 => {
                json!({"kind": "Secret", "data": {"a": BASE64_STANDARD.encode(&text)}}).to_string()
            }
            2 => serde_saphyr::to_string(&json!({"stringData": {"a": text}})).unwrap(),
            3 => BASE64_STANDARD.encode(&text),
            4 => BASE64_URL_SAFE_NO_PAD.encode(format!("\x1f\u{8b}{text}")),
            5 => hex(""),
            6 => hex("%"),
            _ => format!("rotated from {text:?}"),
        };
    }
    text
}

/// The longest run of letters, digits and `%` in a copy that is not a word of a manifest. No format
/// escapes those, so it shows wherever the copy does.
fn trace(copy: &str) -> &str {
    let runs = copy.split(|c: char| !c.is_ascii_alphanumeric() && c != '%');
    let runs = runs.filter(|run| run.contains(|c: char| c.is_ascii_digit() || "QXZJ".contains(c)));
    runs.max_by_key(|run| run.len()).unwrap_or(copy)
}

#[test]
fn no_command_or_format_shows_a_copy_of_a_present_or_an_earlier_value() {
    let space = Space::new();
    let mut random = fastrand::Rng::with_seed(1);
    let (mut traces, mut secrets) = (Vec::new(), Vec::new());
    for number in 0..SECRETS {
        let values = [value(&mut random), value(&mut random)];
        let mut secret = fixtures::secret(&format!("s{number}"), &[("a", &values[0].0)]);
        secret["immutable"] = true.into();
        secret["metadata"]["namespace"] = space.0.as_str().into();
        for key in KEYS {
            let copy = copy(&values[random.usize(0..2)].0, &mut random);
            traces.push(trace(&copy).to_owned());
            secret["metadata"]["annotations"][key] = copy.into();
        }
        traces.extend(values.map(|(_, core)| core));
        space.create_secret(&secret);
        secrets.push(secret);
    }
    let shown =
        |printed: &str| Vec::from_iter(traces.iter().filter(|trace| printed.contains(*trace)));
    let stored = Value::from(admin().list(&paths::secrets(&space.0))).to_string();
    assert!(
        shown(&stored).len() >= SECRETS * KEYS.len(),
        "the search finds the copies where they are"
    );

    let policy = json!({"version": 1, "secrets": [{
        "name": "all", "match": {"namespaces": [space.0]},
        "labels": {"present": {"checked": "yes"}}, "annotations": {"absent": ["note"]}, "redactLastApplied": true,
    }]});
    let policy = scratch_file("policy.json", policy.to_string());
    let saved = scratch_file(
        "saved.json",
        json!({"apiVersion": "v1", "kind": "List", "items": secrets}).to_string(),
    );
    let one = scratch_file("one.json", secrets[0].to_string());
    let patch = |flags: &str, patch: Value| {
        let file = scratch_file("patch.json", patch.to_string());
        format!("patch secret {flags} --dry-run --patch-file {file}")
    };
    let annotations = &secrets[1]["metadata"]["annotations"];
    let every_format = [
        "secret list".to_owned(),
        "label secret --all --list".to_owned(),
        "label secret --all a=b --dry-run".to_owned(),
        "secret apply s0 --annotation note- --dry-run".to_owned(),
        "secret apply s1 --from-literal a=new --force --dry-run".to_owned(),
        "secret delete s2 --dry-run".to_owned(),
        patch(
            "--all",
            json!([{"op": "remove", "path": "/metadata/annotations"}]),
        ),
        patch(
            "s0 --type merge",
            json!({"metadata": {"annotations": annotations}}),
        ),
        format!("policy sync -f {policy} --dry-run"),
        format!("policy simulate -f {policy} --object {one}"),
    ];
    let documents = [
        format!("policy plan -f {policy} --full"),
        format!("policy plan -f {policy} --full --objects {saved}"),
    ];
    let assert_clean = |line: &str, output: Output| {
        let leaks = shown(&format!("{}{}", output.stdout, output.stderr));
        assert!(leaks.is_empty(), "`{line}` shows {leaks:?}");
    };
    let formats = ["text", "json", "yaml", "name", "patch"];
    for (lines, formats) in [
        (&every_format[..], &formats[..]),
        (&documents, &formats[..3]),
    ] {
        for line in lines {
            for format in formats {
                let line = format!("{line} -o {format}");
                assert_clean(&line, space.run(&line).succeeds());
            }
        }
    }

    // Nor when the server repeats one.
    space.judge_secrets(
        "Deny",
        "'refused: ' + object.metadata.?annotations.note.orValue('').replace('\\n', ' ')",
    );
    for number in 0..8 {
        let line = format!("secret apply s{number} --from-literal bad=new --force");
        assert_clean(&line, space.run(&line).exits(1).stderr_has("refused: "));
    }
}
