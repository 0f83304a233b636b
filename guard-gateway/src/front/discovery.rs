//! Tells a client where to get a token: RFC 9728's metadata, and the challenge that points to it.

use guard_engine::{Cleared, GatewayAccess, OAuth, Unjudged};
use guard_worker::http::OutgoingBody;
use hyper::{Response, StatusCode, header::HeaderValue};
use reqwest::Url;
use serde_json::{Map, json};

use super::refusal::Reason;

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// `reached` is the endpoint's URL as the request spelled it.
pub fn metadata(oauth: &OAuth, reached: &str) -> Response<OutgoingBody> {
    let mut fields = Map::new();
    let mut add = |name: &str, value| fields.insert(name.into(), value);
    add(
        "resource",
        json!(oauth.resource.as_deref().unwrap_or(reached)),
    );
    add("authorization_servers", json!([oauth.issuer]));
    add("bearer_methods_supported", json!(["header"]));
    if !oauth.scopes.is_empty() {
        add("scopes_supported", json!(oauth.scopes));
    }
    let document = Cleared::unjudged(json!(fields).to_string(), Unjudged::NotMcp);
    OutgoingBody::json(StatusCode::OK, document)
}

/// The `WWW-Authenticate` header, if other credentials could help.
pub fn challenge(reason: Reason, access: &GatewayAccess, reached: &str) -> Option<HeaderValue> {
    let mut fields = vec![("realm", "guard-agent".to_owned())];
    let error = match reason {
        Reason::Missing => None,
        Reason::Scope => Some("insufficient_scope"),
        _ if reason.status() == StatusCode::UNAUTHORIZED => Some("invalid_token"),
        _ => return None,
    };
    if let Some(error) = error {
        fields.extend([
            ("error", error.into()),
            ("error_description", reason.words().into()),
        ]);
    }
    if let Some(oauth) = &access.oauth {
        if let Ok(resource) = Url::parse(oauth.resource.as_deref().unwrap_or(reached)) {
            let origin = resource.origin().ascii_serialization();
            let path = resource.path().trim_end_matches('/');
            fields.push((
                "resource_metadata",
                format!("{origin}{METADATA_PATH}{path}"),
            ));
        }
        if !oauth.scopes.is_empty() {
            fields.push(("scope", oauth.scopes.join(" ")));
        }
    }
    let fields = fields
        .iter()
        .map(|(name, value)| format!("{name}=\"{value}\""));
    format!("Bearer {}", Vec::from_iter(fields).join(", "))
        .parse()
        .ok()
}
