//! Test results as JUnit XML, which CI systems show.

use nodestamp_shared::input::printable::printable;

use super::run::Verdict;

pub(super) fn report(tests: &[Verdict]) -> String {
    let counts = |tests: &[Verdict]| {
        let failures = tests.iter().filter(|test| !test.passed).count();
        format!(r#"tests="{}" failures="{failures}""#, tests.len())
    };
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!(r#"<testsuites name="nodestamp" {}>"#, counts(tests)),
    ];
    for same in tests.chunk_by(|a, b| a.file == b.file) {
        let file = escape(&same[0].file);
        lines.push(format!(r#"  <testsuite name="{file}" {}>"#, counts(same)));
        for test in same {
            let (name, line) = (escape(&test.name), test.line);
            let case = format!(
                r#"    <testcase name="{name}" classname="{file}" file="{file}" line="{line}""#
            );
            let mismatches = test.mismatches.iter();
            let mismatches =
                mismatches.map(|it| escape(&format!("expected {}, got {}", it.expected, it.got)));
            match &Vec::from_iter(mismatches)[..] {
                [] => lines.push(case + "/>"),
                all @ [first, ..] => lines.extend([
                    case + ">",
                    format!(
                        r#"      <failure message="{first}">{}</failure>"#,
                        all.join("\n")
                    ),
                    "    </testcase>".into(),
                ]),
            }
        }
        lines.push("  </testsuite>".into());
    }
    lines.push("</testsuites>\n".into());
    lines.join("\n")
}

/// For text or an attribute. XML has no way at all to write most control characters.
fn escape(text: &str) -> String {
    (printable(text).replace('&', "&amp;").replace('<', "&lt;"))
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
