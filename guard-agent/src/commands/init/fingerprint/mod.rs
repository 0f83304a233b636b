//! What a configured command will look like to the agent once it runs.
//!
//! Any argument may be a secret. So of the arguments only absolute paths and the hosts of URLs
//! are ever used, and only where they tell two servers apart.

mod disk;

pub use disk::Disk;
use guard_engine::sanitised;
use guard_host::{
    identity::mask::mask,
    program::{
        bridge,
        invocation::{Code, Invocation, file_name, has, is_shell},
    },
};
use serde::{Deserialize, Serialize};

use super::{glob, glob::UNKNOWN, wrappers};

/// They run a file that they are given.
const INTERPRETERS: &str = "java dotnet ruby php perl tsx ts-node vite-node fastmcp mcp Rscript";
const SCRIPT_ENDINGS: &str = "jar dll rb php pl ts mts js mjs cjs py R";
/// They serve whatever their first operands say, with how many of those there are.
const TOOLS: [(&str, usize); 11] = [
    ("docker", 3),
    ("podman", 3),
    ("nerdctl", 3),
    ("kubectl", 2),
    ("ssh", 1),
    ("go", 2),
    ("npm", 2),
    ("pnpm", 2),
    ("yarn", 2),
    ("claude", 2),
    ("codex", 1),
];
const TOOL_OPTIONS: &str = "-e --env -p -i -o -l -u --user -w -f -n -C --prefix --dir --cwd";
const MAX_GLOB_BYTES: usize = 1024;

/// What identifies a server's code: its package, or else its program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    Package(String),
    /// A glob for the command line up to the end of the program's name.
    Program(String),
}

/// The material for a `match` that fits one configured command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub subject: Subject,
    /// The glob for what follows the program.
    pub tail: String,
    /// A glob for the whole command line with its folders and hosts, if it has any.
    pub narrow: Option<String>,
}

impl Fingerprint {
    /// `known` gives the values of the client's variables. With no `disk`, no file is looked at.
    pub fn of(
        words: Vec<String>,
        known: impl Fn(&str) -> Option<String>,
        disk: Option<&Disk>,
    ) -> Option<Self> {
        let expand = |word: &str| glob::expand(word, &known);
        let words = wrappers::without_shells(words, |it| disk?.shell_script(&expand(it)));
        let words: Vec<_> = words.iter().map(|it| expand(it)).collect();
        let start = wrappers::start(&words);
        let (subject, end) = subject(words.get(start..)?, disk)?;
        let end = start + end;
        let mut found = Self {
            tail: tail(&words, end).into(),
            narrow: None,
            subject,
        };
        found.narrow = found.narrowed(&words, start..=end);
        found.narrow.take_if(|it| it.len() > MAX_GLOB_BYTES);
        let (Subject::Package(text) | Subject::Program(text)) = &found.subject;
        (text.len() <= MAX_GLOB_BYTES).then_some(found)
    }

    pub fn is_bridge(&self) -> bool {
        let (Subject::Package(text) | Subject::Program(text)) = &self.subject;
        bridge::NAMES.contains(&file_name(text))
    }

    /// `own` are the words from the server's program to the last that says what it runs.
    fn narrowed(&self, words: &[String], own: std::ops::RangeInclusive<usize>) -> Option<String> {
        let (mut glob, mut last, mut is_narrower) = (String::new(), 0, false);
        let is_container = Invocation::parse(words.get(*own.start()..)?).runs_container;
        for (at, word) in words.iter().enumerate().skip(1) {
            let previous = words.get(at - 1)?;
            let is_folder = has("--directory --project -C", previous);
            let piece = match &self.subject {
                Subject::Program(program) if at == *own.end() => Some(program.clone()),
                // As in `uvx --from package command`.
                Subject::Package(name)
                    if at == *own.end() && !is_container && at > *own.start() =>
                {
                    let is_other = !word.contains(name.as_str()) && !word.contains(['/', '@']);
                    let piece = glob::path(word).filter(|_| is_other);
                    is_narrower |= piece.is_some();
                    piece.map(|it| format!("*{it}"))
                }
                _ if at > *own.end() || is_folder || (is_container && at > *own.start()) => {
                    let piece = landmark(previous, word);
                    is_narrower |= piece.is_some();
                    // The server's interpreter is inside the folder that its runner was given.
                    piece.map(|it| {
                        if at < *own.end() && !is_container {
                            it + "[/ ]"
                        } else {
                            it
                        }
                    })
                }
                _ => None,
            };
            if let Some(piece) = piece {
                // The piece before has taken the separator with which this one starts.
                let piece = match glob.ends_with("[/ ]") {
                    true => format!("*{}", piece.trim_start_matches(['*', ' ', '/'])),
                    false => piece,
                };
                (glob, last) = (glob + &piece, at);
            }
        }
        if let (Subject::Program(program), 0) = (&self.subject, *own.end()) {
            glob.insert_str(0, program);
        }
        if !glob.ends_with('*') {
            glob.push_str(tail(words, last));
        }
        is_narrower.then_some(glob)
    }
}

/// Whether the command line ends with word `at`, goes on, or may do either.
fn tail(words: &[String], at: usize) -> &'static str {
    match words.get(at + 1..).unwrap_or_default() {
        [] => "",
        rest if rest.iter().all(|it| it.chars().all(|c| c == UNKNOWN)) => "*",
        _ => " *",
    }
}

/// Whether the word after this one would be masked, whatever it is.
fn announces_secret(word: &str) -> bool {
    mask(&[word.into(), "x".into()]).ends_with('*')
}

