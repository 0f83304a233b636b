//! `cache`. It changes no decision, so a later layer may turn it on.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::Fault;
use super::form::Either;
use super::patterns::Names;
use super::source::Section;
use super::typed::Spanned;
use super::units::{DAY, size, time};

const DEFAULT_TTL: Duration = Duration::from_secs(30);
const MAX_TTL: Duration = DAY;
const DEFAULT_BYTES: u64 = 4 << 20;
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Switch {
    Off,
    On,
}

/// The `cache` key as typed.
pub(super) type CacheSource = Either<Switch, CacheKeys>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CacheKeys {
    /// Tools whose results are kept, whatever their annotations say.
    tools: Option<Vec<Spanned<String>>>,
    /// Whether those of tools that are marked read-only are kept too.
    read_only: Option<bool>,
    /// Tools whose results are never kept.
    except: Option<Vec<Spanned<String>>>,
    /// How long a result is kept, such as `30s`.
    ttl: Option<Spanned<String>>,
    /// The most that one session keeps, such as `4MiB`.
    size: Option<Spanned<String>>,
}

/// The `cache` section, compiled: which results are kept, and for how long.
#[derive(Clone, Debug, Default)]
pub struct CacheRules {
    switch: Option<Switch>,
    tools: Names,
    except: Names,
    read_only: Option<bool>,
    ttl: Option<Duration>,
    bytes: Option<u64>,
}

impl CacheRules {
    pub(super) fn overlay(&mut self, source: &CacheSource) -> Result<(), Fault> {
        self.switch = Some(match source {
            Either::Word(switch) => *switch,
            _ => Switch::On,
        });
        let Either::Keys(keys) = source else {
            return Ok(());
        };
        self.tools.overlay(keys.tools.as_ref())?;
        self.except.overlay(keys.except.as_ref())?;
        self.read_only = keys.read_only.or(self.read_only);
        if let Some(text) = &keys.ttl {
            let ttl = time(&text.value, Duration::ZERO..=MAX_TTL);
            let cause = "expected a time of up to a day, such as `30s`";
            self.ttl = Some(ttl.ok_or_else(|| Fault::at(text, cause))?);
        }
        if let Some(text) = &keys.size {
            let bytes = size(&text.value).filter(|bytes| *bytes <= MAX_BYTES);
            let cause = "expected a size from 4KiB to 64MiB, such as `4MiB`";
            self.bytes = Some(bytes.ok_or_else(|| Fault::at(text, cause))?);
        }
        Ok(())
    }

    /// The first layer to have the key settles it, except that any may turn it off.
    pub(super) fn tighten(&mut self, later: &Self) {
        if self.switch.is_none() || later.switch == Some(Switch::Off) {
            self.clone_from(later);
        }
    }

    pub fn is_on(&self) -> bool {
        self.switch == Some(Switch::On)
    }

    pub fn covers(&self, tool: &str, is_read_only: bool) -> bool {
        let is_wanted = self.tools.has(tool) || (is_read_only && self.read_only.unwrap_or(true));
        self.is_on() && is_wanted && !self.except.has(tool)
    }

    pub fn ttl_ms(&self) -> u64 {
        self.ttl.unwrap_or(DEFAULT_TTL).as_millis() as u64
    }

    pub fn capacity(&self) -> usize {
        self.bytes.unwrap_or(DEFAULT_BYTES) as usize
    }

    pub(super) fn explain(&self) -> Value {
        if !self.is_on() {
            return "off".into();
        }
        json!({
            "tools": self.tools.typed(),
            "read_only": self.read_only.unwrap_or(true),
            "except": self.except.typed(),
            "ttl": humantime::format_duration(Duration::from_millis(self.ttl_ms())).to_string(),
            "size": self.capacity(),
        })
    }
}

/// The patterns under a section's `cache`.
pub(super) fn patterns(section: &Section) -> impl Iterator<Item = &Spanned<String>> {
    let lists = match &section.cache {
        Some(Either::Keys(keys)) => [keys.tools.as_ref(), keys.except.as_ref()],
        _ => [None; 2],
    };
    lists.into_iter().flatten().flatten()
}
