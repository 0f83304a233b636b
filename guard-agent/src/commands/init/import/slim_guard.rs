//! mcp-slim-guard's file, whose rules are for all of its servers at once.

use anyhow::{Context, Result};
use guard_engine::sanitised;
use serde_json::{Map, Value, json};

use super::{
    Server,
    conversion::{Conversion, Effect, Rules, set, values},
    prefixed,
    source::Section,
};
use crate::commands::init::glob;

/// It refuses a longer value wherever there is a pattern.
const MAX_MATCHED_LENGTH: u64 = 1000;
const USUAL_LAZY_BUDGET: u64 = 8;

pub fn convert(root: &mut Section, out: &mut Conversion) -> Result<Vec<Server>> {
    let mut servers = Vec::new();
    for (name, mut section) in root.sections("servers")? {
        servers.push(super::server(&name, &mut section, out)?);
        out.rest(section);
    }
    // It decides nothing, and a key of a later version is reported as unknown.
    root.take("version");
    let mut defaults = Rules::new();
    tools(root.section("tools")?, &mut servers, out)?;
    ssrf(root.section("ssrf")?, &mut defaults, out)?;
    rate_limit(root.section("rate_limit")?, &mut defaults, out)?;
    injection(root.section("injection_detection")?, &mut defaults, out)?;
    compressor(root.section("compressor")?, &mut defaults, out)?;
    cache(root.section("cache")?, &mut servers, out)?;
    out.defaults = defaults;
    let reason = "receipts are always kept in the state directory, and rotated as `audit` says";
    out.leave_all(root.section("audit")?, Effect::Neutral, reason);
    let reason = "the built-in rules on secrets, personal data, paths, sampling and poisoned tools apply too, and a denied name is denied in any spelling";
    out.note("defaults", Effect::Stricter, reason);
    Ok(servers)
}

/// A list of globs on prefixed names, as one list for each server.
fn by_server(
    section: &mut Section,
    name: &str,
    servers: &[Server],
    out: &mut Conversion,
) -> Result<Vec<Vec<String>>> {
    let (key, mut lists) = (section.key(name), vec![Vec::new(); servers.len()]);
    let if_lost = if name == "allow" {
        Effect::Stricter
    } else {
        Effect::Looser
    };
    for pattern in section.texts(name)?.unwrap_or_default() {
        let globs = servers
            .iter()
            .map(|it| prefixed::for_server(&pattern, &it.name));
        let shown = sanitised(&pattern);
        match globs.collect::<Option<Vec<_>>>() {
            None => {
                let reason =
                    format!("`{shown}` is left out: write it as a plain glob or a /regex/");
                out.note(&key, if_lost, &reason);
            }
            Some(globs) if globs.iter().all(Vec::is_empty) => {
                let reason = format!("`{shown}` fits no tool of a listed server, as SERVER_TOOL");
                out.note(&key, Effect::Neutral, &reason);
            }
            Some(globs) => lists
                .iter_mut()
                .zip(globs)
                .for_each(|(list, globs)| list.extend(globs)),
        }
    }
    Ok(lists)
}

fn tools(mut section: Section, servers: &mut [Server], out: &mut Conversion) -> Result<()> {
    let allowed = by_server(&mut section, "allow", servers, out)?;
    let denied = by_server(&mut section, "deny", servers, out)?;
    for (server, (allow, deny)) in servers.iter_mut().zip(allowed.into_iter().zip(denied)) {
        if allow.is_empty() {
            let reason = "`tools.allow` lets none of its tools through, there or here";
            out.note(&server.key, Effect::Neutral, reason);
        }
        out.put_tools(
            &mut server.rules,
            &section,
            [("allow", Some(allow)), ("deny", Some(deny))],
        );
    }
    let mut limits = Vec::new();
    for (tool, mut parameters) in section.sections("param_restrictions")? {
        let key = parameters.path().to_owned();
        if !servers
            .iter()
            .any(|it| tool.starts_with(&format!("{}_", it.name)))
        {
            out.note(
                &key,
                Effect::Neutral,
                "it is no tool of a listed server, as SERVER_TOOL",
            );
        }
        for name in parameters.names() {
            let limit = argument(&name, parameters.section(&name)?, out)?;
            limits.extend(limit.map(|it| (tool.clone(), it)));
        }
    }
    for server in servers {
        let own = limits.iter().filter_map(|(tool, limit)| {
            let tool = tool.strip_prefix(&server.name)?.strip_prefix('_')?;
            let mut entry = Map::from_iter([("tool".into(), glob::escape(tool).into())]);
            entry.extend(limit.clone());
            Some(Value::from(entry))
        });
        out.put_list(
            &mut server.rules,
            &section.key("param_restrictions"),
            "arguments",
            own.collect(),
        );
    }
    out.rest(section);
    Ok(())
}

