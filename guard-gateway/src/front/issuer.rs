//! The issuer's public keys: found, kept fresh, and fetched again at a bounded rate.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use guard_engine::{OAuth, printable};
use guard_host::policy_file::fetch::fetch;
use guard_worker::{sandbox::outside, session::SharedState};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use reqwest::Url;
use serde_json::Value;
use tokio::sync::{Mutex, oneshot};

use super::FrontState;

/// A key that the issuer has withdrawn works for this long at most, while it can be reached.
const FRESH: Duration = Duration::from_secs(5 * 60);
/// And for this long while it cannot.
const USABLE: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_KEYS: usize = 64;

/// One of the issuer's public signing keys.
pub struct Key {
    pub id: Option<String>,
    pub algorithm: Option<String>,
    pub public: DecodingKey,
}

/// The OAuth server whose tokens are accepted, with its keys as last fetched.
pub struct Issuer {
    oauth: OAuth,
    cache: Rc<Cache>,
}

struct Cache {
    shared: Rc<SharedState>,
    source: (String, Option<Url>),
    keys: RefCell<Option<(Instant, Rc<[Key]>)>>,
    tried: Cell<Option<Instant>>,
    failure: RefCell<String>,
    fetching: Arc<Mutex<()>>,
}

impl FrontState {
    /// Keys outlive a reload that leaves their source as it was.
    pub(super) fn issuer(&self, oauth: &OAuth) -> Rc<Issuer> {
        let mut kept = self.issuer.borrow_mut();
        if let Some(issuer) = kept.as_ref().filter(|issuer| issuer.oauth == *oauth) {
            return Rc::clone(issuer);
        }
        let source = (oauth.issuer.clone(), oauth.jwks_url.clone());
        let cache = match kept.as_ref().filter(|issuer| issuer.cache.source == source) {
            Some(issuer) => Rc::clone(&issuer.cache),
            None => Rc::new(Cache {
                shared: Rc::clone(&self.shared),
                source,
                keys: RefCell::default(),
                tried: Cell::default(),
                failure: RefCell::default(),
                fetching: Arc::default(),
            }),
        };
        let oauth = oauth.clone();
        Rc::clone(kept.insert(Rc::new(Issuer { oauth, cache })))
    }
}

impl Issuer {
    pub fn keys(&self) -> Option<Rc<[Key]>> {
        self.younger_than(USABLE)
    }

    fn younger_than(&self, age: Duration) -> Option<Rc<[Key]>> {
        let (fetched, keys) = self.cache.keys.borrow().clone()?;
        (fetched.elapsed() < age).then_some(keys)
    }

    pub fn keep_fresh(&self) {
        if self.younger_than(FRESH).is_none() {
            self.start_fetch();
        }
    }

    /// Waits for a fetch, if one is under way or may start.
    pub async fn refetch(&self) {
        self.start_fetch();
        drop(self.cache.fetching.lock().await);
    }

    /// In a task of its own, so that a caller who hangs up does not waste the turn.
    fn start_fetch(&self) {
        let cache = Rc::clone(&self.cache);
        let is_early = |tried: Instant| tried.elapsed() < self.oauth.refetch_time;
        if cache.tried.get().is_some_and(is_early) {
            return;
        }
        if let Ok(turn) = Arc::clone(&cache.fetching).try_lock_owned() {
            tokio::task::spawn_local(async move {
                cache.keep(on_a_thread(cache.source.clone()).await);
                drop(turn);
            });
        }
    }
}

impl Cache {
    fn keep(&self, fetched: anyhow::Result<Vec<Key>>) {
        self.tried.set(Some(Instant::now()));
        let outcome = if fetched.is_ok() { "ok" } else { "failed" };
        let counters = &self.shared.metrics.gateway_key_fetches;
        counters.with_label_values(&[outcome]).inc();
        match fetched.map_err(|error| format!("{error:#}")) {
            Ok(keys) => {
                self.keys.replace(Some((Instant::now(), keys.into())));
                self.failure.take();
            }
            Err(cause) if self.failure.replace(cause.clone()) != cause => {
                log::warn!(
                    "cannot fetch the keys of {}: {cause}",
                    printable(&self.source.0)
                );
            }
            Err(_) => {}
        }
    }
}

/// The blocking pool is for frames, and an issuer that hangs must not fill it.
async fn on_a_thread((issuer, jwks_url): (String, Option<Url>)) -> anyhow::Result<Vec<Key>> {
    let (sender, keys) = oneshot::channel();
    let find = move || keys_at(&jwks_url.map_or_else(|| discover(&issuer), Ok)?);
    let thread = thread::Builder::new().name("guard-jwks".into());
    outside(|| thread.spawn(|| drop(sender.send(find()))))?;
    keys.await?
}

/// Tries OpenID Connect's place for the metadata, then those of RFC 8414.
fn discover(issuer: &str) -> anyhow::Result<Url> {
    let base = Url::parse(issuer)?;
    let path = base.path().trim_end_matches('/');
    let mut places = vec![
        format!("{path}/.well-known/openid-configuration"),
        format!("/.well-known/oauth-authorization-server{path}"),
    ];
    if !path.is_empty() {
        places.push(format!("/.well-known/openid-configuration{path}"));
    }
    let mut found = Err(anyhow!("it has no metadata"));
    for place in places {
        let mut url = base.clone();
        url.set_path(&place);
        found = found.or_else(|_| document(&url));
    }
    let metadata = found.context("no metadata")?;
    let text = |name| metadata.get(name).and_then(Value::as_str);
    ensure!(
        text("issuer") == Some(issuer),
        "its metadata names another issuer"
    );
    // A remote issuer may not point the gateway at a plain port of this host.
    let is_fit = |url: &Url| url.scheme() == "https" || OAuth::is_on_loopback(&base);
    let url = text("jwks_uri").and_then(OAuth::trusted_url).filter(is_fit);
    url.context("its metadata has no `jwks_uri` with https")
}

fn document(url: &Url) -> anyhow::Result<Value> {
    let bytes = fetch(url)?;
    ensure!(
        bytes.len() <= MAX_DOCUMENT_BYTES,
        "the answer is larger than 1 MiB"
    );
    serde_json::from_slice(&bytes).context("the answer is not JSON")
}

fn keys_at(url: &Url) -> anyhow::Result<Vec<Key>> {
    let set = document(url)?;
    let keys = set.get("keys").and_then(Value::as_array);
    let keys = keys.context("the answer is not a key set")?;
    Ok(keys.iter().filter_map(signing_key).take(MAX_KEYS).collect())
}

/// A key of another kind or purpose does not spoil the set.
fn signing_key(jwk: &Value) -> Option<Key> {
    let text = |name| jwk.get(name).and_then(Value::as_str);
    let public = DecodingKey::from_jwk(&serde_json::from_value(jwk.clone()).ok()?).ok()?;
    let operations = jwk.get("key_ops").and_then(Value::as_array);
    let is_fit = public.family() != AlgorithmFamily::Hmac
        && text("use").is_none_or(|purpose| purpose == "sig")
        && operations.is_none_or(|all| all.iter().any(|operation| operation == "verify"));
    is_fit.then(|| Key {
        id: text("kid").map(String::from),
        algorithm: text("alg").map(String::from),
        public,
    })
}
