//! Keeps root's crates small, and every crate's modules in layers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::shell::{cargo, root};

/// Their `clippy.toml` bans the parts of the engine that parse a message or a policy.
const ROOT_CRATES: [&str; 2] = ["guard-host", "guard-supervisor"];
const NOT_FOR_ROOT: [&str; 4] = ["hyper", "jsonwebtoken", "reqwest", "tokio"];

/// For each top-level module, those that it uses.
type Imports = BTreeMap<String, BTreeSet<String>>;

pub fn check() -> Result<()> {
    for name in ROOT_CRATES {
        check_dependencies(name)?;
    }
    for folder in crate_folders()? {
        let source = root().join(&folder).join("src");
        if let Some(cycle) = find_cycle(&imports(&source)?) {
            bail!("modules of {folder} form a cycle: {}", cycle.join(" -> "));
        }
    }
    Ok(())
}

fn crate_folders() -> Result<Vec<String>> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(root())? {
        let entry = entry?;
        if entry.path().join("Cargo.toml").exists() && entry.path().join("src").exists() {
            folders.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    folders.sort();
    Ok(folders)
}

fn check_dependencies(name: &str) -> Result<()> {
    let tree = cargo()
        .args(["tree", "--locked", "--edges", "normal", "--prefix", "none"])
        .args(["--package", name])
        .output()?;
    let error = String::from_utf8_lossy(&tree.stderr);
    ensure!(tree.status.success(), "cargo tree failed: {error}");
    let tree = String::from_utf8(tree.stdout)?;
    let mut packages = tree.lines().filter_map(|line| line.split(' ').next());
    if let Some(banned) = packages.find(|package| NOT_FOR_ROOT.contains(package)) {
        bail!("{name} runs as root, and must not depend on {banned}");
    }
    Ok(())
}

fn imports(source: &Path) -> Result<Imports> {
    let (mut imports, mut reexports) = (Imports::new(), BTreeMap::new());
    for entry in fs::read_dir(source)? {
        let path = entry?.path();
        let module = path.file_stem().unwrap_or_default().to_string_lossy();
        if module == "lib" || module == "main" {
            reexports.extend(names_imported(tokens(&path)?));
        } else {
            collect(&path, 1, imports.entry(module.into()).or_default())?;
        }
    }
    let modules: BTreeSet<_> = imports.keys().cloned().collect();
    for (module, used) in &mut imports {
        let defining = |name| modules.get(name).or_else(|| reexports.get(name));
        let others = used.iter().filter_map(defining);
        *used = others.filter(|other| *other != module).cloned().collect();
    }
    Ok(imports)
}

/// Adds what the file or folder `path`, a module `depth` below the root, takes from the root.
fn collect(path: &Path, depth: usize, used: &mut BTreeSet<String>) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            let child = entry?.path();
            let below = usize::from(!child.ends_with("mod.rs"));
            collect(&child, depth + below, used)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        root_names(tokens(path)?, depth, used);
    }
    Ok(())
}

fn tokens(path: &Path) -> Result<TokenStream> {
    let text = fs::read_to_string(path).with_context(|| path.display().to_string())?;
    text.parse()
        .map_err(|error| anyhow!("{}: {error}", path.display()))
}

/// Finds the names after `crate::`, and after as many `super::` as lead to the root.
fn root_names(stream: TokenStream, depth: usize, used: &mut BTreeSet<String>) {
    let tokens: Vec<_> = stream.into_iter().collect();
    // How many levels the path that is being read has climbed.
    let mut climbed = 0;
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => continue,
            TokenTree::Ident(word) if word == "super" || word == "crate" => {
                climbed = if word == "crate" { depth } else { climbed + 1 };
                continue;
            }
            TokenTree::Ident(word) if climbed == depth => {
                used.insert(word.to_string());
            }
            TokenTree::Group(group) if climbed == depth => used.extend(first_words(group.stream())),
            TokenTree::Group(group) => {
                let keyword = index.checked_sub(2).and_then(|at| tokens.get(at));
                let is_module = group.delimiter() == Delimiter::Brace
                    && matches!(keyword, Some(TokenTree::Ident(word)) if word == "mod");
                root_names(group.stream(), depth + usize::from(is_module), used);
            }
            _ => {}
        }
        climbed = 0;
    }
}

