//! Reads the servers in one client configuration. No error quotes a value.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use guard_engine::sanitised;
use jsonc_parser::{ParseOptions, common::Ranged};
use serde_json::Value;

/// Claude Code keeps its history in the same file.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FAULTS: usize = 16;
/// Where the clients have their servers, by name. `projects.*.mcpServers` is another place.
const TABLES: [&[&str]; 8] = [
    &["mcpServers"],
    &["mcp_servers"],
    &["servers"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["settings", "mcp", "servers"],
    &["settings", "mcp.servers"],
    &["customizations", "vscode", "mcp", "servers"],
];

/// How a client reaches a server: it starts a command, or calls a URL.
pub enum Reach {
    Command(Vec<String>),
    Url(String),
}

/// Why a configuration, or one entry of it, could not be read.
pub struct Fault {
    pub line: Option<usize>,
    pub cause: String,
}

/// What one client's configuration file holds.
#[derive(Default)]
pub struct Config {
    pub servers: Vec<(String, Reach)>,
    /// The folders in which the client has been used.
    pub projects: Vec<PathBuf>,
    /// The entries that had to be left out.
    pub faults: Vec<Fault>,
}

fn fault(line: Option<usize>, cause: impl ToString) -> Fault {
    let cause = cause.to_string();
    Fault { line, cause }
}

pub fn read(path: &Path) -> Result<Config, Fault> {
    let text = text_of(path)?;
    let is_toml = path.extension().is_some_and(|it| it == "toml");
    let root = if is_toml { toml(&text)? } else { json(&text)? };
    if !root.is_object() && !root.is_null() {
        return Err(fault(Some(1), "expected an object"));
    }
    let projects = root.get("projects").and_then(Value::as_object);
    let projects = Vec::from_iter(projects.into_iter().flat_map(|it| it.keys()));
    let of_projects = projects.iter().map(|it| vec!["projects", it, "mcpServers"]);
    let mut config = Config::default();
    let mut note = |keys: &[&str], cause: &str| {
        if config.faults.len() < MAX_FAULTS {
            let name = sanitised(keys.last().unwrap_or(&""));
            let line = start_of(&text, is_toml, keys).map(|at| line_at(text.as_bytes(), at));
            config
                .faults
                .push(fault(line, format!("`{name}` is left out: {cause}")));
        }
    };
    for keys in TABLES.map(Vec::from).into_iter().chain(of_projects) {
        let table = match keys.iter().try_fold(&root, |value, key| value.get(key)) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(table)) => table,
            Some(_) => {
                note(&keys, "expected servers by name");
                continue;
            }
        };
        for (name, entry) in table {
            match reach(entry) {
                Ok(reach) => config.servers.extend(reach.map(|it| (name.clone(), it))),
                Err(cause) => note(&[&keys[..], &[name]].concat(), cause),
            }
        }
    }
    let folders = projects.into_iter().map(PathBuf::from);
    config.projects = folders.filter(|it| it.is_absolute()).collect();
    Ok(config)
}

/// `None` for an entry that only switches another file's server on or off.
pub fn reach(entry: &Value) -> Result<Option<Reach>, &'static str> {
    let given = |key: &str| entry.get(key).filter(|it| !it.is_null() && *it != "");
    let word = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    if let Some(command) = given("command") {
        let mut words = split(command.as_str().ok_or("`command` must be a text")?);
        if let Some(arguments) = given("args") {
            let arguments = arguments
                .as_array()
                .and_then(|it| it.iter().map(word).collect());
            words.extend::<Vec<_>>(arguments.ok_or("`args` must be a list of texts")?);
        }
        return Ok(Some(Reach::Command(words)));
    }
    let is_switch = given("enabled").is_some() || given("disabled").is_some_and(|it| it == true);
    match ["url", "httpUrl", "serverUrl"].into_iter().find_map(given) {
        Some(url) => Ok(Some(Reach::Url(
            url.as_str().ok_or("its URL must be a text")?.into(),
        ))),
        None if is_switch => Ok(None),
        None => Err("it has neither `command` nor `url`"),
    }
}

/// Some clients take a whole command line. A path may have spaces too.
fn split(command: &str) -> Vec<String> {
    let command = command.trim();
    let first = command.split(' ').next().unwrap_or_default();
    let is_line = !first.contains('/') || !Path::new(command).is_file();
    let words = shlex::split(command).filter(|_| is_line && first != command);
    words.unwrap_or_else(|| vec![command.into()])
}

fn text_of(path: &Path) -> Result<String, Fault> {
    let (flags, mut bytes) = (libc::O_NONBLOCK | libc::O_NOCTTY, Vec::new());
    let unreadable = |error| fault(None, format!("it cannot be read: {error}"));
    let file = File::options().read(true).custom_flags(flags).open(path);
    let file = file.map_err(unreadable)?;
    let status = file.metadata().map_err(unreadable)?;
    if !status.is_file() {
        return Err(fault(None, "it is not a regular file"));
    }
    if status.len() > MAX_BYTES {
        return Err(fault(None, "it is larger than 64 MiB"));
    }
    file.take(MAX_BYTES)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.iter().take(4).any(|byte| *byte == 0) {
        return Err(fault(Some(1), "the file is UTF-16: save it as UTF-8"));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) => {
            let line = line_at(&bytes, error.valid_up_to());
            Err(fault(Some(line), "invalid UTF-8: save the file as UTF-8"))
        }
    }
}

/// Comments and trailing commas, as the editors allow.
fn json_options() -> ParseOptions {
    ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    }
}

fn json(text: &str) -> Result<Value, Fault> {
    jsonc_parser::parse_to_serde_value(text, &json_options())
        .map_err(|error| syntax(text, error.range().start, &error.kind().to_string()))
}

fn toml(text: &str) -> Result<Value, Fault> {
    toml::from_str(text)
        .map_err(|error| syntax(text, error.span().map_or(0, |it| it.start), error.message()))
}

/// A parser cannot tell what a word processor or a chat has done to a file.
fn syntax(text: &str, at: usize, message: &str) -> Fault {
    let line = line_at(text.as_bytes(), at);
    let cause = match text.lines().nth(line - 1).unwrap_or_default() {
        it if it.starts_with("```") => "this is a Markdown fence: remove it",
        it if it.contains(['“', '”']) => "this line has curly quotes: use plain ones",
        it if it.contains(|c: char| c.is_whitespace() && !c.is_ascii()) => {
            "this line has a no-break or other special space: use plain ones"
        }
        _ => message,
    };
    fault(Some(line), sanitised(cause))
}

fn line_at(bytes: &[u8], at: usize) -> usize {
    bytes.iter().take(at).filter(|it| **it == b'\n').count() + 1
}

/// Where the value under these keys starts.
fn start_of(text: &str, is_toml: bool, keys: &[&str]) -> Option<usize> {
    if is_toml {
        let (root, (first, rest)) = (toml::de::DeTable::parse(text).ok()?, keys.split_first()?);
        let first = root.get_ref().get(*first)?;
        let value = rest
            .iter()
            .try_fold(first, |value, key| value.get_ref().get(*key));
        return Some(value?.span().start);
    }
    let root = jsonc_parser::parse_to_ast(text, &Default::default(), &json_options());
    let root = root.ok()?.value?;
    let value = keys.iter().try_fold(&root, |value, key| {
        Some(&value.as_object()?.get(key)?.value)
    });
    Some(value?.start())
}
