//! Each crate's root draws its layers, and no import may run against the drawing.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use nodestamp_tests::programs;

/// The row of each folder or file, counted from the top.
fn rows(root: &str) -> BTreeMap<&str, usize> {
    let drawing = root.split("```").nth(1).unwrap();
    let lines = drawing.lines().filter_map(|line| line.strip_prefix("//! "));
    let names = lines.map(|line| line.split("  ").next().unwrap());
    names
        .enumerate()
        .flat_map(|(row, names)| names.split_whitespace().map(move |name| (name, row)))
        .collect()
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The modules that follow `crate::`, alone or in braces.
fn imports(source: &str) -> Vec<String> {
    let first_word = |text: &str| {
        let chars = text.trim_start().chars();
        chars
            .take_while(|c| c.is_ascii_lowercase() || *c == '_')
            .collect::<String>()
    };
    let mut found = Vec::new();
    for path in source.split("crate::").skip(1) {
        found.push(first_word(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => found.push(first_word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn a_folder_imports_only_from_the_rows_below_its_own() {
    let (mut checked, mut wrong) = (0, Vec::new());
    for root in ["shared/src/lib.rs", "cli/src/lib.rs", "webhook/src/main.rs"] {
        let root = programs::repository().join(root);
        let text = fs::read_to_string(&root).unwrap();
        let rows = rows(&text);
        for (folder, row) in &rows {
            for file in files(&root.with_file_name(folder)) {
                let source = fs::read_to_string(&file).unwrap();
                let product = source.split("#[cfg(test)]").next().unwrap();
                for import in imports(product).iter().filter(|import| import != folder) {
                    checked += 1;
                    if rows.get(import.as_str()).is_none_or(|below| below <= row) {
                        wrong.push(format!("{} imports {import}", file.display()));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(checked > 300, "{checked}");
}