fn argument(name: &str, mut section: Section, out: &mut Conversion) -> Result<Option<Rules>> {
    let mut limit = Rules::from_iter([("name".into(), name.into())]);
    let mut longest = section.count("max_length")?;
    if let Some(pattern) = section.text("pattern")?.filter(|it| !it.is_empty()) {
        let pattern = format!("/{pattern}/");
        let trial = json!([{"tool": "any", "name": "any", "pattern": pattern}]);
        if out.accepts(&section.key("pattern"), "arguments", &trial, Effect::Looser) {
            limit.insert("pattern".into(), pattern.into());
        }
        longest = Some(longest.unwrap_or(u64::MAX).min(MAX_MATCHED_LENGTH));
    }
    limit.extend(longest.map(|it| ("max_length".into(), it.into())));
    limit.extend(
        section
            .flag("required")?
            .filter(|it| *it)
            .map(|it| ("required".into(), it.into())),
    );
    let is_nested = name.contains('.');
    if is_nested {
        out.note(
            section.path(),
            Effect::Looser,
            "left out: in a policy a dot means a nested argument",
        );
    }
    out.rest(section);
    Ok((limit.len() > 1 && !is_nested).then_some(limit))
}

fn ssrf(mut section: Section, rules: &mut Rules, out: &mut Conversion) -> Result<()> {
    let action = match section.choice("mode", &["block", "log", "off"])? {
        Some("log") => "warn",
        Some("off") => "allow",
        _ => "block",
    };
    let guards_private = section.flag("block_private_ips")?.unwrap_or(true);
    let private = if guards_private { action } else { "allow" };
    set(
        rules,
        "ssrf",
        json!({"action": action, "private": private, "loopback": private}),
    );
    if guards_private {
        let reason = "left out: there a listed name is still refused at a private address, and here it would be exempt";
        out.leave(&mut section, "allow_domains", Effect::Stricter, reason);
    } else if action == "block" {
        let reason = "metadata and link-local addresses are still refused";
        out.note(&section.key("block_private_ips"), Effect::Stricter, reason);
    }
    for name in ["allow_domains", "block_domains"] {
        let list = section.texts(name)?.unwrap_or_default();
        if list
            .iter()
            .any(|it| it.starts_with('!') || it.contains('('))
        {
            let reason = "a glob has no `!` or groups here: write such an entry as a /regex/";
            out.note(&section.key(name), Effect::Looser, reason);
        }
        let list = Vec::from_iter(list.into_iter().map(|it| range(&it).unwrap_or(it)));
        out.put_list(
            rules,
            &section.key(name),
            &format!("ssrf.{name}"),
            values(list),
        );
    }
    if action == "block" {
        let reason = "a URL that only stands in a sentence or in a file's content passes, and so does ftp or sftp to a public host";
        out.note(section.path(), Effect::Looser, reason);
    }
    out.rest(section);
    Ok(())
}

/// `192.168.*` as the range that it stands for.
fn range(pattern: &str) -> Option<String> {
    let start = pattern.strip_suffix(".*")?.trim_end_matches(".*");
    let mut octets: Vec<u8> = start
        .split('.')
        .map(|it| it.parse().ok())
        .collect::<Option<_>>()?;
    let bits = Some(8 * octets.len()).filter(|bits| *bits < 32)?;
    octets.resize(4, 0);
    let address = std::net::Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?);
    Some(format!("{address}/{bits}"))
}

fn rate_limit(mut section: Section, rules: &mut Rules, out: &mut Conversion) -> Result<()> {
    let key = section.key("default");
    if let Some(given) = section
        .take("default")
        .filter(|it| it.as_str().is_none_or(|it| !it.trim().is_empty()))
    {
        let wanted = || {
            format!("`{key}` takes a number, a text such as 60/min, or window_ms with max_requests")
        };
        let (count, milliseconds) = rate(&given).with_context(wanted)?;
        if milliseconds % 1000 != 0 {
            out.note(
                &key,
                Effect::Stricter,
                "the window is rounded up to whole seconds",
            );
        }
        let window = match milliseconds.div_ceil(1000) {
            1 => "s".into(),
            60 => "min".into(),
            3600 => "hour".into(),
            it if it % 3600 == 0 => format!("{}hour", it / 3600),
            it => format!("{it}s"),
        };
        // With no window there is no limit.
        if milliseconds > 0 {
            let rate = out.rate(&key, count, &window);
            out.put(rules, &key, "rate_limit.server", rate);
        }
    }
    let reason = "there are no agent ids: give users their own rates under `roles`";
    out.leave(&mut section, "per_agent", Effect::Looser, reason);
    out.rest(section);
    Ok(())
}

