//! MCP-Guard's file. A key that it leaves out has MCP-Guard's default, not the agent's.

use anyhow::{Context, Result};
use guard_engine::sanitised;
use serde_json::{Map, Value, json};

use super::{
    Server,
    conversion::{Conversion, Effect, Rules, set, values},
    source::Section,
};
use crate::commands::init::{glob, glob::UNKNOWN, servers::unique_name};

/// From the mildest.
const ACTIONS: [&str; 3] = ["warn", "redact", "block"];
/// For a type that a given `actions` does not have.
const USUAL: [&str; 2] = ["redact", "warn"];
/// Each type, and its actions if there is no `actions` at all.
const TYPES: [(&str, [&str; 2]); 6] = [
    ("email", USUAL),
    ("phone", USUAL),
    ("ssn", ["block", "redact"]),
    ("credit_card", ["block", "redact"]),
    ("aws_key", ["redact", "redact"]),
    ("github_token", ["redact", "redact"]),
];
const USUAL_CONFIDENCE: f64 = 0.8;

pub fn convert(root: &mut Section, out: &mut Conversion) -> Result<Vec<Server>> {
    let mut servers = Vec::new();
    for (name, mut section) in root.sections("servers")? {
        let mut server = super::server(&name, &mut section, out)?;
        let mut policy = section.section("policy")?;
        server.rules = access(&mut policy, out)?;
        sampling(policy.section("sampling")?, &mut server.rules, out)?;
        if policy.flag("locked")? == Some(true) {
            let reason =
                "a later layer can only tighten. `locked: true` at the top ignores them all";
            out.note(&policy.key("locked"), Effect::Neutral, reason);
        }
        [policy, section].into_iter().for_each(|it| out.rest(it));
        servers.push(server);
    }
    pii(root.section("pii")?, out)?;
    auth(root.section("auth")?, out)?;
    let reason = "the base's rules are missing: import it too, publish it with `sign-policy`, and name it under `extends`";
    out.leave(root, "extends", Effect::Looser, reason);

    let mut audit = root.section("audit")?;
    if let Some(days) = audit.count("retention_days")? {
        set(
            &mut out.top,
            "audit.retention",
            json!(format!("{}d", days.max(1))),
        );
    }
    let reason = "receipts are always kept in the state directory; `audit.copy` sends them on";
    out.leave_all(audit, Effect::Neutral, reason);
    let mut daemon = root.section("daemon")?;
    let reason = "receipts are signed and hold no values, and are not encrypted";
    out.leave(&mut daemon, "encryption", Effect::Neutral, reason);
    let reason = "the agent takes such settings from its flags, such as --state-dir and --metrics";
    out.leave_all(daemon, Effect::Neutral, reason);
    let reason = "there is nothing to set: an error in a rule always denies";
    out.leave_all(root.section("interceptors")?, Effect::Neutral, reason);
    let reason = "the built-in rules on injection, addresses, paths and poisoned tools apply too, and a denied name is denied in any spelling";
    out.note("defaults", Effect::Stricter, reason);
    Ok(servers)
}

/// `permissions` and `rate_limit`, of a server or a role.
fn access(holder: &mut Section, out: &mut Conversion) -> Result<Rules> {
    let (mut rules, mut section) = (Rules::new(), holder.section("permissions")?);
    let mut lists = [("allowed_tools", None), ("denied_tools", None)];
    for (name, list) in &mut lists {
        *list = patterns(&mut section, name, out)?;
    }
    out.put_tools(&mut rules, &section, lists);
    for (name, path) in [
        ("allowed_resources", "resources.allow"),
        ("denied_resources", "resources.deny"),
    ] {
        if let Some(list) = patterns(&mut section, name, out)? {
            out.put_list(&mut rules, &section.key(name), path, values(list));
        }
    }
    out.rest(section);

    let mut section = holder.section("rate_limit")?;
    let (key, server) = (section.path().to_owned(), rates(&mut section, out)?);
    if !server.is_empty() {
        out.put(&mut rules, &key, "rate_limit.server", server.into());
        let reason =
            "a server's rate counts calls, reads and prompts, and no longer lists or pings";
        out.note("rate_limit", Effect::Looser, reason);
    }
    let mut tools = Map::new();
    for (tool, mut limits) in section.sections("tool_limits")? {
        let (pattern, rates) = (literal(&tool), rates(&mut limits, out)?);
        let entry = json!({&pattern: rates});
        if !rates.is_empty()
            && out.accepts(limits.path(), "rate_limit.tools", &entry, Effect::Looser)
        {
            tools.insert(pattern, rates.into());
        }
        out.rest(limits);
    }
    if !tools.is_empty() {
        set(&mut rules, "rate_limit.tools", tools.into());
    }
    out.rest(section);
    Ok(rules)
}

