//! Writes what has been learnt as a policy, with the evidence for each line in a comment.

use std::{collections::BTreeMap, net::IpAddr};

use guard_engine::Policy;
use serde_json::{Value, json};

use super::{
    folders,
    usage::{Support, Usage, plural},
};
use crate::{
    glob::{exact, is_whole},
    yaml::Document,
};

/// A rate limit is this many times the peak that was seen, and no less than the floor.
const HEADROOM: usize = 3;
const MIN_PER_MINUTE: usize = 60;
const MAX_PER_MINUTE: usize = 1_000_000;

const HEADING: &str = "\
Learnt from the record. Read it before you enforce it: it allows whatever was done.
Nothing comes from a call that failed, or that a rule flagged.";

/// `in_use` is the policy that has given the servers their names.
pub fn write(servers: &BTreeMap<String, Usage>, in_use: &Policy) -> String {
    let mut text = Document::default();
    HEADING.lines().for_each(|line| text.comment(0, line));
    text.line(0, "version: 1");
    text.open(0, "servers");
    for (name, usage) in servers {
        text.line(0, "");
        let Usage {
            flagged, failed, ..
        } = usage;
        let calls = plural(usage.calls, "call");
        text.comment(
            1,
            &format!("From {calls}. Left out: {flagged} flagged, {failed} failed."),
        );
        if !is_whole(name)
            || name.trim().is_empty()
            || name.contains(" +")
            || name.contains(" (layer ")
        {
            text.comment(1, &format!("A policy cannot name this server: {name}"));
            continue;
        }
        text.open(1, name);
        write_match(&mut text, name, usage, in_use);
        write_lists(&mut text, usage);
        write_connections(&mut text, usage);
        let peak = usage.peak_per_minute;
        let limit = (peak * HEADROOM)
            .next_multiple_of(10)
            .clamp(MIN_PER_MINUTE, MAX_PER_MINUTE);
        text.comment(
            2,
            &format!(
                "One user made at most {} in a minute.",
                plural(peak as u64, "call")
            ),
        );
        text.member(2, "rate_limit", &json!({"server": format!("{limit}/min")}));
    }
    text.0
}

fn write_match(text: &mut Document, name: &str, usage: &Usage, in_use: &Policy) {
    let entry = in_use.servers().find(|entry| entry.name() == name);
    let command = entry.and_then(|entry| entry.selector()?.command.as_deref());
    let package = usage.packages.first().filter(|_| usage.packages.len() == 1);
    match (
        command,
        package
            .and_then(Option::as_deref)
            .filter(|name| is_whole(name)),
    ) {
        (Some(command), _) => text.member(2, "match", &json!({"command": command})),
        (_, Some(package)) => text.member(2, "match", &json!({"package": package})),
        _ => text.comment(2, "With no `match`, this is for the program of that name."),
    }
}

fn write_lists(text: &mut Document, usage: &Usage) {
    let tools = usage.tools.entries.iter();
    let tools: Vec<_> = tools
        .map(|(tool, support)| (Ok(tool_pattern(tool)), support))
        .collect();
    write_list(text, ["tools", "allow"], &tools, usage.tools.left_out);
    if usage.without_evidence > 0 {
        let calls = plural(usage.without_evidence, "call");
        text.comment(
            2,
            &format!("For {calls}, neither the targets nor what became of the reply is on record."),
        );
    }
    let cover = folders::cover(&usage.paths.entries, !usage.is_in_container);
    let paths = cover.iter().map(|(folder, support)| {
        let glob = exact(&folder.to_string_lossy());
        (
            if folders::is_broad(folder) {
                Err(glob)
            } else {
                Ok(glob)
            },
            support,
        )
    });
    if !cover.is_empty() || usage.paths.left_out > 0 {
        write_list(
            text,
            ["paths", "allow"],
            &paths.collect::<Vec<_>>(),
            usage.paths.left_out,
        );
    }
    let hosts = usage.hosts.entries.iter();
    let hosts: Vec<_> = hosts
        .map(|(host, support)| (Ok(host.clone()), support))
        .collect();
    if !hosts.is_empty() {
        write_list(text, ["ssrf", "only_domains"], &hosts, usage.hosts.left_out);
    }
}

/// A list takes a name between slashes for a regex.
fn tool_pattern(tool: &str) -> String {
    match tool.strip_prefix('/') {
        Some(rest) => format!("[/]{}", exact(rest)),
        None if tool.is_empty() => "/^$/".into(),
        None => exact(tool),
    }
}

/// An `Err` is an entry that is too broad to allow without asking.
fn write_list(
    text: &mut Document,
    [section, key]: [&str; 2],
    entries: &[(Result<String, String>, &Support)],
    left_out: u64,
) {
    text.open(2, section);
    match entries.iter().any(|(entry, _)| entry.is_ok()) {
        true => text.open(3, key),
        false => text.member(3, key, &json!([])),
    }
    for (entry, support) in entries {
        match entry {
            Ok(entry) => text.item(4, &Value::from(&**entry), &support.to_string()),
            Err(entry) => text.comment(
                4,
                &format!("Not {entry}, {support}: it covers all below it."),
            ),
        }
    }
    if left_out > 0 {
        let uses = plural(left_out, "use");
        text.comment(
            4,
            &format!("Left out: {uses} of too many names, or of names not whole on record."),
        );
    }
}

/// The kernel goes by address, and the addresses behind a public name keep changing.
fn write_connections(text: &mut Document, usage: &Usage) {
    let seen = &usage.connections.entries;
    let is_fixed = |address: IpAddr| match address {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    };
    let is_settled = usage.connections.left_out == 0
        && usage
            .hosts
            .entries
            .keys()
            .all(|host| host == "localhost" || host.parse::<IpAddr>().is_ok())
        && seen.keys().all(|address| is_fixed(address.ip()));
    let mut list = Document::default();
    list.open(0, "confine");
    list.open(1, "connect");
    for (address, support) in seen {
        list.item(2, &address.to_string().into(), &support.to_string());
    }
    if seen.is_empty() {
        text.comment(2, "No connection of its own is on record.");
    } else if is_settled {
        list.0.lines().for_each(|line| text.line(2, line));
    } else {
        text.comment(
            2,
            "Its connections follow names, whose addresses can change:",
        );
        list.0.lines().for_each(|line| text.comment(2, line));
    }
}
