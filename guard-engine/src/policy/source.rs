//! The policy file as typed. A key that is left out, or left empty, is `None`.

use schemars::JsonSchema;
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
use super::{Launch, OnFailure, TestValues};
use crate::model::Mode;

/// A policy for guard-agent.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "guard-agent policy", extend("required" = ["version"]))]
pub(super) struct LayerSource {
    /// The version of this format.
    #[schemars(schema_with = "super::schema::version")]
    pub version: Option<Spanned<String>>,
    /// The base that this file tightens.
    #[serde(default, deserialize_with = "super::typed::not_empty")]
    #[schemars(with = "Option<ExtendsSource>")]
    pub extends: Option<Spanned<ExtendsSource>>,
    /// Later layers, users' own files included, are ignored.
    pub locked: Option<Spanned<bool>>,
    /// Whether decisions are carried out, or only recorded.
    pub mode: Option<Spanned<Mode>>,
    /// What happens to a server that cannot be put behind the relay.
    pub on_failure: Option<Spanned<OnFailure>>,
    /// Clients' own connections to remote servers.
    pub remote: Option<Spanned<super::remote::RemoteSource>>,
    /// Whom to ask about a refusal, such as a URL or a channel. Each refusal shows it.
    pub contact: Option<Spanned<String>>,
    /// How receipts are kept.
    pub audit: Option<Spanned<super::audit::AuditSource>>,
    /// Webhooks that are told of holds, blocks and gaps.
    pub notify: Option<Vec<Spanned<super::sinks::WebhookSource>>>,
    /// Who may let a held message through, and how long it waits.
    pub approvals: Option<Spanned<ApprovalsSource>>,
    /// The servers behind `guard-agent gateway`, and who may call it. Only one layer may have it.
    pub gateway: Option<Spanned<super::gateway::GatewaySource>>,
    /// Named sets of values, for Cedar and provenance.
    pub lists: Option<Named<ListSource>>,
    /// Rules for every server, listed or not.
    pub defaults: Option<Section>,
    /// Rules for one server, by name. Of two that match one process, the first wins, unless the other denies its launch.
    pub servers: Option<Named<Section>>,
    /// Stricter rules for some users and groups, by the role's name.
    pub roles: Option<Named<RoleSource>>,
    /// Where a rule does not apply. Only the first layer's count.
    pub exceptions: Option<Vec<Spanned<ExceptionSource>>>,
}

/// Stricter rules for some users.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RoleSource {
    /// Patterns for the names of the users who have the role.
    pub users: Option<Vec<Spanned<String>>>,
    /// Patterns for the names of the groups whose members have it.
    pub groups: Option<Vec<Spanned<String>>>,
    /// The mode for these users, in place of the host's. Only the first layer may say `observe`.
    pub mode: Option<Mode>,
    /// Rules for every server.
    pub defaults: Option<Section>,
    /// Rules for one server, by name.
    pub servers: Option<Named<Section>>,
}

impl LayerSource {
    /// Every `defaults` and every server's entry, those of roles included.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        let roles = self.roles.iter().flat_map(|roles| &roles.0);
        let roles = roles.map(|(_, role)| (&role.defaults, &role.servers));
        let all = [(&self.defaults, &self.servers)].into_iter().chain(roles);
        all.flat_map(|(defaults, servers)| {
            let servers = servers.iter().flat_map(|servers| &servers.0);
            defaults.iter().chain(servers.map(|(_, section)| section))
        })
    }

    pub fn untrusted(&self) -> Option<super::Untrusted> {
        self.remote.as_ref()?.value.untrusted
    }

    pub fn is_locked(&self) -> bool {
        self.locked.as_ref().is_some_and(|locked| locked.value)
    }
}

/// The rules of `defaults`, or of one server.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    /// Which processes or URLs a server's entry is for. Without it, the package or program of that name.
    #[serde(rename = "match")]
    pub selector: Option<Spanned<SelectorSource>>,
    /// Under a server, its mode, in place of a role's or the host's. Only the first layer may say
    /// `observe`.
    pub mode: Option<Spanned<Mode>>,
    /// Whether the server may run at all, or be connected to if it is remote.
    pub launch: Option<Launch>,
    /// Rules that are recorded and not acted on, by globs on their ids. Only the first layer's count.
    pub observe: Option<Vec<Spanned<String>>>,
    /// Which tools may be called. A pattern is a glob, or a regex between slashes.
    pub tools: Option<ToolsSource>,
    /// Which resources may be read, by URI.
    pub resources: Option<ListsSource>,
    /// Personal data: `email`, `phone`, `ssn`, `credit_card`, `iban`, or a type of your own.
    pub pii: Option<PiiSource>,
    /// Keys, tokens and passwords.
    pub secrets: Option<ActionsSource>,
    /// How many calls a user may make.
    pub rate_limit: Option<RateLimitSource>,
    /// Whether the server may send its own prompts to the client's model.
    pub sampling: Option<SamplingSource>,
    /// What the server may ask the user to open or to type.
    pub elicitation: Option<super::elicitation::ElicitationSource>,
    /// For a tool or skill whose definition has changed since it was first seen.
    pub pins: Option<super::Enforcement>,
    /// Whether published test cards, sample SSNs and example keys count as real.
    pub test_values: Option<TestValues>,
    /// Injection in arguments and in results.
    pub injection: Option<InjectionSource>,
    /// Where an argument may make the server connect.
    pub ssrf: Option<SsrfSource>,
    /// Which files an argument may make the server open.
    pub paths: Option<PathsSource>,
    /// Limits on single arguments of some tools.
    pub arguments: Option<Vec<LimitSource>>,
    /// Tools, prompts and resources whose definitions mislead the model.
    pub poisoning: Option<PoisoningSource>,
    /// Files of Cedar policies. Paths are relative to this file.
    pub cedar: Option<CedarSource>,
    /// Values to remember from earlier calls and results, for Cedar.
    pub facts: Option<FactsSource>,
    /// Rules on where the values in a call came from.
    pub provenance: Option<ProvenanceSource>,
    /// What the kernel lets the server's own code open and connect to.
    pub confine: Option<super::confine::ConfineSource>,
    /// How much smaller the list of tools is made for the model.
    pub compression: Option<super::compression::CompressionSource>,
    /// Whether a repeated call that only reads is answered with its last result.
    pub cache: Option<super::cache::CacheSource>,
}

impl Section {
    pub fn mode(&self) -> Option<Mode> {
        self.mode.as_ref().map(|mode| mode.value)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListsSource {
    /// Any other resource is refused.
    pub allow: Option<Vec<Spanned<String>>>,
    /// These are refused, and hidden from the lists of resources.
    pub deny: Option<Vec<Spanned<String>>>,
}
