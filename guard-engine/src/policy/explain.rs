//! The merged result, in the policy's own keys.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::listed::{Join, LISTS};
use super::rates::Rates;
use super::{Approvals, Audit, OnFailure, Policy, Rules, own_name};
use crate::detect::values::PERSONAL;
use crate::model::Mode;

/// What a policy says of the whole host.
pub(super) struct Settings {
    pub mode: Mode,
    pub on_failure: OnFailure,
    pub untrusted: super::Untrusted,
    pub contact: Option<String>,
    pub audit: Audit,
    pub approvals: Approvals,
}

/// What is in force for one user and server.
#[derive(Debug, Serialize)]
pub struct Explanation {
    pub roles: Vec<String>,
    pub settings: Value,
    /// An allow list is given once for each layer that has one: a value must be on all.
    pub rules: Value,
    /// Those that can apply to this user and server.
    pub exceptions: Vec<Value>,
}

impl Policy {
    /// An empty `server` stands for any that the policy does not list.
    pub fn explain(&self, server: &str, user: &str, groups: &[String]) -> Explanation {
        let roles = self.roles_of(user, groups);
        let aliases = self.server_aliases(server, None);
        let exceptions = self.exceptions.iter();
        let settings = Settings {
            mode: self.mode_for(server, user, groups),
            ..self.settings()
        };
        let mut settings = settings.explain();
        super::sinks::explain(self.sinks(), &mut settings);
        Explanation {
            settings,
            rules: self.rules_for(server, &roles).explain(),
            exceptions: exceptions
                .filter(|exception| exception.is_for((server, &aliases), user, groups))
                .map(|exception| exception.typed.clone())
                .collect(),
            roles,
        }
    }

    /// Whether any layer or role has an entry for the server.
    pub fn lists_server(&self, server: &str) -> bool {
        let mut tiers = self.tiers();
        tiers.any(|tier| tier.servers.contains_key(own_name(server)))
    }

    /// The names of the layers that are in force, in order.
    pub fn layers(&self) -> impl Iterator<Item = &str> {
        let tiers = self.tiers();
        let own = tiers.filter(|tier| tier.origin.role.is_none());
        own.map(|tier| tier.origin.layer.name.as_str())
    }

    pub(super) fn settings(&self) -> Settings {
        Settings {
            mode: self.mode,
            on_failure: self.on_failure,
            untrusted: self.untrusted,
            contact: self.contact.clone(),
            audit: self.audit.clone(),
            approvals: self.approvals.clone(),
        }
    }
}

impl Settings {
    pub fn explain(&self) -> Value {
        const DAY: u64 = 24 * 60 * 60;
        let time = |time: Option<Duration>| match time {
            Some(time) if time.as_secs() >= DAY && time.as_secs().is_multiple_of(DAY) => {
                format!("{}d", time.as_secs() / DAY)
            }
            Some(time) => humantime::format_duration(time).to_string(),
            None => "never".into(),
        };
        let audit = &self.audit;
        json!({
            "mode": self.mode,
            "on_failure": self.on_failure,
            "remote": {"untrusted": self.untrusted},
            "contact": self.contact,
            "audit": {
                "sync": audit.sync,
                "on_error": audit.on_error,
                "rotate_size": audit.rotate_bytes.map_or(json!("never"), Value::from),
                "rotate_age": time(audit.rotate_age),
                "retention": time(audit.retention),
                "checkpoint_interval": time(audit.checkpoint_interval),
                "copy": audit.copy,
                "evidence": audit.evidence,
                "evidence_retention": time(Some(audit.evidence_retention)),
                "evidence_size": audit.evidence_bytes,
            },
            "approvals": {
                "group": self.approvals.group,
                "timeout": time(Some(self.approvals.timeout)),
            },
        })
    }
}

impl Rules {
    pub(super) fn explain(&self) -> Value {
        let rates = |rates: &Rates| Vec::from_iter(rates.0.iter().map(ToString::to_string));
        let tools = self.rate_limit.tools.iter();
        let tools: BTreeMap<_, _> = tools.map(|(name, limit)| (name, rates(&limit.1))).collect();
        let limits = self.arguments.0.iter().map(|limit| {
            json!({
                "tool": limit.tool,
                "name": limit.name,
                "required": limit.required,
                "max_length": limit.max_length,
                "pattern": limit.pattern.as_ref().map(|(typed, _)| typed),
            })
        });
        let Self {
            ssrf,
            paths,
            injection,
            sampling,
            ..
        } = self;
        let mut rules = json!({
            "launch": self.launch,
            "observe": self.observed.typed(),
            "tools": {},
            "resources": {},
            "paths": {
                "traversal": paths.traversal,
                "credentials": paths.credentials,
                "sensitive": paths.sensitive,
            },
            "ssrf": {
                "action": ssrf.action,
                "private": ssrf.private,
                "loopback": ssrf.loopback,
                "resolve": ssrf.resolve,
                "unresolved": ssrf.unresolved,
            },
            "injection": {
                "action": injection.action,
                "results": injection.results,
                "sensitivity": injection.sensitivity,
            },
            "arguments": Vec::from_iter(limits),
            "pii": self.explain_pii(),
            "secrets": self.values.secrets,
            "test_values": self.test_values,
            "poisoning": {"action": self.poisoning.action},
            "pins": self.pins.0,
            "sampling": {
                "action": sampling.action,
                "max_tokens": sampling.max_tokens,
                "rate": rates(&sampling.rate),
            },
            "elicitation": self.elicitation,
            "rate_limit": {
                "user": rates(&self.rate_limit.user),
                "server": rates(&self.rate_limit.server),
                "tools": tools,
            },
            "confine": self.confine.explain(),
            "compression": self.compression.explain(),
            "cache": self.cache.explain(),
            "cedar": self.cedar.explain(),
            "facts": self.facts.explain(),
            "provenance": self.provenance.explain(),
        });
        for (key, join, _) in LISTS {
            let lists = self.listed.get(key);
            let value = match join {
                Join::Intersect => json!(lists),
                Join::Replace | Join::Add => json!(lists.concat()),
            };
            if let Some((section, name)) = key.split_once('.')
                && let Some(Value::Object(section)) = rules.get_mut(section)
            {
                section.insert(name.into(), value);
            }
        }
        rules
    }

    fn explain_pii(&self) -> Map<String, Value> {
        let mut types = Map::new();
        for (name, actions) in &self.values.pii {
            let custom = self.values.custom_types().iter();
            let custom = custom.filter(|custom| custom.kind.name == **name);
            let patterns: Vec<_> = custom.map(|custom| custom.pattern.as_str()).collect();
            if !patterns.is_empty() || PERSONAL.iter().any(|kind| kind.name == **name) {
                let request = actions.request;
                let response = actions.response;
                let value = json!({"request": request, "response": response, "patterns": patterns});
                types.insert(name.clone(), value);
            }
        }
        types
    }
}

/// Each value that is not a mapping, under the dotted path to it.
pub fn flatten(value: &Value) -> BTreeMap<String, &Value> {
    let mut leaves = BTreeMap::new();
    for (key, value) in value.as_object().into_iter().flatten() {
        if value.is_object() {
            leaves.extend(
                flatten(value)
                    .into_iter()
                    .map(|(rest, leaf)| (format!("{key}.{rest}"), leaf)),
            )
        } else {
            leaves.extend([(key.clone(), value)])
        }
    }
    leaves
}