fn rates(section: &mut Section, out: &mut Conversion) -> Result<Vec<Value>> {
    let mut rates = Vec::new();
    for (name, window) in [
        ("requests_per_minute", "min"),
        ("requests_per_hour", "hour"),
    ] {
        rates.extend(
            section
                .count(name)?
                .map(|it| out.rate(&section.key(name), it, window)),
        );
    }
    Ok(rates)
}

/// There a leading `^` makes a regex, and otherwise only `*` is special: it stops at a `/`.
fn patterns(
    section: &mut Section,
    name: &str,
    out: &mut Conversion,
) -> Result<Option<Vec<String>>> {
    let (key, is_allowance) = (section.key(name), name.starts_with("allowed"));
    let of_resources = name.ends_with("resources");
    let convert = |pattern: String| {
        if pattern.contains("${") {
            let effect = if is_allowance {
                Effect::Stricter
            } else {
                Effect::Looser
            };
            out.note(
                &key,
                effect,
                "an entry with a variable is left out: write its value",
            );
            return None;
        }
        if pattern.starts_with('^') {
            if of_resources && !is_allowance {
                let reason = "a regex now sees a URI decoded, without dot segments or a file's host: check that it still fits";
                out.note(&key, Effect::Looser, reason);
            }
            return Some(format!("/{pattern}/"));
        }
        if of_resources && pattern.contains('*') {
            if is_allowance {
                let parts = Vec::from_iter(pattern.split('*').map(regex::escape));
                return Some(format!("/^{}$/", parts.join("[^/]*")));
            }
            out.note(
                &key,
                Effect::Stricter,
                "`*` now also matches `/`, and so all that lies below",
            );
        }
        Some(literal(&pattern.replace('*', &UNKNOWN.to_string())))
    };
    Ok(section
        .texts(name)?
        .map(|list| list.into_iter().filter_map(convert).collect()))
}

/// Between two slashes it would be a regex.
fn literal(text: &str) -> String {
    let glob = glob::escape(text);
    match glob.strip_suffix('/').filter(|it| it.starts_with('/')) {
        Some(start) => format!("{start}[/]"),
        None => glob,
    }
}

fn sampling(mut section: Section, rules: &mut Rules, out: &mut Conversion) -> Result<()> {
    let (most, count) = (section.count("max_tokens")?, section.count("rate_limit")?);
    // Otherwise it is blocked, there as here.
    if section.flag("enabled")? == Some(true) {
        let mut value = Map::from_iter([("action".into(), json!("allow"))]);
        value.extend(most.map(|it| ("max_tokens".into(), json!(it))));
        value.extend(count.map(|it| {
            (
                "rate".into(),
                out.rate(&section.key("rate_limit"), it, "min"),
            )
        }));
        if out.accepts(section.path(), "sampling", &json!(value), Effect::Stricter) {
            set(rules, "sampling", value.into());
        }
    }
    out.leave(
        &mut section,
        "audit",
        Effect::Neutral,
        "every request has a receipt, with no content",
    );
    out.rest(section);
    Ok(())
}

fn actions(mut section: Section, out: &mut Conversion) -> Result<[&'static str; 2]> {
    let [request, response] = USUAL;
    let request = section.choice("request", &ACTIONS)?.unwrap_or(request);
    let response = section.choice("response", &ACTIONS)?.unwrap_or(response);
    out.rest(section);
    Ok([request, response])
}

