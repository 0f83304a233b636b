//! Reads the servers in one client configuration. No error quotes a value.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use guard_engine::{read_yaml, sanitised};
use jsonc_parser::{ParseOptions, common::Ranged};
use serde_json::Value;

use super::entries::{self, ServerEntry};

/// Claude Code keeps its history in the same file.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FAULTS: usize = 16;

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
    /// The folders of the plugins that it lists.
    pub plugins: Vec<PathBuf>,
    /// The files in which a plugin's manifest has its servers, from the plugin's folder.
    pub includes: Vec<PathBuf>,
    /// The entries that had to be left out.
    pub faults: Vec<Fault>,
}

fn fault(line: Option<usize>, cause: impl ToString) -> Fault {
    let cause = cause.to_string();
    Fault { line, cause }
}

/// `is_named` if the user has said that the file holds servers.
pub fn read(path: &Path, is_named: bool) -> Result<Config, Fault> {
    let text = text_of(path)?;
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let extension = name.rsplit('.').next().unwrap_or_default();
    let root = match extension {
        "toml" => toml(&text)?,
        "yaml" | "yml" => yaml(&text)?,
        _ => json(&text)?,
    };
    if !root.is_object() && !root.is_null() {
        return Err(fault(Some(1), "expected an object"));
    }
    let mut config = Config::default();
    let is_for_servers = is_named || name.contains("mcp");
    let entries = entries::of(&root, is_for_servers);
    if is_for_servers && entries.is_none() {
        config.faults.push(fault(
            None,
            "it has no list of servers in a form that is known",
        ));
    }
    for ServerEntry { keys, name, reach } in entries.unwrap_or_default() {
        match reach {
            Ok(reach) => config.servers.extend(reach.map(|reach| (name, reach))),
            Err(cause) if config.faults.len() < MAX_FAULTS => {
                let start = start_of(&text, extension == "toml", &keys);
                let line = start.map(|at| line_at(text.as_bytes(), at));
                let cause = format!("`{}` is left out: {cause}", sanitised(&name));
                config.faults.push(fault(line, cause));
            }
            Err(_) => {}
        }
    }
    let members = |key| {
        root.get(key)
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
    };
    let folders = members("projects").map(|(folder, _)| PathBuf::from(folder));
    config.projects = folders.filter(|folder| folder.is_absolute()).collect();
    let installed = members("plugins").flat_map(|(_, plugin)| entries::one_or_more(plugin));
    let folders = installed.filter_map(|plugin| plugin.get("installPath")?.as_str());
    config.plugins = folders
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .collect();
    let included = root
        .get("mcpServers")
        .into_iter()
        .flat_map(entries::one_or_more);
    config.includes = included
        .filter_map(entries::included_file)
        .map(PathBuf::from)
        .collect();
    Ok(config)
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

/// The parser's own words could quote a value.
fn yaml(text: &str) -> Result<Value, Fault> {
    read_yaml("", text.as_bytes()).map_err(|error| {
        let line = usize::try_from(error.line()).ok();
        fault(
            line,
            "this is not valid YAML, or the file is too large or too deeply nested",
        )
    })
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
