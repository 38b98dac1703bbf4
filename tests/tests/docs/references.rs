//! What a page points at is there.

use std::fs;

use nodestamp_tests::{Run, programs};

use crate::page::{self, Page};

fn anchors(page: &Page) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    page.prose()
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let readme = Page::read("README.md").text;
    for page in page::all() {
        assert!(
            page.name == "README.md" || readme.contains(&format!("]({})", page.name)),
            "{}",
            page.name
        );
        for rest in page.prose().split("](").skip(1) {
            let link = rest.split_once(')').unwrap().0;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = programs::repository().join(&page.name);
            let path = if file.is_empty() {
                path
            } else {
                path.with_file_name(file)
            };
            let has_anchor =
                || anchors(&Page::read(path.to_str().unwrap())).contains(&anchor.to_owned());
            assert!(
                path.exists() && (anchor.is_empty() || has_anchor()),
                "{}: {link}",
                page.name
            );
        }
    }
}

#[test]
fn every_make_target_exists() {
    let makefile = Page::read("Makefile").text;
    for page in page::all() {
        let code = page
            .blocks()
            .map(|(_, text)| format!("\n{text}").replace("\nmake ", "`make "));
        let text = code.collect::<String>() + &page.prose();
        for rest in text.split("`make ").skip(1) {
            let target = rest
                .split(|c: char| !c.is_alphabetic() && c != '-')
                .next()
                .unwrap();
            assert!(
                makefile.contains(&format!("\n{target}:")),
                "{}: make {target}",
                page.name
            );
        }
    }
}

#[test]
fn every_test_that_backs_a_promise_exists() {
    let text = Page::read("docs/promises.md").prose();
    let names = text
        .split('`')
        .map(|code| code.split("::").collect::<Vec<_>>());
    let names: Vec<[&str; 3]> = names.filter_map(|parts| parts.try_into().ok()).collect();
    assert!(!names.is_empty());
    for [binary, module, test] in names {
        let files = ["tests", "shared"].map(|package| {
            programs::repository().join(format!("{package}/tests/{binary}/{module}.rs"))
        });
        let mut sources = files.iter().flat_map(fs::read_to_string);
        assert!(
            sources.any(|source| source.contains(&format!("fn {test}("))),
            "{binary}::{module}::{test}"
        );
    }
}

#[test]
fn every_flag_of_the_server_is_explained() {
    let help = Run::new(programs::built("nodestamp-webhook"))
        .args(["--help"])
        .output()
        .succeeds();
    let page = Page::read("docs/server.md").text;
    let flags = help
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let flags: Vec<_> = flags.collect();
    assert!(flags.contains(&"listen"));
    for flag in flags {
        assert!(page.contains(&format!("`--{flag}`")), "--{flag}");
    }
}
