//! `rate_limit`, and the rates that it and `sampling` are written in.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use super::error::Fault;
use super::tools::DenyList;
use super::typed::Named;
use crate::sanitise::printable;

/// Exactness takes the time of every call in the window, so the count bounds the memory.
const MAX_COUNT: u32 = 1_000_000;

const UNITS: [(&[&str], u64); 4] = [
    (&["s", "sec", "second"], 1000),
    (&["m", "min", "minute"], 60 * 1000),
    (&["h", "hr", "hour"], 60 * 60 * 1000),
    (&["d", "day"], 24 * 60 * 60 * 1000),
];

/// At most `count` in any `window_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: u32,
    pub window_ms: u64,
}

impl Rate {
    fn parse(text: &str) -> Option<Self> {
        let (count, window) = text.split_once('/')?;
        let count = count
            .trim()
            .parse()
            .ok()
            .filter(|count| (1..=MAX_COUNT).contains(count))?;
        let window = window.trim();
        let unit = window.trim_start_matches(|c: char| c.is_ascii_digit());
        let multiple: u16 = match window.strip_suffix(unit)? {
            "" => 1,
            digits => digits.parse().ok().filter(|multiple| *multiple > 0)?,
        };
        let is_unit = |name: &&str| {
            [Some(unit.trim()), unit.trim().strip_suffix('s')].contains(&Some(*name))
                && unit != "ms"
        };
        let (_, unit_ms) = UNITS.iter().find(|(names, _)| names.iter().any(is_unit))?;
        Some(Self {
            count,
            window_ms: u64::from(multiple) * unit_ms,
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut units = ["s", "min", "hour", "day"].into_iter().zip(UNITS);
        let unit = units.rfind(|(_, (_, ms))| self.window_ms.is_multiple_of(*ms));
        let (name, ms) = unit.map_or(("ms", 1), |(name, (_, ms))| (name, ms));
        match self.window_ms / ms {
            1 => write!(formatter, "{}/{name}", self.count),
            multiple => write!(formatter, "{}/{multiple}{name}", self.count),
        }
    }
}

/// One rate, or a list of them that must all hold.
#[derive(Clone, Debug, Default)]
pub struct Rates(pub Vec<Rate>);

impl Rates {
    pub(super) fn tighten(&mut self, later: &Self) {
        self.0.extend(&later.0);
        // Both of two rates with one window stay: other servers may share the higher one's count.
        self.0.sort_by_key(|rate| (rate.window_ms, rate.count));
        self.0.dedup();
    }
}

impl JsonSchema for Rates {
    fn schema_name() -> Cow<'static, str> {
        "Rates".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let units = UNITS.map(|(names, _)| names.join("|")).join("|");
        let pattern = format!("^ *[0-9]+ */ *[0-9]* *({units})s? *$");
        let rate = json_schema!({"type": "string", "pattern": pattern});
        json_schema!({
            "description": "A rate such as `60/min`, or a list of them that must all hold.",
            "anyOf": [rate, {"type": "array", "items": rate}],
        })
    }
}

impl<'de> Deserialize<'de> for Rates {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Rates {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a rate such as `60/min`, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let rate = Rate::parse(text).ok_or_else(|| {
            let form = "write 1 to 1000000 calls per `s`, `min`, `hour` or `day`, as in `60/min`";
            E::custom(format!("`{}` is not a rate: {form}", printable(text)))
        })?;
        Ok(Self(vec![rate]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Self(rates)) = list.next_element()? {
            self.0.extend(rates);
        }
        Ok(self)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RateLimitSource {
    /// One user's calls to all servers.
    pub user: Option<Rates>,
    /// One user's calls to this server.
    pub server: Option<Rates>,
    /// One user's calls to each tool that fits a pattern.
    pub tools: Option<Named<Rates>>,
}

/// The `rate_limit` section, compiled.
#[derive(Clone, Debug, Default)]
pub struct RateLimits {
    /// Counted over all the servers that have the same rate here.
    pub user: Rates,
    pub server: Rates,
    pub(super) tools: BTreeMap<String, (Arc<DenyList>, Rates)>,
}

impl RateLimits {
    pub(super) fn overlay(&mut self, source: &RateLimitSource) -> Result<(), Fault> {
        self.user = source.user.as_ref().unwrap_or(&self.user).clone();
        self.server = source.server.as_ref().unwrap_or(&self.server).clone();
        for (pattern, rates) in source.tools.iter().flat_map(|tools| &tools.0) {
            // Another spelling of a name must not escape its limit, as it does not a denial.
            let names = Arc::new(DenyList::compile(std::slice::from_ref(pattern))?);
            self.tools
                .insert(pattern.value.clone(), (names, rates.clone()));
        }
        Ok(())
    }

    pub(super) fn tighten(&mut self, later: &Self) {
        self.user.tighten(&later.user);
        self.server.tighten(&later.server);
        for (pattern, (names, rates)) in &later.tools {
            let entry = self.tools.entry(pattern.clone());
            let (_, own) = entry.or_insert_with(|| (Arc::clone(names), Rates::default()));
            own.tighten(rates);
        }
    }

    pub fn of_tool(&self, name: &str) -> impl Iterator<Item = Rate> {
        let matching = self
            .tools
            .values()
            .filter(move |(names, _)| names.denies(name));
        matching.flat_map(|(_, rates)| rates.0.iter().copied())
    }

    pub fn is_empty(&self) -> bool {
        self.user.0.is_empty() && self.server.0.is_empty() && self.tools.is_empty()
    }
}
