//! Checks an OAuth access token, and reads a caller from its claims.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use guard_engine::{Digest, OAuth};
use jsonwebtoken::{Algorithm, Validation, errors::ErrorKind};
use serde::Deserialize;
use serde_json::Value;

use super::{
    credentials::{Basis, Grant},
    issuer::{Issuer, Key},
    refusal::Reason,
};
use crate::caller::Caller;

/// Headers that carry or point to a key (`jwk`, `jku`, `x5u`) are the sender's word, and not read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    crit: Option<Value>,
}

pub async fn verify(token: &str, oauth: &OAuth, issuer: &Issuer) -> Result<Grant, Reason> {
    let header = header(token).ok_or(Reason::Malformed)?;
    let algorithm = header.alg.parse::<Algorithm>().ok();
    let algorithm = algorithm.filter(|_| oauth.algorithms.contains(&header.alg));
    let mut rules = Validation::new(algorithm.ok_or(Reason::Algorithm)?);
    rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    rules.set_issuer(&[&oauth.issuer]);
    rules.set_audience(&[&oauth.audience]);
    rules.validate_nbf = true;
    rules.leeway = oauth.clock_skew.as_secs();
    let attempt = || {
        signed_claims(
            token,
            &header,
            &rules,
            &issuer.keys().ok_or(Reason::NoKeys)?,
        )
    };
    let claims = match attempt() {
        // The issuer may have a new key.
        Err(Reason::Signature | Reason::NoKeys) => {
            issuer.refetch().await;
            attempt()?
        }
        result => result?,
    };
    if !is_access_token(&header, &claims) {
        return Err(Reason::Claims);
    }
    grant(&claims, oauth)
}

/// Many issuers give an access token no type of its own (RFC 9068), so only a token that is marked
/// as something else is refused. A logout token need have no type, but always has `events`.
fn is_access_token(header: &Header, claims: &Value) -> bool {
    let kind = header.typ.as_deref().unwrap_or_default();
    let kind = kind.trim().to_ascii_lowercase();
    let kind = kind.strip_prefix("application/").unwrap_or(&kind);
    let is_event = claims.get("events").is_some_and(Value::is_object);
    (kind == "at+jwt" || !kind.contains('+')) && !is_event
}

fn header(token: &str) -> Option<Header> {
    let [header, _, _] = token.splitn(4, '.').collect::<Vec<_>>()[..] else {
        return None;
    };
    let header: Header =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(header).ok()?).ok()?;
    // No extension is understood, so one that is critical voids the token.
    header.crit.is_none().then_some(header)
}

fn signed_claims(
    token: &str,
    header: &Header,
    rules: &Validation,
    keys: &[Key],
) -> Result<Value, Reason> {
    let fits = |key: &&Key| {
        (header.kid.is_none() || key.id.is_none() || key.id == header.kid)
            && key
                .algorithm
                .as_ref()
                .is_none_or(|algorithm| *algorithm == header.alg)
            && rules
                .algorithms
                .iter()
                .all(|algorithm| algorithm.family() == key.public.family())
    };
    for key in keys.iter().filter(fits) {
        let error = match jsonwebtoken::decode(token, &key.public, rules) {
            Ok(token) => return Ok(token.claims),
            Err(error) => error.into_kind(),
        };
        return Err(match error {
            ErrorKind::ExpiredSignature => Reason::Expired,
            ErrorKind::ImmatureSignature => Reason::NotYetValid,
            ErrorKind::InvalidAudience => Reason::Audience,
            ErrorKind::InvalidIssuer => Reason::Issuer,
            ErrorKind::MissingRequiredClaim(_) | ErrorKind::InvalidClaimFormat(_) => Reason::Claims,
            ErrorKind::Base64(_) | ErrorKind::Json(_) | ErrorKind::Utf8(_) => Reason::Malformed,
            _ => continue,
        });
    }
    Err(Reason::Signature)
}

fn grant(claims: &Value, oauth: &OAuth) -> Result<Grant, Reason> {
    let text = |name| {
        let text = claim(claims, name).and_then(Value::as_str);
        text.filter(|text| !text.is_empty()).ok_or(Reason::Claims)
    };
    // Some issuers let people type in any address.
    let is_unverified = claims
        .get("email_verified")
        .is_some_and(|verified| verified == false || verified == "false");
    // A token that is bound to a key is not a bearer's, and that proof is not checked here.
    if (oauth.user_claim == "email" && is_unverified) || claims.get("cnf").is_some() {
        return Err(Reason::Claims);
    }
    let issuer = text("iss")?;
    let subject = text("sub")?;
    let user = text(&oauth.user_claim)?;
    let scopes = [strings(claims.get("scope"))?, strings(claims.get("scp"))?].concat();
    let scopes: Vec<_> = scopes.iter().flat_map(|list| list.split(' ')).collect();
    if !oauth
        .scopes
        .iter()
        .all(|scope| scopes.contains(&scope.as_str()))
    {
        return Err(Reason::Scope);
    }
    // A role may exist to restrict, so groups that are kept elsewhere are not read as none.
    let is_elsewhere =
        (claims.get("_claim_names")).is_some_and(|names| names.get(&oauth.groups_claim).is_some());
    // Entra says this in place of `groups` when they would not fit.
    let is_left_out = oauth.groups_claim == "groups"
        && (claims.get("hasgroups")).is_some_and(|flag| flag == true || flag == "true");
    if is_elsewhere || is_left_out {
        return Err(Reason::Claims);
    }
    let groups = strings(claim(claims, &oauth.groups_claim))?;
    let prefixed = |name: &str| format!("{}{name}", oauth.prefix);
    let expiry = claims
        .get("exp")
        .and_then(Value::as_f64)
        .ok_or(Reason::Claims)?;
    Ok(Grant {
        caller: Caller {
            // No issuer's URL has a space in it.
            key: format!("token:{}", Digest::of(format!("{issuer} {subject}"))),
            user: prefixed(user),
            groups: groups.into_iter().map(prefixed).collect(),
            uid: None,
            pid: None,
        },
        basis: Basis::Token(Box::new(oauth.clone())),
        until: Some((expiry as u64).saturating_add(oauth.clock_skew.as_secs())),
    })
}

/// A name that is no claim as it stands, such as a URL would be, is a path with dots.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    let nested = || {
        name.split('.')
            .try_fold(claims, |value, step| value.get(step))
    };
    claims.get(name).or_else(nested)
}

fn strings(claim: Option<&Value>) -> Result<Vec<&str>, Reason> {
    let items = match claim {
        None | Some(Value::Null) => &[],
        Some(Value::Array(items)) => items.as_slice(),
        Some(one) => std::slice::from_ref(one),
    };
    items
        .iter()
        .map(|item| item.as_str().ok_or(Reason::Claims))
        .collect()
}
