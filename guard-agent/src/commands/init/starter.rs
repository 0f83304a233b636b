//! The starter policy for the servers that were found, and the report on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::{
    Draft,
    search::{Findings, Kind, Problem, Sighting},
    servers,
    servers::Match,
};
use crate::yaml::Document;

/// With their comments, that many stay well within the size of a policy.
const MAX_SERVERS: usize = 1000;
const MAX_COMMENT_CHARS: usize = 160;
const HEAD: &str = r#"# A starter policy from `guard-agent init`. After an edit: guard-agent validate --policy FILE
version: 1

# Decides and records everything, and changes nothing. Change it to enforce once
# `guard-agent audit --decision block` shows nothing that should have passed.
mode: observe

# Rules for every server, listed or not. The built-in ones already cover secrets, personal
# data, injection, metadata addresses and poisoned tools.
# defaults:
#   tools: {deny: ["*delete*"], approve: ["deploy*"]}
#   paths: {deny: ["~/Documents"]}
#   rate_limit: {server: 600/min}

"#;

#[derive(Serialize)]
struct Source {
    client: String,
    file: String,
    /// What that file calls it.
    name: String,
}

#[derive(Serialize)]
struct Named {
    name: String,
    #[serde(rename = "match")]
    selector: Match,
    sources: Vec<Source>,
}

/// A server that has no entry in the policy.
#[derive(Serialize)]
struct Other {
    name: String,
    kind: &'static str,
    origin: Option<String>,
    advice: &'static str,
    sources: Vec<Source>,
}

impl Source {
    fn of(sighting: &Sighting) -> Self {
        let Sighting {
            name, client, file, ..
        } = sighting.clone();
        Self { client, file, name }
    }
}

pub fn draft(mut findings: Findings) -> Draft {
    let (mut named, others) = (named(&findings.sightings), others(&findings.sightings));
    if named.len() > MAX_SERVERS {
        let extra = named.split_off(MAX_SERVERS);
        findings.problems.extend(
            extra
                .into_iter()
                .flat_map(|it| it.sources)
                .map(|it| Problem {
                    cause: format!(
                        "`{}` is left out: the policy has {MAX_SERVERS} servers",
                        it.name
                    ),
                    file: it.file,
                    line: None,
                }),
        );
    }
    let (files, count) = (findings.files.len(), named.len());
    let mut lines = vec![format!(
        "configurations read: {files}, servers named: {count}"
    )];
    for server in &named {
        let clients = BTreeSet::from_iter(server.sources.iter().map(|it| it.client.as_str()));
        let clients = Vec::from_iter(clients).join(", ");
        let aliases = aliases(server)
            .map(|it| format!(", also as {it}"))
            .unwrap_or_default();
        lines.push(format!("  {} ({clients}){aliases}", server.name));
    }
    for other in &others {
        lines.push(format!("{}: {}", title(other), other.advice));
    }
    lines.extend(findings.problems.iter().map(|it| format!("problem: {it}")));
    Draft {
        policy: policy(&named, &others),
        report: json!({
            "configs": findings.files,
            "servers": named,
            "unnamed": others,
            "problems": findings.problems,
        }),
        inputs: findings.files.into_iter().map(Into::into).collect(),
        lines,
    }
}

fn named(sightings: &[Sighting]) -> Vec<Named> {
    let known = sightings.iter().filter_map(|it| match &it.kind {
        Kind::Process(Some(fingerprint)) => Some((it, (it.name.as_str(), fingerprint))),
        _ => None,
    });
    let (known, seen): (Vec<_>, Vec<_>) = known.unzip();
    let merged = servers::merge(&seen);
    let sources = |members: &[usize]| {
        Vec::from_iter(
            members
                .iter()
                .filter_map(|at| Some(Source::of(known.get(*at)?))),
        )
    };
    let mut named = Vec::from_iter(merged.iter().map(|server| Named {
        name: String::new(),
        selector: server.selector.clone(),
        sources: sources(&server.members),
    }));
    // Of two servers with one name, the one that was seen first keeps it.
    let mut by_age = Vec::from_iter(merged.iter().zip(&mut named));
    by_age.sort_by_key(|(server, _)| server.members.first().copied());
    let mut taken = BTreeSet::new();
    for (_, server) in by_age {
        let wanted = server.sources.first().map_or("", |it| &it.name);
        server.name = servers::unique_name(wanted, &mut taken);
    }
    named
}

fn others(sightings: &[Sighting]) -> Vec<Other> {
    let mut others = BTreeMap::new();
    for sighting in sightings {
        let (kind, origin, advice) = match &sighting.kind {
            Kind::Process(Some(_)) => continue,
            Kind::Process(None) => (
                "unmatched",
                &None,
                "guarded under the defaults, but nothing in its command names it. `guard-agent status` shows what it runs as",
            ),
            Kind::Loopback(origin) => (
                "loopback",
                origin,
                "guarded under the defaults if it listens on this host. For rules of its own, add a `match` for the program that listens",
            ),
            Kind::Remote(origin) => (
                "remote",
                origin,
                "not guarded, as the client connects to it directly. Give it an entry with `match: {url: URL}` and run `guard-agent trust install`, or make it an upstream of `guard-agent gateway`",
            ),
        };
        let other = others
            .entry((kind, &sighting.name, origin))
            .or_insert_with(|| Other {
                name: sighting.name.clone(),
                origin: origin.clone(),
                sources: Vec::new(),
                kind,
                advice,
            });
        other.sources.push(Source::of(sighting));
    }
    others.into_values().collect()
}

fn title(other: &Other) -> String {
    format!(
        "{} ({})",
        other.name,
        other.origin.as_deref().unwrap_or(other.kind)
    )
}

/// The other names that the configurations have for it.
fn aliases(server: &Named) -> Option<String> {
    let mut names = BTreeSet::from_iter(server.sources.iter().map(|it| it.name.as_str()));
    names.remove(server.name.as_str());
    (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
}

fn policy(named: &[Named], others: &[Other]) -> String {
    let mut document = Document(HEAD.into());
    let cut = |text: String| String::from_iter(text.chars().take(MAX_COMMENT_CHARS));
    if named.is_empty() {
        document.comment(
            0,
            "No server was found to name. Any that starts is still guarded.",
        );
    } else {
        document.comment(
            0,
            "Each takes any rule of `defaults`. The first entry that matches names a process.",
        );
        document.open(0, "servers");
    }
    for server in named {
        if let [first, rest @ ..] = &server.sources[..] {
            let more = (!rest.is_empty()).then(|| format!(", and {} more", rest.len()));
            let text = format!(
                "{}: {}{}",
                first.client,
                first.file,
                more.unwrap_or_default()
            );
            document.comment(1, &cut(text));
        }
        if let Some(aliases) = aliases(server) {
            document.comment(1, &cut(format!("Configured as: {aliases}")));
        }
        document.open(1, &server.name);
        document.member(2, "match", &json!(server.selector));
    }
    let mut last = "";
    for other in others.iter().take(MAX_SERVERS) {
        if std::mem::replace(&mut last, other.kind) != other.kind {
            document.line(0, "");
            let text = format!("Each of these is {}:", other.advice).replace(". ", ".\n");
            text.lines().for_each(|line| document.comment(0, line));
        }
        document.comment(0, &cut(format!("  {}", title(other))));
    }
    document.0
}
