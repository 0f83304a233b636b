//! Reads a command line as the interpreters and launchers of MCP servers do.

mod containers;
mod interpreters;
mod launchers;
mod options;
mod tables;

use serde::{Deserialize, Serialize};

use super::Package;

/// Where the code that a process runs can be found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    NodeScript(String),
    PythonScript(String),
    PythonModule { interpreter: String, module: String },
}

/// What a command line runs, as opposed to the arguments that it passes.
#[derive(Debug, Default)]
pub struct Invocation {
    pub program: String,
    pub program_words: Vec<usize>,
    pub code: Option<Code>,
    /// The package or image that a launcher has been asked for.
    pub package: Option<Package>,
    pub is_launcher: bool,
    pub runs_container: bool,
    /// An option that is not known here, or several packages, leave open what it runs.
    pub is_unknown: bool,
    pub task: Option<Task>,
}

/// A command that a project's manifest defines, as in `bun run start`.
#[derive(Debug, PartialEq, Eq)]
pub struct Task {
    /// The position of its name.
    pub word: usize,
    /// The project, if the command line gives it.
    pub folder: Option<String>,
}

/// The options of `uv run` that take the next word.
pub const UV_OPTIONS: &str = tables::UV.with_value;

/// The words of a command line, with their positions.
type Words<'a> = std::iter::Enumerate<std::slice::Iter<'a, String>>;

impl Invocation {
    pub fn parse(words: &[String]) -> Self {
        let mut rest = words.iter().enumerate();
        let Some((_, first)) = rest.next() else {
            return Self::default();
        };
        let mut found = Self {
            program: program_of(first),
            program_words: vec![0],
            ..Self::default()
        };
        if found.parse_launcher(rest.clone()) {
            return found;
        }
        match file_name(first).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "node" | "nodejs" => found.parse_node(&mut rest),
            "bun" => found.parse_bun(&mut rest),
            "deno" => found.parse_deno(&mut rest),
            "python" | "pypy" => found.parse_python(first, &mut rest),
            "docker" | "podman" | "nerdctl" => found.parse_container(&mut rest),
            _ if is_shell(first) => found.parse_shell(&mut rest),
            _ if first.contains("/node_modules/") => {
                found.code = Some(Code::NodeScript(first.clone()))
            }
            _ => {}
        }
        if found.code.is_some() {
            found.parse_launcher(rest);
        }
        found
    }
}

pub fn is_shell(program: &str) -> bool {
    has(
        "sh ash bash dash zsh ksh mksh csh tcsh fish busybox",
        file_name(program).trim_start_matches('-'),
    )
}

pub fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A script's name, or its folder's if the script has a name that every package uses.
fn program_of(path: &str) -> String {
    let names = path.rsplit('/').map(|name| match name.rsplit_once('.') {
        Some((stem, "js" | "mjs" | "cjs" | "ts" | "py" | "sh" | "exe")) => stem,
        _ => name,
    });
    let generic = "index cli main __main__ dist build bundle bin lib src out versions";
    // That includes `..`, and a binary that is called after its version.
    let is_numeric = |name: &str| name.chars().all(|c| c.is_ascii_digit() || c == '.');
    let name = names
        .clone()
        .find(|name| !is_numeric(name) && !has(generic, name));
    name.or(names.into_iter().next()).unwrap_or_default().into()
}

#[cfg(test)]
mod tests;