/// The first word of each item of a list.
fn first_words(list: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = list.into_iter().collect();
    let items = tokens.split(|token| is_punct(token, ','));
    items
        .filter_map(<[_]>::first)
        .map(ToString::to_string)
        .collect()
}

/// Each name that the root's `use` items bring in, with the module that it comes from.
fn names_imported(root: TokenStream) -> Vec<(String, String)> {
    let tokens: Vec<_> = root.into_iter().collect();
    let mut names = Vec::new();
    for item in tokens.split(|token| is_punct(token, ';')) {
        let mut words = words(item.iter().cloned())
            .into_iter()
            .skip_while(|word| word != "use")
            .filter(|word| !["use", "crate", "self"].contains(&word.as_str()));
        if let Some(module) = words.next() {
            names.extend(words.map(|name| (name, module.clone())));
        }
    }
    names
}

fn words(tokens: impl IntoIterator<Item = TokenTree>) -> Vec<String> {
    let of_token = |token| match token {
        TokenTree::Ident(word) => vec![word.to_string()],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(of_token).collect()
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// One of the shortest cycles, from a module back to itself.
fn find_cycle(imports: &Imports) -> Option<Vec<&str>> {
    let mut paths: Vec<_> = imports.keys().map(|start| vec![start.as_str()]).collect();
    let mut reached = BTreeSet::new();
    while !paths.is_empty() {
        let mut longer = Vec::new();
        for path in paths {
            let (start, last) = (*path.first()?, *path.last()?);
            for next in imports.get(last).into_iter().flatten() {
                let path = [&path[..], &[next.as_str()]].concat();
                if next == start {
                    return Some(path);
                }
                if reached.insert((start, next)) {
                    longer.push(path);
                }
            }
        }
        paths = longer;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cycle in a crate where `low` has `text`, and `high` uses `low`.
    fn cycle_with(file: &str, text: &str) -> Option<String> {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("low")).unwrap();
        for (name, text) in [
            ("lib.rs", "mod high; mod low; pub use high::{Exported};"),
            ("high.rs", "use crate::low::Thing;"),
            (file, text),
        ] {
            fs::write(source.path().join(name), text).unwrap();
        }
        let imports = imports(source.path()).unwrap();
        find_cycle(&imports).map(|cycle| cycle.join(" "))
    }

    #[test]
    fn a_cycle_is_found_however_the_path_is_written() {
        for (file, text) in [
            ("low/mod.rs", "use crate::{low::a, high::{b, c}};"),
            ("low/mod.rs", "fn f() { println!(\"{}\", crate::high::X) }"),
            ("low/mod.rs", "use super::high;"),
            ("low/mod.rs", "use crate::Exported;"),
            ("low/inner.rs", "use super::super::high::X;"),
            ("low.rs", "mod tests { use super::super::high; }"),
        ] {
            let cycle = cycle_with(file, text);
            assert_eq!(cycle.as_deref(), Some("high low high"), "{text}");
        }
    }

    #[test]
    fn a_namesake_or_a_comment_makes_no_cycle() {
        for (file, text) in [
            ("low/inner.rs", "use super::high;"),
            ("low/mod.rs", "mod tests { use super::high; }"),
            (
                "low/mod.rs",
                "/// See crate::high.\npub(crate) fn high() {}",
            ),
        ] {
            assert_eq!(cycle_with(file, text), None, "{text}");
        }
    }

    #[test]
    fn a_crate_that_depends_on_tokio_is_not_fit_for_root() {
        let error = check_dependencies("guard-worker").unwrap_err();
        assert!(error.to_string().contains("must not depend on"), "{error}");
    }
}