/// A count, and its window in milliseconds.
fn rate(given: &Value) -> Option<(u64, u64)> {
    let number = |value: &Value| value.as_f64().map(|it| it as u64);
    match given {
        Value::String(text) => {
            let (count, unit) = text.split_once('/')?;
            let seconds = match unit.trim() {
                "s" | "second" => 1,
                "m" | "min" => 60,
                "h" | "hour" => 3600,
                _ => return None,
            };
            Some((count.trim().parse().ok()?, seconds * 1000))
        }
        Value::Object(it) if it.len() == 2 => {
            number(it.get("max_requests")?).zip(number(it.get("window_ms")?))
        }
        other => Some((number(other)?, 1000)),
    }
}

fn injection(mut section: Section, rules: &mut Rules, out: &mut Conversion) -> Result<()> {
    let mode = section.choice("mode", &["block", "log"])?;
    let action = match (section.flag("enabled")?, mode) {
        (Some(false), _) => "allow",
        (_, Some("log")) => "warn",
        _ => "block",
    };
    let sensitivity = section.choice("sensitivity", &["low", "medium", "high"])?;
    set(
        rules,
        "injection",
        json!({"action": action, "sensitivity": sensitivity.unwrap_or("medium")}),
    );
    if action == "block" {
        let reason = "the detectors are others: each argument is judged by its purpose, so a command or a query that is meant as one passes";
        out.note(section.path(), Effect::Looser, reason);
    }
    out.rest(section);
    Ok(())
}

fn compressor(mut section: Section, rules: &mut Rules, out: &mut Conversion) -> Result<()> {
    let levels = ["off", "light", "normal", "tight", "extreme", "maximum"];
    let level = section.choice("level", &levels)?.unwrap_or("off");
    let budget = section.count("lazy_budget")?.unwrap_or(USUAL_LAZY_BUDGET);
    let value = match (
        section.flag("enabled")?,
        section.flag("lazy_loading")?,
        level,
    ) {
        (Some(true), Some(true), _) => Some(json!({"level": "lazy", "budget": budget})),
        (Some(true), _, "tight") => Some(json!("normal")),
        (Some(true), _, level) => Some(json!(level)),
        _ => None,
    };
    if let Some(value) =
        value.filter(|it| out.accepts(section.path(), "compression", it, Effect::Neutral))
    {
        set(rules, "compression", value);
    }
    out.rest(section);
    Ok(())
}

fn cache(mut section: Section, servers: &mut [Server], out: &mut Conversion) -> Result<()> {
    if section.flag("enabled")? != Some(true) {
        out.leave_all(section, Effect::Neutral, "the cache is off");
        return Ok(());
    }
    let ttl = json!(format!("{}s", section.count("ttl")?.unwrap_or(30)));
    let has_ttl = out.accepts(&section.key("ttl"), "cache.ttl", &ttl, Effect::Neutral);
    let kept = by_server(&mut section, "allow", servers, out)?;
    let never = by_server(&mut section, "deny", servers, out)?;
    let is_listed = kept.iter().any(|it| !it.is_empty());
    if !is_listed {
        let reason = "a tool is cached if its server marks it read-only, and no longer by its name";
        out.note(section.path(), Effect::Neutral, reason);
    }
    for (server, (kept, never)) in servers.iter_mut().zip(kept.into_iter().zip(never)) {
        set(&mut server.rules, "cache.read_only", json!(!is_listed));
        if has_ttl {
            set(&mut server.rules, "cache.ttl", ttl.clone());
        }
        out.put_list(
            &mut server.rules,
            &section.key("allow"),
            "cache.tools",
            values(kept),
        );
        out.put_list(
            &mut server.rules,
            &section.key("deny"),
            "cache.except",
            values(never),
        );
    }
    out.leave_all(
        section,
        Effect::Neutral,
        "a server's cache has one `ttl`, and a `size` in bytes",
    );
    Ok(())
}
