//! Converts another guard's file. A key is either taken out of it and converted, or reported.

mod conversion;
mod mcp_guard;
mod prefixed;
mod slim_guard;
mod source;

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use anyhow::{Context, bail};
use conversion::{Conversion, Effect};
use guard_engine::{MAX_POLICY_BYTES, read_yaml, sanitised};
use serde_json::{Map, Value, json};
use source::Section;

use super::{Draft, entries, search::Kind, servers, servers::Match, show};
use crate::yaml::Document;

/// One of the original's servers.
struct Server {
    /// As the original has it.
    name: String,
    key: String,
    kind: Kind,
    rules: Map<String, Value>,
}

pub fn draft(path: &Path) -> anyhow::Result<Draft> {
    let (shown, mut bytes) = (show(path), Vec::new());
    // One byte past the engine's own limit, which gives the error.
    (File::open(path).and_then(|it| it.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes)))
        .with_context(|| format!("cannot read {shown}"))?;
    let root = read_yaml(&shown, &bytes)?;
    let has = |keys: &[&str]| keys.iter().any(|it| root.get(it).is_some());
    let (format, convert): (_, fn(&mut Section, &mut Conversion) -> _) = if has(&[
        "tools",
        "ssrf",
        "rate_limit",
        "injection_detection",
        "compressor",
    ]) {
        ("mcp-slim-guard", slim_guard::convert)
    } else if has(&["servers"]) && !has(&["version", "defaults"]) {
        ("MCP-Guard", mcp_guard::convert)
    } else {
        bail!(
            "{shown} is neither an MCP-Guard file, which has `servers` and no `version`, nor an mcp-slim-guard file, which has `tools`"
        );
    };
    let mut conversion = Conversion::default();
    let mut root = Section::root(root);
    let servers = convert(&mut root, &mut conversion).with_context(|| shown.clone())?;
    conversion.rest(root);
    conversion.note(
        "servers",
        Effect::Looser,
        "a server that is not listed may run, under `defaults` alone. To refuse it, put `launch: deny` there and `launch: allow` under each server",
    );
    let servers = entries(servers, &mut conversion);
    Ok(finish(format, path, conversion, servers))
}

/// Takes the keys that say how a server is reached.
fn server(
    name: &str,
    section: &mut Section,
    conversion: &mut Conversion,
) -> anyhow::Result<Server> {
    let reach = ["command", "args", "url"].map(|key| (key.into(), section.take(key).into()));
    let reach = entries::reach(&Value::Object(reach.into_iter().collect()));
    let reach = reach.map_err(|cause| anyhow::anyhow!("`{}`: {cause}", section.path()))?;
    let kind = reach.map_or(Kind::Process(None), |it| Kind::of(it, |_| None, None));
    // The command or the URL says as much.
    drop((section.take("transport"), section.take("type")));
    for key in ["env", "headers", "cwd"] {
        let reason = "the client starts or calls the server itself: put this in its configuration";
        conversion.leave(section, key, Effect::Neutral, reason);
    }
    Ok(Server {
        name: name.into(),
        key: section.path().into(),
        rules: Map::new(),
        kind,
    })
}

/// Each server keeps its name and its rules, with a `match` if one can tell it from the others.
fn entries(servers: Vec<Server>, conversion: &mut Conversion) -> Map<String, Value> {
    let known = servers
        .iter()
        .enumerate()
        .filter_map(|(at, it)| match &it.kind {
            Kind::Process(Some(fingerprint)) => Some((at, (it.name.as_str(), fingerprint))),
            _ => None,
        });
    let (places, seen): (Vec<_>, Vec<_>) = known.unzip();
    let mut order: Vec<(usize, Option<Match>)> = (servers::merge(&seen).into_iter())
        .filter_map(|it| Some((*places.get(*it.members.first()?)?, Some(it.selector))))
        .collect();
    let matched = BTreeSet::from_iter(order.iter().map(|(at, _)| *at));
    order.extend(
        (0..servers.len())
            .filter(|at| !matched.contains(at))
            .map(|at| (at, None)),
    );
    let (mut entries, mut taken) = (Map::new(), BTreeSet::new());
    for (server, selector) in order
        .into_iter()
        .filter_map(|(at, it)| Some((servers.get(at)?, it)))
    {
        let name = servers::unique_name(&sanitised(&server.name), &mut taken);
        let mut entry = Map::from_iter(selector.map(|it| ("match".into(), json!(it))));
        if entry.is_empty() {
            let reason = match server.kind {
                Kind::Process(Some(_)) => {
                    "`run` cannot tell it from another server, whose rules it gets: start it with `guard-agent wrap --server NAME`"
                }
                Kind::Process(None) => {
                    "nothing in its command names it, so under `run` it gets the defaults: add a `match`, or start it with `guard-agent wrap --server NAME`"
                }
                _ => {
                    "its rules apply only once it is an upstream of `guard-agent gateway` under this name"
                }
            };
            conversion.note(&server.key, Effect::Looser, reason);
        }
        if name != server.name {
            conversion.note(
                &server.key,
                Effect::Neutral,
                &format!("it is now called {name}"),
            );
        }
        entry.extend(server.rules.clone());
        entries.insert(name, entry.into());
    }
    entries
}

fn finish(format: &str, path: &Path, conversion: Conversion, servers: Map<String, Value>) -> Draft {
    let Conversion {
        defaults,
        top,
        mut differences,
    } = conversion;
    differences.sort_by_key(|it| it.effect);
    let mut document = Document::default();
    document.comment(
        0,
        &format!("Converted from an {format} file by `guard-agent init --import`."),
    );
    document.comment(0, "What differs from the original is listed at the end.");
    document.line(0, "version: 1\nmode: enforce");
    let count = servers.len();
    let mut parts = Map::from_iter([
        ("defaults".into(), defaults.into()),
        ("servers".into(), servers.into()),
    ]);
    parts.extend(top);
    document.members(0, &parts);
    document.line(0, "");
    let mut lines = vec![format!("converted an {format} file, servers: {count}")];
    for difference in &differences {
        lines.push(difference.to_string());
        document.comment(0, &difference.to_string());
    }
    Draft {
        policy: document.0,
        inputs: vec![path.into()],
        report: json!({"format": format, "differences": differences}),
        lines,
    }
}