/// An absolute path, or the host of a URL.
fn landmark(previous: &str, word: &str) -> Option<String> {
    if announces_secret(previous) {
        return None;
    }
    let value = match word.split_once('=').filter(|_| word.starts_with('-')) {
        Some((option, value)) => glob::is_harmless(&format!("{option}=x")).then_some(value)?,
        None => word,
    };
    if let Some((_, host, goes_on)) = glob::origin(value) {
        let rest = if goes_on { "[/?#]*" } else { "" };
        return Some(format!("*[/@]{}{rest}", glob::escape(host)));
    }
    let value = value.trim_start_matches(UNKNOWN);
    let is_path = value.starts_with('/') && glob::is_harmless(file_name(value));
    Some(format!("*{}", glob::path(value).filter(|_| is_path)?))
}

/// What runs, and the last word that says so.
fn subject(words: &[String], disk: Option<&Disk>) -> Option<(Subject, usize)> {
    let (first, invocation) = (words.first()?, Invocation::parse(words));
    if invocation.is_unknown {
        return None;
    }
    if let Some(task) = &invocation.task {
        // Every project has a `start`, so only its folder tells whose it is.
        let folder = glob::path(task.folder.as_ref()?.trim_end_matches(['/', UNKNOWN]))?;
        let name = glob::path(words.get(task.word)?)?;
        let (runner, folder) = (
            glob::escape(file_name(first)),
            folder.trim_start_matches('*'),
        );
        return Some((
            Subject::Program(format!("**/{runner} *{folder}{{ ,/* , * }}{name}")),
            task.word,
        ));
    }
    let at = invocation.program_words.iter().copied().max()?;
    let asked = invocation.package.as_ref().map(|it| it.name.as_str());
    let name = asked.unwrap_or(file_name(first));
    let script = words.iter().enumerate().skip(at + 1).find(|(_, word)| {
        let ending = word.rsplit_once('.').map_or("", |(_, ending)| ending);
        has(SCRIPT_ENDINGS, ending) && !word.starts_with('-')
    });
    if let Some((at, script)) = script.filter(|_| has(INTERPRETERS, name)) {
        return Some((program(script, false)?, at));
    }
    let installed = || disk?.package(first, invocation.code.as_ref());
    // To npx, `owner/name` is a repository, whose package may have any name.
    let is_package =
        |it: &&str| invocation.runs_container || it.starts_with('@') || !it.contains('/');
    if let Some(name) = asked
        .filter(is_package)
        .map(String::from)
        .or_else(installed)
    {
        return (sanitised(&name) == name).then_some((Subject::Package(name), at));
    }
    let word = words.get(at)?;
    match &invocation.code {
        Some(Code::PythonModule { module, .. }) => Some((module_of(module)?, at)),
        Some(_) => Some((program(word, at == 0)?, at)),
        None if at > 0 && is_shell(first) => Some((program(word, false)?, at)),
        // A launcher with a folder or a URL for its package.
        None if at > 0 => {
            let name = file_name(word.split(['?', '#']).next()?.trim_end_matches('/'));
            let name = glob::path(name).filter(|_| glob::is_harmless(name) && !name.contains('@'));
            Some((Subject::Program(format!("*[/ :]{}", name?)), at))
        }
        // `uv run -m module` and `uv run script.py`.
        None if first == "-m" => Some((module_of(words.get(1)?)?, 1)),
        None if first.ends_with(".py") && !first.contains('/') => Some((program(first, false)?, 0)),
        None => match TOOLS.iter().find(|(tool, _)| *tool == name) {
            Some((_, count)) => operands(words, *count),
            None => {
                let base = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
                let is_general = has(
                    "node nodejs bun deno python pypy cargo wsl timeout env",
                    base,
                ) || has(INTERPRETERS, base)
                    || invocation.is_launcher;
                Some((program(first, true).filter(|_| !is_general)?, 0))
            }
        },
    }
}

/// A bare command is run under its own name, or under its whole path if it is a script.
fn program(path: &str, is_command: bool) -> Option<Subject> {
    let glob = glob::path(path)?;
    Some(Subject::Program(match glob.chars().next()? {
        '*' => glob,
        '/' => format!("*{glob}"),
        _ if is_command && !glob.contains('/') => format!("**/{glob}"),
        _ if is_command => format!("*{glob}"),
        _ => format!("*[/ ]{}", glob.strip_prefix("./").unwrap_or(&glob)),
    }))
}

fn module_of(module: &str) -> Option<Subject> {
    Some(Subject::Program(format!("*-m*{}", glob::path(module)?)))
}

/// A general tool, with the operands that name its server.
fn operands(words: &[String], most: usize) -> Option<(Subject, usize)> {
    let name = file_name(words.first()?);
    let (mut glob, mut taken) = (format!("**/{name}"), Vec::new());
    let mut rest = words
        .iter()
        .enumerate()
        .skip(1)
        .take_while(|(_, it)| *it != "--");
    while let Some((at, word)) = rest.next().filter(|_| taken.len() < most) {
        // To ssh it is a key file, and to the others a switch.
        if has(TOOL_OPTIONS, word) && (word != "-i" || name == "ssh") {
            rest.next();
        } else if !word.starts_with('-') {
            let is_name = glob::is_harmless(word) && !word.contains(['=', ' ', UNKNOWN]);
            if !is_name || announces_secret(words.get(at - 1)?) {
                break;
            }
            glob += &format!("* {}", glob::escape(word));
            taken.push(at);
            if taken.len() == 1 && !has("run exec mcp compose tool", word) {
                break;
            }
        }
    }
    Some((Subject::Program(glob), *taken.last()?))
}

#[cfg(test)]
mod tests;
