//! Every `pub` type says what it is for. `missing_docs` would pass those of private modules.

#![expect(
    clippy::disallowed_methods,
    reason = "this test reads the engine's source"
)]

use std::fs;
use std::path::Path;

fn find_undocumented(path: &Path, found: &mut Vec<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            find_undocumented(&entry.unwrap().path(), found);
        }
        return;
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return;
    }
    let mut has_doc = false;
    for line in fs::read_to_string(path).unwrap().lines() {
        let is_type = ["pub struct ", "pub enum ", "pub trait ", "pub type "]
            .iter()
            .any(|start| line.starts_with(start));
        if is_type && !has_doc {
            found.push(format!("{}: {line}", path.display()));
        }
        has_doc = line.starts_with("///") || (has_doc && !is_type && !line.is_empty());
    }
}

#[test]
fn every_public_type_has_a_doc_comment() {
    let mut found = Vec::new();
    find_undocumented(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &mut found,
    );
    assert!(found.is_empty(), "{found:#?}");
}
