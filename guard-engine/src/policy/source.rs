//! The policy file as typed. A key that is left out, or left empty, is `None`.

use serde::Deserialize;

use super::approvals::ApprovalsSource;
use super::arguments::LimitSource;
use super::cedar::CedarSource;
use super::exceptions::ExceptionSource;
use super::extends::ExtendsSource;
use super::facts::FactsSource;
use super::injection::InjectionSource;
use super::lists::ListSource;
use super::paths::PathsSource;
use super::poisoning::PoisoningSource;
use super::provenance::ProvenanceSource;
use super::rates::RateLimitSource;
use super::sampling::SamplingSource;
use super::selector::SelectorSource;
use super::ssrf::SsrfSource;
use super::tools::ToolsSource;
use super::typed::{Named, Spanned};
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
    /// In the file's order, which decides between two that match one process.
    pub servers: Option<Named<Section>>,
    pub lists: Option<Named<ListSource>>,
    pub approvals: Option<ApprovalsSource>,
    pub extends: Option<Spanned<ExtendsSource>>,
    pub exceptions: Option<Vec<Spanned<ExceptionSource>>>,
}

/// `defaults`, or one server.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    #[serde(rename = "match")]
    pub selector: Option<Spanned<SelectorSource>>,
    pub launch: Option<Launch>,
    pub tools: Option<ToolsSource>,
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
    pub cedar: Option<CedarSource>,
    pub facts: Option<FactsSource>,
    pub provenance: Option<ProvenanceSource>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListsSource {
    pub allow: Option<Vec<Spanned<String>>>,
    pub deny: Option<Vec<Spanned<String>>>,
}