fn pii(mut section: Section, out: &mut Conversion) -> Result<()> {
    let is_on = section.flag("enabled")?.unwrap_or(true);
    let rule = |[request, response]: [&str; 2]| match is_on {
        true => json!({"request": request, "response": response}),
        false => json!({"request": "allow", "response": "allow"}),
    };
    let (has_actions, mut given) = (section.has("actions"), section.section("actions")?);
    let (mut types, mut secrets) = (Map::new(), Vec::new());
    for (name, built_in) in TYPES {
        let chosen = actions(given.section(name)?, out)?;
        let chosen = if has_actions { chosen } else { built_in };
        match name {
            "aws_key" | "github_token" => secrets.push(chosen),
            _ => drop(types.insert(name.into(), rule(chosen))),
        }
    }
    let reason = "MCP-Guard finds no such type, unless `custom_types` has it with its own actions";
    out.leave_all(given, Effect::Neutral, reason);
    for (name, mut custom) in section.sections("custom_types")? {
        let (key, mut value) = (
            custom.path().to_owned(),
            rule(actions(custom.section("actions")?, out)?),
        );
        let pattern = custom_pattern(&mut custom, out)?;
        if let (Some(pattern), Value::Object(members)) = (pattern, &mut value) {
            members.insert("pattern".into(), pattern.into());
            if out.accepts(&key, "pii", &json!({&name: value}), Effect::Looser) {
                types.insert(name, value);
            }
        }
        out.leave(
            &mut custom,
            "label",
            Effect::Neutral,
            "a type goes by its name",
        );
        out.rest(custom);
    }
    if let Some(threshold) = section.number("confidence_threshold")? {
        let effect = match threshold {
            it if it < USUAL_CONFIDENCE => Effect::Looser,
            it if it > USUAL_CONFIDENCE => Effect::Stricter,
            _ => Effect::Neutral,
        };
        out.note(
            &section.key("confidence_threshold"),
            effect,
            "the detectors have no threshold",
        );
    }
    if is_on {
        let reason = "one action covers every kind of credential: the stricter of aws_key's and github_token's";
        out.note("pii.actions", Effect::Stricter, reason);
        let reason = "the detectors are others, and pass a number that its checksum or its context rules out";
        out.note("pii", Effect::Looser, reason);
    } else {
        types.insert("iban".into(), rule(USUAL));
    }
    let strictest = |side: usize| {
        let is_used = |action: &&str| secrets.iter().any(|it| it.get(side) == Some(action));
        ACTIONS.into_iter().rfind(is_used).unwrap_or("block")
    };
    set(&mut out.defaults, "pii", types.into());
    set(
        &mut out.defaults,
        "secrets",
        rule([strictest(0), strictest(1)]),
    );
    // MCP-Guard makes no exception for published test numbers.
    set(&mut out.defaults, "test_values", json!("enforce"));
    out.rest(section);
    Ok(())
}

/// One regex for all of a type's that the engine takes.
fn custom_pattern(custom: &mut Section, out: &mut Conversion) -> Result<Option<String>> {
    let (key, given) = (custom.key("patterns"), custom.take("patterns"));
    let regex = |it: &Value| it.get("regex")?.as_str().map(String::from);
    let regexes = given.and_then(|it| it.as_array()?.iter().map(regex).collect::<Option<Vec<_>>>());
    let mut regexes =
        regexes.with_context(|| format!("`{key}` takes a list of {{regex: TEXT}}"))?;
    regexes.retain(|it| out.accepts(&key, "pii.custom.pattern", &json!(it), Effect::Looser));
    Ok((!regexes.is_empty()).then(|| regexes.join("|")))
}

fn auth(mut section: Section, out: &mut Conversion) -> Result<()> {
    let mut roles = Map::new();
    for (name, mut role) in section.sections("roles")? {
        let rules = access(&mut role, out)?;
        let members = match name.as_str() {
            // Everyone has it who has been given no other.
            "default" => {
                out.note(role.path(), Effect::Stricter, "every user now has it");
                ("users", "*".to_owned())
            }
            _ => {
                let reason = "it is now for the group of this name: list who has it under `users` or `groups`";
                out.note(role.path(), Effect::Looser, reason);
                ("groups", literal(&sanitised(&name)))
            }
        };
        let mut taken = roles.keys().cloned().collect();
        let name = unique_name(&sanitised(&name), &mut taken);
        roles.insert(name, json!({members.0: [members.1], "defaults": rules}));
        out.rest(role);
    }
    if !roles.is_empty() {
        set(&mut out.top, "roles", roles.into());
    }
    if section.text("mode")?.is_some_and(|it| it != "os") {
        let reason = "a local caller is known by their account, and shows no credential. Only `guard-agent gateway` asks for one";
        out.note(&section.key("mode"), Effect::Looser, reason);
    }
    let reason = "keys are not copied: put their SHA-256 digests under `gateway.api_keys`";
    out.leave(&mut section, "api_keys", Effect::Looser, reason);
    out.leave(
        &mut section,
        "oauth",
        Effect::Looser,
        "set it up again under `gateway.oauth`",
    );
    out.rest(section);
    Ok(())
}
