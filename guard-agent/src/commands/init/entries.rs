//! Finds the servers in a parsed configuration, in each client's form.

use std::path::Path;

use serde_json::Value;

use super::config::Reach;

/// Where the clients have their servers, by name or in a list. `projects.*.mcpServers` is another
/// place.
const TABLES: [&[&str]; 11] = [
    &["mcpServers"],
    &["mcp_servers"],
    &["servers"],
    &["mcp", "servers"],
    &["mcp.servers"],
    &["settings", "mcp", "servers"],
    &["settings", "mcp.servers"],
    &["customizations", "vscode", "mcp", "servers"],
    &["managedMcpServers"],
    // Zed, and Continue's older file.
    &["context_servers"],
    &["experimental", "modelContextProtocolServers"],
];
/// Where opencode and Goose have theirs. Other clients have settings under the same keys.
const SHARED_TABLES: [&str; 2] = ["mcp", "extensions"];
const COMMAND_KEYS: [&str; 2] = ["command", "cmd"];
const URL_KEYS: [&str; 4] = ["url", "httpUrl", "serverUrl", "uri"];
/// How deep servers in an unknown place are looked for.
const MAX_DEPTH: usize = 6;

/// One server, or why it cannot be read.
pub struct ServerEntry<'a> {
    /// The way to it, or to the list that it is in.
    pub keys: Vec<&'a str>,
    pub name: String,
    pub reach: Result<Option<Reach>, &'static str>,
}

/// `None` if nothing in the file is understood. One that `is_for_servers` may have them at its top.
pub fn of(root: &Value, is_for_servers: bool) -> Option<Vec<ServerEntry<'_>>> {
    let projects =
        members(root.get("projects")).map(|(folder, _)| vec!["projects", folder, "mcpServers"]);
    let (mut entries, mut has_table) = (Vec::new(), false);
    for keys in TABLES.map(Vec::from).into_iter().chain(projects) {
        let table = keys.iter().try_fold(root, |value, key| value.get(key));
        has_table |= table.is_some();
        match table {
            None | Some(Value::Null) => {}
            Some(file) if included_file(file).is_some() => {}
            Some(Value::Object(_)) => {
                entries.extend(members(table).map(|named| entry(&keys, named)))
            }
            Some(Value::Array(list))
                if list
                    .iter()
                    .all(|one| one.is_object() || included_file(one).is_some()) =>
            {
                entries.extend(
                    list.iter()
                        .filter(|one| one.is_object())
                        .map(|one| listed(&keys, one)),
                );
            }
            Some(_) => entries.push(left_out(keys, "expected servers by name")),
        }
    }
    for key in SHARED_TABLES {
        has_table |= root.get(key).is_some();
        let servers =
            members(root.get(key)).filter(|(name, value)| *name != "servers" && is_server(value));
        entries.extend(servers.map(|named| entry(&[key], named)));
    }
    if is_for_servers
        && entries.is_empty()
        && members(Some(root)).any(|(_, value)| is_server(value))
    {
        let objects = members(Some(root)).filter(|(_, value)| value.is_object());
        entries.extend(objects.map(|named| entry(&[], named)));
    }
    if entries.is_empty() {
        let place = stray_server(root, Vec::new(), is_for_servers);
        entries
            .extend(place.map(|keys| left_out(keys, "it is in a place that no known client uses")));
    }
    let is_blank = members(Some(root)).all(|(key, _)| ["$schema", "inputs"].contains(&key));
    (has_table || is_blank || !entries.is_empty()).then_some(entries)
}

/// The way to something like a server, under a key that mentions MCP unless it `is_expected`.
fn stray_server<'a>(
    value: &'a Value,
    keys: Vec<&'a str>,
    is_expected: bool,
) -> Option<Vec<&'a str>> {
    if is_expected && !keys.is_empty() && one_or_more(value).iter().any(is_server) {
        return Some(keys);
    }
    members(Some(value).filter(|_| keys.len() < MAX_DEPTH)).find_map(|(key, inner)| {
        // Projects are listed under their folders, which may have any name.
        let mentions_mcp = !key.starts_with('/') && key.to_lowercase().contains("mcp");
        stray_server(
            inner,
            [&keys[..], &[key]].concat(),
            is_expected || mentions_mcp,
        )
    })
}

