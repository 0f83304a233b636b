//! The policy file as typed. A key that is left out, or left empty, is `None`.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::arguments::LimitSource;
use super::exceptions::ExceptionSource;
use super::injection::InjectionSource;
use super::paths::PathsSource;
use super::poisoning::PoisoningSource;
use super::rates::RateLimitSource;
use super::sampling::SamplingSource;
use super::selector::SelectorSource;
use super::ssrf::SsrfSource;
use super::values::{ActionsSource, PiiSource};
use super::{Launch, Mode, OnFailure, TestValues};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PolicySource {
    pub version: Option<Spanned<String>>,
    pub mode: Option<Mode>,
    pub on_failure: Option<OnFailure>,
    pub audit: Option<super::audit::AuditSource>,
    pub defaults: Option<Section>,
    pub servers: Option<Servers>,
    pub exceptions: Option<Vec<Spanned<ExceptionSource>>>,
}

/// `defaults`, or one server.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    #[serde(rename = "match")]
    pub selector: Option<Spanned<SelectorSource>>,
    pub launch: Option<Launch>,
    pub tools: Option<ListsSource>,
    pub resources: Option<ListsSource>,
    pub pii: Option<PiiSource>,
    pub secrets: Option<ActionsSource>,
    pub rate_limit: Option<RateLimitSource>,
    pub sampling: Option<SamplingSource>,
    pub pins: Option<super::Enforcement>,
    pub test_values: Option<TestValues>,
    pub injection: Option<InjectionSource>,
    pub ssrf: Option<SsrfSource>,
    pub paths: Option<PathsSource>,
    pub arguments: Option<Vec<LimitSource>>,
    pub poisoning: Option<PoisoningSource>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListsSource {
    pub allow: Option<Vec<Spanned<String>>>,
    pub deny: Option<Vec<Spanned<String>>>,
}

/// The servers in the file's order, which decides between two that match one process.
#[derive(Default)]
pub(super) struct Servers(pub Vec<(Spanned<String>, Section)>);

impl<'de> Deserialize<'de> for Servers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Servers {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping from each server's name to its rules")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, section)) = map.next_entry::<_, Option<Section>>()? {
            self.0.push((name, section.unwrap_or_default()));
        }
        Ok(self)
    }
}
