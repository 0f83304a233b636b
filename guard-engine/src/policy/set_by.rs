//! Which line of which layer has set a rule that acted.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};

use super::choice::{Entries, among};
use super::key_lines::KeyLines;
use super::tier::Tier;
use super::{Home, Policy, Rules, UriReadings, names, yaml};
use crate::detect::network::Host;
use crate::detect::path::Location;
use crate::model::{CallTarget, Decision, Peers, Side};

/// One rule, as it has acted on one thing.
#[derive(Clone, Copy)]
pub struct RuleUse<'a> {
    pub rule: &'a str,
    pub decision: Decision,
    pub from: Side,
    pub tool: Option<&'a str>,
    pub target: Option<&'a CallTarget>,
    pub peers: &'a Peers,
    pub roles: &'a [String],
}

/// The key that one tier has for a rule.
struct Setting<'a> {
    tier: &'a Tier,
    line: u64,
    /// If its value is an action.
    action: Option<Decision>,
}

impl Policy {
    /// `FILE:LINE` or `built-in`, and whether that is out of the reach of exceptions.
    pub(crate) fn set_by(&self, used: RuleUse<'_>) -> (String, bool) {
        let key = used.key();
        let tiers = self.tiers().filter(|tier| tier.is_for(among(used.roles)));
        let settings = tiers.filter_map(|tier| used.setting_in(tier, &key));
        let mut in_force: Option<Setting<'_>> = None;
        for setting in settings {
            let is_first = std::ptr::eq(setting.tier, &*self.first);
            // A later tier counts only where it is stricter than all before it.
            let tightens = setting.action.is_none_or(|action| {
                action >= used.decision
                    && in_force
                        .as_ref()
                        .is_none_or(|old| old.action < Some(action))
            });
            if is_first || tightens {
                in_force = Some(setting);
            }
        }
        in_force.map_or(
            ("built-in".into(), false),
            |Setting { tier, line, .. }| {
                let is_final =
                    tier.origin.depth > 0 && used.is_added_to(self.first_rules(&used.peers.server));
                (format!("{}:{line}", tier.origin.layer.name), is_final)
            },
        )
    }
}

impl RuleUse<'_> {
    /// The key of a section that sets the rule.
    fn key(self) -> String {
        let (family, name) = self.rule.split_once('.').unwrap_or((self.rule, ""));
        let direction = match self.from {
            Side::Client => "request",
            Side::Server => "response",
        };
        match (family, name) {
            ("pii", _) => format!("pii.{name}.{direction}"),
            ("secrets", "placeholder") | ("tools", "name") => String::new(),
            ("secrets", _) => format!("secrets.{direction}"),
            ("injection", _) if self.from == Side::Server => "injection.results".into(),
            ("ssrf", "domain") => "ssrf.block_domains".into(),
            ("ssrf", "private" | "loopback" | "unresolved" | "only_domains") => self.rule.into(),
            ("sampling", "max_tokens") => self.rule.into(),
            ("injection" | "poisoning" | "sampling" | "ssrf", _) => format!("{family}.action"),
            ("rate_limit", "tool") => "rate_limit.tools".into(),
            ("rate_limit", "sampling") => "sampling.rate".into(),
            ("paths" | "resources", "unresolved")
            | ("arguments" | "cedar" | "launch" | "pins", _) => family.into(),
            _ => self.rule.into(),
        }
    }

    /// Whether a later layer's setting is a list, limit or type of its own, and not just an action.
    fn is_added_to(self, first: &Rules) -> bool {
        match self.rule.split_once('.') {
            Some(("pii", name)) => !first.values.pii.contains_key(name),
            Some(("arguments" | "rate_limit" | "resources" | "tools", _)) => true,
            Some(("paths", name)) => matches!(name, "allow" | "deny" | "unresolved"),
            Some(("ssrf", name)) => matches!(name, "domain" | "only_domains"),
            _ => false,
        }
    }

    fn setting_in<'t>(self, tier: &'t Tier, key: &str) -> Option<Setting<'t>> {
        let origin = &tier.origin;
        let read = || yaml::parse(&origin.layer.text, false).unwrap_or_default();
        let mut sections = origin.key_lines.get_or_init(read);
        if let Some(role) = &origin.role {
            sections = sections.get("roles")?.get(role)?;
        }
        let server = &self.peers.server;
        if !tier
            .chosen(server)
            .any(|entry| self.is_refused_by(&entry.rules) != Some(false))
        {
            return None;
        }
        let in_defaults = || sections.get("defaults")?.find(key);
        let in_server = |name: &str| sections.get("servers")?.get(name)?.find(key);
        // A server's deny list adds to that of `defaults`. Any other key replaces it.
        let is_inherited = (key.ends_with(".deny") || key.ends_with(".block_domains"))
            && self.is_refused_by(&tier.defaults.rules) == Some(true);
        let own = names::parts(server)
            .find_map(in_server)
            .filter(|_| !is_inherited);
        let (line, value) = own.or_else(in_defaults)?;
        let action = match value {
            KeyLines::Word(word) => {
                let word: StrDeserializer<'_, Error> = word.as_str().into_deserializer();
                Decision::deserialize(word)
                    .ok()
                    .or(Some(Decision::Block).filter(|_| key == "launch"))
            }
            _ => None,
        };
        Some(Setting { tier, line, action })
    }

    /// Whether these rules' list is one that refuses it. `None` for a rule that is not a list.
    fn is_refused_by(self, rules: &Rules) -> Option<bool> {
        let home = Home {
            user: &self.peers.user,
            folder: None,
        };
        let is_this = |cause: &crate::cause::Cause| cause.id == self.rule;
        let target = self.target.map(CallTarget::text);
        Some(match self.rule {
            "launch.deny" => rules.launch == super::Launch::Deny,
            "tools.deny" | "tools.allow" => rules.tools.refusals(self.tool?).any(is_this),
            "tools.approve" => rules.tools.needs_approval(self.tool?),
            "resources.deny" | "resources.allow" => {
                (rules.resources.refusals(&UriReadings::of(target?))).any(is_this)
            }
            "paths.deny" => rules.paths.denies(&Location::of(target?), home),
            "paths.allow" => !rules.paths.allows(&Location::of(target?), home),
            "ssrf.only_domains" => !rules.ssrf.admits(target.and_then(Host::parse).as_ref()),
            "ssrf.domain" => rules.ssrf.blocks(&Host::parse(target?)?),
            _ => return None,
        })
    }
}
