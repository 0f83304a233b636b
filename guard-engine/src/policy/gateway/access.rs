//! Who may call the gateway, and from where.

use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::{GatewayLimits, GatewaySource, OAuth};
use crate::model::Digest;
use crate::policy::error::Fault;
use crate::policy::typed::Spanned;
use crate::policy::units::expiry_ms;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApiKeySource {
    /// The name that rules and receipts use for whoever holds the key.
    user: Spanned<String>,
    /// The key's SHA-256 digest, in hex.
    sha256: Spanned<String>,
    /// Groups, which `roles` can select on.
    groups: Option<Vec<String>>,
    /// When the key stops working, in UTC: after the day `2030-01-31`, or at `2030-01-31T12:00:00Z`.
    expires: Option<Spanned<String>>,
}

/// A key that a caller of the gateway may send, known by its digest, and whom it stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiKey {
    pub user: String,
    pub sha256: [u8; 32],
    pub groups: Vec<String>,
    /// Unix time, in seconds.
    pub expires: Option<u64>,
}

/// The local accounts that may call the gateway with no key or token.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "")]
pub struct LocalCallers {
    /// Account names.
    pub users: Option<Vec<String>>,
    /// Group names.
    pub groups: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsSource {
    /// The absolute path of a PEM file with the certificate, then its intermediates.
    certificate: Spanned<String>,
    /// The absolute path of a PEM file with the private key.
    key: Spanned<String>,
}

/// The paths of the gateway's certificate and private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub certificate: String,
    pub key: String,
}

/// Who may call the gateway, from where, and within which limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GatewayAccess {
    /// An empty list admits nobody, which is not the same as having none.
    pub api_keys: Option<Vec<ApiKey>>,
    pub oauth: Option<OAuth>,
    pub local_callers: Option<LocalCallers>,
    pub tls: Option<TlsFiles>,
    /// In lower case. `*` is any, and `*.name` any below that name.
    pub allowed_hosts: Option<Vec<String>>,
    /// As a browser spells them.
    pub allowed_origins: Option<Vec<String>>,
    pub limits: GatewayLimits,
}

impl GatewayAccess {
    pub(super) fn compile(source: &GatewaySource) -> Result<Self, Fault> {
        let each = |list: &Option<Vec<_>>, parse: fn(&Spanned<String>) -> _| {
            let parsed = list
                .as_ref()
                .map(|entries| entries.iter().map(parse).collect());
            Option::<Result<Vec<String>, Fault>>::transpose(parsed)
        };
        let limits = source.limits.as_ref().map(GatewayLimits::compile);
        Ok(Self {
            api_keys: source.api_keys.as_deref().map(api_keys).transpose()?,
            oauth: source.oauth.as_ref().map(OAuth::compile).transpose()?,
            local_callers: source.local_callers.clone(),
            tls: source.tls.as_ref().map(tls_files).transpose()?,
            allowed_hosts: each(&source.allowed_hosts, host)?,
            allowed_origins: each(&source.allowed_origins, origin)?,
            limits: limits.transpose()?.unwrap_or_default(),
        })
    }

    pub fn takes_bearers(&self) -> bool {
        self.api_keys.is_some() || self.oauth.is_some()
    }
}

impl LocalCallers {
    pub fn admit(&self, user: &str, groups: &[String]) -> bool {
        self.users.iter().flatten().any(|listed| listed == user)
            || self
                .groups
                .iter()
                .flatten()
                .any(|group| groups.contains(group))
    }
}

fn api_keys(sources: &[ApiKeySource]) -> Result<Vec<ApiKey>, Fault> {
    let mut seen = std::collections::HashSet::new();
    let compile = |source: &ApiKeySource| {
        // No error quotes the value, which may be the key itself.
        let fault = |cause| Err(Fault::at(&source.sha256, cause));
        let digits = source.sha256.value.trim();
        let mut sha256 = [0; 32];
        if hex::decode_to_slice(digits, &mut sha256).is_err() {
            return fault("expected the key's digest, 64 hex digits: printf %s KEY | sha256sum");
        }
        let is_of = |key| digits.eq_ignore_ascii_case(&Digest::of(key).to_string());
        if is_of("") || is_of("\n") {
            return fault("this is the digest of an empty key");
        }
        if !seen.insert(sha256) {
            return fault("an earlier key has the same digest");
        }
        if source.user.value.trim().is_empty() {
            return Err(Fault::at(&source.user, "expected a user's name"));
        }
        Ok(ApiKey {
            user: source.user.value.clone(),
            sha256,
            groups: source.groups.clone().unwrap_or_default(),
            expires: (source.expires.as_ref().map(expiry_ms).transpose()?).map(|ms| ms / 1000),
        })
    };
    sources.iter().map(compile).collect()
}

fn tls_files(source: &TlsSource) -> Result<TlsFiles, Fault> {
    let absolute = |path: &Spanned<String>| {
        if path.value.starts_with('/') {
            Ok(path.value.clone())
        } else {
            Err(Fault::at(path, "expected an absolute path"))
        }
    };
    Ok(TlsFiles {
        certificate: absolute(&source.certificate)?,
        key: absolute(&source.key)?,
    })
}

fn host(text: &Spanned<String>) -> Result<String, Fault> {
    let name = text.value.strip_prefix("*.").unwrap_or(&text.value);
    let wildcard = text.value.strip_suffix(name).unwrap_or_default();
    match Host::parse(name.trim_end_matches('.')) {
        Ok(host) if text.value == "*" || !name.contains('*') => Ok(format!("{wildcard}{host}")),
        _ => Err(Fault::at(
            text,
            "expected a host with no scheme or port, such as `mcp.example.com` or `*.example.com`",
        )),
    }
}

fn origin(text: &Spanned<String>) -> Result<String, Fault> {
    let is_bare = |url: &Url| {
        url.has_host()
            && matches!(url.path(), "" | "/")
            && !text.value.contains(['*', '?', '#', '@'])
    };
    let cause = "expected an origin with no path or wildcard, such as `https://app.example.com`";
    let url = Url::parse(&text.value).ok().filter(is_bare);
    let url = url.ok_or_else(|| Fault::at(text, cause))?;
    Ok(url.as_str().trim_end_matches('/').to_ascii_lowercase())
}
