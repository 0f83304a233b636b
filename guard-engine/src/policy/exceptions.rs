//! `exceptions`: where a rule does not apply, and until when.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::Fault;
use super::form::OneOrMany;
use super::names::own_name;
use super::paths::{Folders, Home};
use super::patterns::{Case, Patterns};
use super::rule_patterns::RulePattern;
use super::ssrf::{Hosts, Subdomains};
use super::typed::Spanned;
use super::units::expiry_ms;
use crate::detect::network::Host;
use crate::detect::path::Location;
use crate::model::{CallTarget, CallTargets, Peers, Principal};
use crate::placeholder::{TagKey, is_fingerprint};
use crate::sanitise::printable;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExceptionSource {
    /// A glob on a rule's id, or on the part before its dot.
    rule: Option<Spanned<String>>,
    /// A glob on the server's name, or on its package's.
    server: Option<Spanned<String>>,
    /// A glob on the tool's name.
    tool: Option<Spanned<String>>,
    /// A glob on the user's name.
    user: Option<Spanned<String>>,
    /// A glob on the name of one of the user's groups.
    #[serde(default, deserialize_with = "super::typed::not_empty")]
    #[schemars(with = "Option<String>")]
    group: Option<Spanned<String>>,
    /// Files or folders, written as in `paths.allow`.
    #[serde(default, deserialize_with = "super::typed::not_empty")]
    #[schemars(with = "Option<OneOrMany>")]
    path: Option<Spanned<OneOrMany>>,
    /// Hosts or ranges, written as in `ssrf.allow_domains`.
    #[serde(default, deserialize_with = "super::typed::not_empty")]
    #[schemars(with = "Option<OneOrMany>")]
    host: Option<Spanned<OneOrMany>>,
    /// Values, by the fingerprints that `explain` shows.
    #[serde(default, deserialize_with = "super::typed::not_empty")]
    #[schemars(with = "Option<OneOrMany>")]
    fingerprint: Option<Spanned<OneOrMany>>,
    /// A UTC date such as `2027-01-31`, or a time such as `2027-01-31T18:00:00Z`.
    expires: Option<Spanned<String>>,
    /// For whoever reads the policy next.
    reason: Option<String>,
}

/// What in a message has set a rule off.
#[derive(Clone, Copy, Default)]
pub struct Trigger<'a> {
    /// In the line, of the token that holds the value.
    pub offset: Option<usize>,
    /// The start and end of a sensitive value in that token's text.
    pub span: Option<(usize, usize)>,
    /// What the fingerprint is taken of.
    pub value: Option<&'a str>,
    /// The path or the host that the rule has judged, if it judges one.
    pub path: Option<&'a str>,
    pub host: Option<&'a Host>,
    /// What was found in a definition.
    pub(crate) signs: &'a [crate::model::RawSign],
}

impl Trigger<'_> {
    /// For a rule that knows only the place.
    pub fn at(offset: Option<usize>) -> Self {
        Self {
            offset,
            ..Self::default()
        }
    }
}

/// All that an exception is matched against, besides the rule's id.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub peers: &'a Peers,
    pub principal: &'a Principal,
    /// What the server would be called if the policy did not name it.
    pub server_aliases: &'a [String],
    pub tool: Option<&'a str>,
    pub targets: &'a CallTargets,
    pub trigger: Trigger<'a>,
    pub tag_key: &'a TagKey,
    pub now_ms: u64,
}

/// One entry of `exceptions`. It covers a finding if every key that it has fits.
#[derive(Clone, Debug)]
pub struct Exception {
    pub(super) rule: Option<RulePattern>,
    pub(super) server: Option<Patterns>,
    pub(super) tool: Option<Patterns>,
    user: Option<Patterns>,
    group: Option<Patterns>,
    pub(super) paths: Option<Folders>,
    pub(super) hosts: Option<Arc<Hosts>>,
    pub(super) fingerprints: Option<Vec<String>>,
    pub(super) expires_ms: u64,
    pub(super) line: u64,
    pub(super) typed: Value,
}

