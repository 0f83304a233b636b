//! Finds out who is calling: by API key, by token, or from the kernel.

use aws_lc_rs::{constant_time, digest};
use guard_engine::{ApiKey, Digest, GatewayAccess, OAuth};
use guard_host::{clock::unix_ms, identity::Identity};
use hyper::{HeaderMap, header::AUTHORIZATION};
use nix::unistd::Pid;

use super::{
    FrontState, connection::Connection, peer::Peer, refusal::Reason, socket::Reach, token,
};
use crate::caller::Caller;

/// A caller, and what has to stay true for its request to go on.
pub struct Grant {
    pub caller: Caller,
    pub basis: Basis,
    /// Unix time, in seconds.
    pub until: Option<u64>,
}

/// What a caller proved its identity with.
pub enum Basis {
    Key(ApiKey),
    Token(Box<OAuth>),
    Account,
}

pub async fn authenticate(
    connection: &Connection,
    access: &GatewayAccess,
    headers: &HeaderMap,
) -> Result<Grant, Reason> {
    if !access.takes_bearers() || !headers.contains_key(AUTHORIZATION) {
        return by_account(connection, access).await;
    }
    let bearer = bearer(headers).ok_or(Reason::Malformed)?;
    let keys = access.api_keys.as_deref();
    match (find_key(keys.unwrap_or_default(), bearer), &access.oauth) {
        (Some(key), _) => by_key(key),
        (None, Some(oauth)) if keys.is_none() || bearer.contains('.') => {
            token::verify(bearer, oauth, &connection.front.issuer(oauth)).await
        }
        (None, _) => Err(Reason::UnknownKey),
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let (Some(only), None) = (values.next(), values.next()) else {
        return None;
    };
    let (scheme, bearer) = only.to_str().ok()?.split_once(' ')?;
    let bearer = bearer.trim_ascii();
    (scheme.eq_ignore_ascii_case("bearer") && !bearer.is_empty()).then_some(bearer)
}

/// Takes the same time whichever key matches, and however much of one does.
fn find_key<'a>(keys: &'a [ApiKey], bearer: &str) -> Option<&'a ApiKey> {
    let sent = digest::digest(&digest::SHA256, bearer.as_bytes());
    keys.iter().fold(None, |found, key| {
        let is_equal = constant_time::verify_slices_are_equal(&key.sha256, sent.as_ref()).is_ok();
        is_equal.then_some(key).or(found)
    })
}

fn by_key(key: &ApiKey) -> Result<Grant, Reason> {
    if has_passed(key.expires) {
        return Err(Reason::Expired);
    }
    Ok(Grant {
        caller: Caller {
            key: format!("key:{}", Digest::of(key.sha256)),
            user: key.user.clone(),
            groups: key.groups.clone(),
            uid: None,
            pid: None,
        },
        basis: Basis::Key(key.clone()),
        until: key.expires,
    })
}

async fn by_account(connection: &Connection, access: &GatewayAccess) -> Result<Grant, Reason> {
    let front = &connection.front;
    if front.reach == Reach::Network
        || (front.is_restricted.get() && access.local_callers.is_none())
    {
        return Err(Reason::Missing);
    }
    let caller = match connection.peer {
        Peer::Local { uid, pid } => {
            let account = connection.account.get_or_try_init(|| account(uid, pid));
            account.await?.clone()
        }
        Peer::Anonymous => Caller {
            key: "anonymous".into(),
            user: "anonymous".into(),
            groups: Vec::new(),
            uid: None,
            pid: None,
        },
        Peer::Address(_) => return Err(Reason::Missing),
    };
    let grant = Grant {
        caller,
        basis: Basis::Account,
        until: None,
    };
    if front.is_still_valid(&grant, access) {
        Ok(grant)
    } else if access.takes_bearers() {
        // A client looks for credentials only after a 401.
        Err(Reason::Missing)
    } else {
        Err(Reason::Account)
    }
}

async fn account(uid: u32, pid: Option<i32>) -> Result<Caller, Reason> {
    // The account may be in a directory across the network.
    let identity = tokio::task::spawn_blocking(move || Identity::bare(Pid::this(), uid, ""));
    let Identity { user, groups, .. } = identity.await.map_err(|_| Reason::Account)?;
    Ok(Caller {
        key: format!("uid:{uid}"),
        user,
        groups,
        uid: Some(uid),
        pid,
    })
}

fn has_passed(moment: Option<u64>) -> bool {
    moment.is_some_and(|moment| moment <= unix_ms() / 1000)
}

impl FrontState {
    /// Whether a grant still stands under today's policy.
    pub(super) fn is_still_valid(&self, grant: &Grant, access: &GatewayAccess) -> bool {
        let Caller {
            user, groups, uid, ..
        } = &grant.caller;
        let is_listed = match (&grant.basis, &access.local_callers) {
            (Basis::Key(key), _) => access.api_keys.iter().flatten().any(|listed| listed == key),
            (Basis::Token(oauth), _) => access.oauth.as_ref() == Some(oauth),
            (Basis::Account, Some(listed)) => uid.is_some() && listed.admit(user, groups),
            (Basis::Account, None) => !self.is_restricted.get(),
        };
        is_listed && !has_passed(grant.until)
    }
}