fn entry<'a>(table: &[&'a str], (name, value): (&'a str, &Value)) -> ServerEntry<'a> {
    ServerEntry {
        keys: [table, &[name]].concat(),
        name: name.into(),
        reach: reach(value),
    }
}

fn listed<'a>(table: &[&'a str], value: &Value) -> ServerEntry<'a> {
    let name = value.get("name").and_then(Value::as_str);
    ServerEntry {
        keys: table.into(),
        name: name.unwrap_or("server").into(),
        reach: reach(value),
    }
}

fn left_out<'a>(keys: Vec<&'a str>, cause: &'static str) -> ServerEntry<'a> {
    ServerEntry {
        name: keys.last().copied().unwrap_or_default().into(),
        keys,
        reach: Err(cause),
    }
}

fn members(object: Option<&Value>) -> impl Iterator<Item = (&str, &Value)> {
    let members = object.and_then(Value::as_object).into_iter().flatten();
    members.map(|(key, value)| (key.as_str(), value))
}

pub fn one_or_more(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A plugin's manifest may name a file in place of its servers.
pub fn included_file(value: &Value) -> Option<&str> {
    value.as_str().filter(|file| file.ends_with(".json"))
}

fn is_server(value: &Value) -> bool {
    (COMMAND_KEYS.iter().chain(&URL_KEYS)).any(|key| given(value, key).is_some())
}

fn given<'a>(entry: &'a Value, key: &str) -> Option<&'a Value> {
    entry
        .get(key)
        .filter(|value| !value.is_null() && *value != "")
}

/// `None` for an entry that only switches another file's server on or off.
pub fn reach(entry: &Value) -> Result<Option<Reach>, &'static str> {
    // Continue's older file, and some of Cline's, have the server one level down.
    let entry = entry
        .get("transport")
        .filter(|inner| is_server(inner))
        .unwrap_or(entry);
    if let Some(command) = COMMAND_KEYS.into_iter().find_map(|key| given(entry, key)) {
        // Zed used to have `path` and `args` inside it, and opencode has one list.
        let (program, holder) =
            given(command, "path").map_or((command, entry), |path| (path, command));
        let mut words = match program.as_str() {
            Some(line) => split(line),
            None => words_of(program).ok_or("`command` must be a text or a list of texts")?,
        };
        if let Some(arguments) = given(holder, "args") {
            words.extend(words_of(arguments).ok_or("`args` must be a list of texts")?);
        }
        return Ok(Some(Reach::Command(words)));
    }
    let is_switch = given(entry, "enabled").is_some()
        || given(entry, "disabled").is_some_and(|flag| flag == true);
    match URL_KEYS.into_iter().find_map(|key| given(entry, key)) {
        Some(url) => Ok(Some(Reach::Url(
            url.as_str().ok_or("its URL must be a text")?.into(),
        ))),
        None if entry.get("settings").or(entry.get("uses")).is_some() => {
            Err("its command comes from an extension or a hub")
        }
        None if is_switch => Ok(None),
        None => Err("it has neither `command` nor `url`"),
    }
}

fn words_of(list: &Value) -> Option<Vec<String>> {
    let word = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    list.as_array()?.iter().map(word).collect()
}

/// Some clients take a whole command line. A path may have spaces too.
fn split(command: &str) -> Vec<String> {
    let command = command.trim();
    let first = command.split(' ').next().unwrap_or_default();
    let is_line = !first.contains('/') || !Path::new(command).is_file();
    let words = shlex::split(command).filter(|_| is_line && first != command);
    words.unwrap_or_else(|| vec![command.into()])
}
