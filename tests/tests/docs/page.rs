//! A Markdown page, and its fenced blocks.

use std::fs;

use nodestamp_tests::programs::repository;

pub struct Page {
    /// From the repository's root.
    pub name: String,
    pub text: String,
}

pub fn all() -> Vec<Page> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let mut names: Vec<_> = docs.filter(|name| name.ends_with(".md")).collect();
    names.extend(["README.md".into(), "CONTRIBUTING.md".into()]);
    names.sort();
    names.iter().map(|name| Page::read(name)).collect()
}

impl Page {
    pub fn read(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            text: fs::read_to_string(repository().join(name)).unwrap(),
        }
    }

    /// The language and the content of each.
    pub fn blocks(&self) -> impl Iterator<Item = (&str, &str)> {
        let fenced = self.text.split("\n```").skip(1).step_by(2);
        fenced.map(|block| block.split_once('\n').unwrap())
    }

    /// All that is outside the blocks.
    pub fn prose(&self) -> String {
        self.text.split("\n```").step_by(2).collect()
    }

    pub fn policies(&self) -> impl Iterator<Item = &str> {
        let yaml = self.blocks().filter(|(language, _)| *language == "yaml");
        yaml.map(|(_, text)| text)
            .filter(|text| text.starts_with("version:"))
    }
}