impl Exception {
    pub(super) fn compile(source: &Spanned<ExceptionSource>) -> Result<Self, Fault> {
        let ExceptionSource {
            rule,
            server,
            tool,
            user,
            group,
            path,
            host,
            fingerprint,
            expires,
            reason,
        } = &source.value;
        let names = [rule, server, tool, user, group];
        let lists = [path, host, fingerprint];
        if names.iter().all(|key| key.is_none()) && lists.iter().all(|key| key.is_none()) {
            let cause = "an exception needs `rule`, `server`, `tool`, `user`, `group`, `path`, \
                         `host` or `fingerprint`";
            return Err(Fault::at(source, cause));
        }
        let glob = |key: &Option<_>| {
            key.as_ref()
                .map(|glob| Patterns::glob(glob, Case::Exact))
                .transpose()
        };
        let text = |key: &Option<Spanned<String>>| key.as_ref().map(|key| key.value.clone());
        let typed = |key: &Option<Spanned<OneOrMany>>| key.as_ref().map(|key| key.value.0.clone());
        let [paths, hosts, fingerprints] = lists.map(|key| key.as_ref().map(OneOrMany::entries));
        let compile_rule = |rule| RulePattern::compile(rule, "no exception can be made for");
        Ok(Self {
            typed: json!({
                "rule": text(rule),
                "server": text(server),
                "tool": text(tool),
                "user": text(user),
                "group": text(group),
                "path": typed(path),
                "host": typed(host),
                "fingerprint": typed(fingerprint),
                "expires": text(expires),
                "reason": reason,
            }),
            rule: rule.as_ref().map(compile_rule).transpose()?,
            server: glob(server)?,
            tool: glob(tool)?,
            user: glob(user)?,
            group: glob(group)?,
            paths: (paths.map(|paths| Folders::compile(&paths, Case::Exact))).transpose()?,
            hosts: (hosts.map(|hosts| Hosts::compile(&hosts, Subdomains::Excluded))).transpose()?,
            fingerprints: fingerprints.map(check_fingerprints).transpose()?,
            expires_ms: expires.as_ref().map_or(Ok(u64::MAX), expiry_ms)?,
            line: source.defined.line(),
        })
    }

    pub(super) fn server_pattern(&self) -> Option<&Patterns> {
        self.server.as_ref()
    }

    /// Whether it can apply to this server and user.
    pub(super) fn is_for(&self, servers: (&str, &[String]), user: &str, groups: &[String]) -> bool {
        let fits = |glob: &Option<Patterns>, own: Option<&str>, others: &[String]| {
            let mut names = own.into_iter().chain(others.iter().map(String::as_str));
            (glob.as_ref()).is_none_or(|glob| names.any(|name| glob.matches(name)))
        };
        let (server, aliases) = servers;
        fits(&self.server, Some(own_name(server)), aliases)
            && fits(&self.user, Some(user), &[])
            && fits(&self.group, None, groups)
    }

    pub fn covers(&self, rule: &str, case: Circumstances<'_>) -> bool {
        let has_value = |listed: &Vec<String>| {
            let fingerprint = |value| case.tag_key.fingerprint(value);
            (case.trigger.value).is_some_and(|value| listed.contains(&fingerprint(value)))
        };
        let has_rule = |pattern: &RulePattern| pattern.matches(rule);
        (self.rule.as_ref()).map_or(super::rule_patterns::is_relaxed_by_default(rule), has_rule)
            && self.fits_call(case)
            && self.fingerprints.as_ref().is_none_or(has_value)
    }

    pub fn has_targets(&self) -> bool {
        self.paths.is_some() || self.hosts.is_some()
    }

    /// Whether it would cover something in this call, if the call's paths hold no symlink.
    pub fn rests_on_paths(&self, case: Circumstances<'_>) -> bool {
        self.paths.is_some() && self.fits_call(case)
    }

    fn fits_call(&self, case: Circumstances<'_>) -> bool {
        let server = (&*case.peers.server, case.server_aliases);
        let has_tool = |glob: &Patterns| case.tool.is_some_and(|tool| glob.matches(tool));
        case.now_ms < self.expires_ms
            && self.is_for(server, &case.peers.user, &case.principal.groups)
            && self.tool.as_ref().is_none_or(has_tool)
            && self.fits_targets(case)
    }

    /// A rule on one path or host is lifted for that one. Any other rule is lifted only if the
    /// call names nothing else, since what it found could come from, or go to, any of its targets.
    fn fits_targets(&self, case: Circumstances<'_>) -> bool {
        if !self.has_targets() {
            return true;
        }
        let home = Home {
            user: &case.peers.user,
            folder: None,
        };
        let has_path = |path: &str| {
            (self.paths.as_ref()).is_some_and(|paths| paths.has(&Location::of(path), home))
        };
        let has_host = |host: &Host| (self.hosts.as_ref()).is_some_and(|own| own.contains(host));
        let has_target = |target: &CallTarget| match target {
            CallTarget::Path(path) => has_path(path),
            CallTarget::Host(host) => Host::parse(host).is_some_and(|host| has_host(&host)),
            CallTarget::Resource(uri) => url::Url::parse(uri).is_ok_and(|uri| {
                (uri.host_str().and_then(Host::parse)).is_some_and(|host| has_host(&host))
            }),
        };
        let targets = case.targets;
        match (case.trigger.path, case.trigger.host) {
            (Some(path), _) => has_path(path),
            (_, Some(host)) => has_host(host),
            _ => {
                !(targets.list.is_empty() || targets.has_more || targets.is_open_ended)
                    && targets.list.iter().all(has_target)
                    && targets.real_paths.iter().all(|path| has_path(path))
            }
        }
    }
}

fn check_fingerprints(entries: Vec<Spanned<String>>) -> Result<Vec<String>, Fault> {
    if let Some(wrong) = entries.iter().find(|entry| !is_fingerprint(&entry.value)) {
        let found = printable(&wrong.value);
        let cause = format!("`{found}` is not a fingerprint: copy one from `guard-agent explain`");
        return Err(Fault::at(wrong, cause));
    }
    Ok(entries.into_iter().map(|entry| entry.value).collect())
}
