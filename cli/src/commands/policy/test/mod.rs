//! `nodestamp policy test`.

mod junit;
mod run;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use nodestamp_shared::policy::suite::Mismatch;
use serde::Serialize;

use self::run::Verdict;
use crate::console::exit::Exit;
use crate::console::input;
use crate::console::terminal::{self, BOLD, GREEN, PLAIN, RED};
use crate::flags::Format;
use crate::report::{print_json, print_yaml};
use crate::source::MAX_FILE_BYTES;

/// Test that a policy does what you expect of it; needs no cluster
///
/// A test writes a node or a Secret through admission and the reconciler's plan, or plans the policy for
/// saved objects. A failed test exits 1. A file that cannot be run, or a test that expects nothing, exits 2.
#[derive(Args)]
#[command(after_help = "Examples:
  nodestamp policy test policy-test.yaml
  nodestamp policy test policy-test.yaml -o junit > report.xml")]
pub struct TestArgs {
    /// The test files; `policy schema --tests` prints their schema
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TestFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum TestFormat {
    Text,
    Json,
    Yaml,
    Junit,
}

impl TestArgs {
    /// In which format to report that the tests could not be run.
    pub fn failure_format(&self) -> Format {
        match self.output {
            TestFormat::Json => Format::Json,
            TestFormat::Yaml => Format::Yaml,
            TestFormat::Text | TestFormat::Junit => Format::Text,
        }
    }
}

#[derive(Serialize)]
struct Document {
    passed: usize,
    failed: usize,
    tests: Vec<Verdict>,
}

pub async fn run(args: &TestArgs) -> Result<Exit> {
    let mut tests = Vec::new();
    for path in &args.files {
        let text = input::text(path, MAX_FILE_BYTES)?;
        let verdicts = run::file(path, &text).await;
        tests.extend(verdicts.with_context(|| input::name(path))?);
    }
    let passed = tests.iter().filter(|test| test.passed).count();
    let failed = tests.len() - passed;
    let document = Document {
        passed,
        failed,
        tests,
    };
    match args.output {
        TestFormat::Text => print(&document),
        TestFormat::Json => print_json(&document),
        TestFormat::Yaml => print_yaml(&document),
        TestFormat::Junit => terminal::raw(junit::report(&document.tests).as_bytes()),
    }
    Ok(if failed == 0 {
        Exit::Done
    } else {
        Exit::Failed
    })
}

fn print(document: &Document) {
    for same in document.tests.chunk_by(|a, b| a.file == b.file) {
        terminal::line(BOLD, &same[0].file);
        for Verdict {
            name,
            line,
            passed,
            mismatches,
            ..
        } in same
        {
            match passed {
                true => terminal::line(GREEN, format_args!("  ok      {name}")),
                false => terminal::line(RED, format_args!("  FAILED  {name} (line {line})")),
            }
            for Mismatch { expected, got, .. } in mismatches {
                terminal::line(PLAIN, format_args!("    expected  {expected}"));
                terminal::line(PLAIN, format_args!("    got       {got}"));
            }
        }
    }
    let Document { passed, failed, .. } = document;
    terminal::line(PLAIN, format_args!("{passed} passed, {failed} failed"));
}
