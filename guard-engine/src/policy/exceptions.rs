//! `exceptions`: rules that do not apply to some server, tool or user, perhaps only for a time.

use std::time::UNIX_EPOCH;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::Fault;
use super::names::own_name;
use super::patterns::{Case, Patterns};
use super::typed::Spanned;
use super::units::DAY;
use crate::model::Peers;
use crate::sanitise::printable;

/// The keys that rule ids start with. `frame` is absent: what cannot be read cannot be let through.
const FAMILIES: &[&str] = &[
    "arguments",
    "cedar",
    "injection",
    "paths",
    "pii",
    "pins",
    "poisoning",
    "provenance",
    "rate_limit",
    "resources",
    "sampling",
    "secrets",
    "ssrf",
    "tools",
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExceptionSource {
    /// A glob on a rule's id, or on the part before its dot.
    rule: Option<Spanned<String>>,
    /// A glob on the server's name.
    server: Option<Spanned<String>>,
    /// A glob on the tool's name.
    tool: Option<Spanned<String>>,
    /// A glob on the user's name.
    user: Option<Spanned<String>>,
    /// A UTC date such as `2027-01-31`, or a time such as `2027-01-31T18:00:00Z`.
    expires: Option<Spanned<String>>,
    /// For whoever reads the policy next.
    reason: Option<String>,
}

/// One entry of `exceptions`: a rule that does not apply to some server, tool or user.
#[derive(Clone, Debug)]
pub struct Exception {
    rule: Option<Patterns>,
    server: Option<Patterns>,
    tool: Option<Patterns>,
    user: Option<Patterns>,
    expires_ms: u64,
    typed: Value,
}

impl Exception {
    pub(super) fn compile(source: &Spanned<ExceptionSource>) -> Result<Self, Fault> {
        let ExceptionSource {
            rule,
            server,
            tool,
            user,
            expires,
            reason,
        } = &source.value;
        if [rule, server, tool, user].iter().all(|key| key.is_none()) {
            return Err(Fault::at(
                source,
                "an exception needs `rule`, `server`, `tool` or `user`",
            ));
        }
        let glob = |key: &Option<_>| {
            key.as_ref()
                .map(|glob| Patterns::glob(glob, Case::Exact))
                .transpose()
        };
        let text = |key: &Option<Spanned<String>>| key.as_ref().map(|key| key.value.clone());
        Ok(Self {
            typed: json!({
                "rule": text(rule),
                "server": text(server),
                "tool": text(tool),
                "user": text(user),
                "expires": text(expires),
                "reason": reason,
            }),
            rule: rule.as_ref().map(rule_pattern).transpose()?,
            server: glob(server)?,
            tool: glob(tool)?,
            user: glob(user)?,
            expires_ms: expires.as_ref().map_or(Ok(u64::MAX), expiry_ms)?,
        })
    }

    /// As typed, if it can apply to this server and user.
    pub(super) fn explain(&self, server: &str, user: &str) -> Option<Value> {
        let fits =
            |glob: &Option<Patterns>, name| glob.as_ref().is_none_or(|glob| glob.matches(name));
        (fits(&self.server, own_name(server)) && fits(&self.user, user)).then(|| self.typed.clone())
    }

    pub(super) fn server_pattern(&self) -> Option<&Patterns> {
        self.server.as_ref()
    }

    pub fn covers(&self, rule: &str, peers: &Peers, tool: Option<&str>, now_ms: u64) -> bool {
        let fits = |pattern: &Option<Patterns>, name: Option<&str>| {
            pattern
                .as_ref()
                .is_none_or(|pattern| name.is_some_and(|name| pattern.matches(name)))
        };
        let family = rule.split_once('.').map_or(rule, |(family, _)| family);
        now_ms < self.expires_ms
            && FAMILIES.contains(&family)
            && (fits(&self.rule, Some(rule)) || fits(&self.rule, Some(family)))
            && fits(&self.server, Some(own_name(&peers.server)))
            && fits(&self.user, Some(&peers.user))
            && fits(&self.tool, tool)
    }
}

/// A misspelt rule would quietly except nothing.
fn rule_pattern(source: &Spanned<String>) -> Result<Patterns, Fault> {
    let family = source.value.split('.').next().unwrap_or_default();
    if !FAMILIES.contains(&family) {
        let found = printable(&source.value);
        let known = FAMILIES.join("`, `");
        let cause =
            format!("no exception can be made for `{found}`: a rule starts with one of `{known}`");
        return Err(Fault::at(source, cause));
    }
    Patterns::glob(source, Case::Exact)
}

/// A date alone lasts to the end of that day, in UTC.
fn expiry_ms(source: &Spanned<String>) -> Result<u64, Fault> {
    let end_of_day = || {
        humantime::parse_rfc3339(&format!("{}T00:00:00Z", source.value)).map(|start| start + DAY)
    };
    let time = humantime::parse_rfc3339(&source.value)
        .or_else(|_| end_of_day())
        .ok();
    let since_epoch = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let cause = "expected a date such as 2027-01-31, or a time such as 2027-01-31T18:00:00Z";
    since_epoch
        .map(|since| since.as_millis() as u64)
        .ok_or_else(|| Fault::at(source, cause))
}
