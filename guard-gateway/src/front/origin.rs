//! Keeps web pages out: `Host` against DNS rebinding, `Origin` against other sites.

use std::{net::IpAddr, sync::LazyLock};

use guard_engine::{GatewayAccess, OAuth};
use hyper::{
    HeaderMap, header,
    header::HeaderValue,
    http::{request::Parts, uri::Authority},
};
use reqwest::Url;

use super::{refusal::Reason, socket::Reach};

static HOST_NAME: LazyLock<Option<String>> = LazyLock::new(|| {
    let name = nix::unistd::gethostname().ok()?;
    Some(name.to_str()?.to_ascii_lowercase())
});

/// The host and port that the request was sent to.
pub fn check_host(head: &Parts, access: &GatewayAccess, reach: Reach) -> Result<Authority, Reason> {
    let mut values = head.headers.get_all(header::HOST).iter();
    let (Some(value), None) = (values.next(), values.next()) else {
        return Err(Reason::Framing);
    };
    // No browser reaches a Unix socket, and its clients put anything here.
    if reach == Reach::Unix && access.allowed_hosts.is_none() {
        return Ok(Authority::from_static("localhost"));
    }
    let sent = Authority::try_from(value.as_bytes()).map_err(|_| Reason::Host)?;
    if sent.as_str().contains('@')
        || head
            .uri
            .authority()
            .is_some_and(|authority| *authority != sent)
    {
        return Err(Reason::Host);
    }
    let host = sent.host().trim_end_matches('.').to_ascii_lowercase();
    // Rebinding needs a name, so an address is safe.
    let is_own = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => reach == Reach::Network || address.to_canonical().is_loopback(),
        Err(_) => {
            host == "localhost" || (reach == Reach::Network && HOST_NAME.as_ref() == Some(&host))
        }
    };
    let is_listed = access.allowed_hosts.iter().flatten().any(|pattern| {
        (pattern.strip_prefix('*')).map_or(*pattern == host, |ending| host.ends_with(ending))
    });
    let is_resource = || {
        let resource = access
            .oauth
            .as_ref()
            .and_then(|oauth| oauth.resource.as_deref());
        resource.is_some_and(|resource| {
            Url::parse(resource).is_ok_and(|url| url.host_str() == Some(&host))
        })
    };
    (is_own || is_listed || is_resource())
        .then_some(sent)
        .ok_or(Reason::Host)
}

/// The origin, if it is a listed one, whose pages may read the answers.
pub fn check_origin(
    head: &Parts,
    access: &GatewayAccess,
    host: &Authority,
) -> Result<Option<HeaderValue>, Reason> {
    let value = match Vec::from_iter(head.headers.get_all(header::ORIGIN))[..] {
        [] => return Ok(None),
        [only] => only,
        _ => return Err(Reason::Origin),
    };
    let origin = value.to_str().unwrap_or_default().to_ascii_lowercase();
    if let Some(listed) = &access.allowed_origins {
        return listed
            .contains(&origin)
            .then(|| Some(value.clone()))
            .ok_or(Reason::Origin);
    }
    let is_same = origin
        .split_once("://")
        .is_some_and(|(_, authority)| host == authority);
    let is_local = Url::parse(&origin).is_ok_and(|url| OAuth::is_on_loopback(&url));
    (is_same || is_local).then_some(None).ok_or(Reason::Origin)
}

/// Adds what a browser needs to let a listed page call. `asked` names the headers of a preflight.
pub fn share_with(origin: HeaderValue, asked: Option<HeaderValue>, headers: &mut HeaderMap) {
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.extend(asked.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names)));
    let fixed = [
        (header::VARY, "origin"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            "mcp-session-id, www-authenticate",
        ),
    ];
    headers.extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
}
