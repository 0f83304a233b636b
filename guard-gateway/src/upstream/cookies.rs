//! The cookies of one session with one server, by which a load balancer keeps it on one machine.
//!
//! Every request goes to the origin that set them, so `Domain` and `Secure` change nothing.

use std::time::{Duration, SystemTime};

use hyper::{
    HeaderMap,
    header::{COOKIE, HeaderValue, SET_COOKIE},
};

/// What RFC 6265 asks a client to hold at least.
const MAX_COOKIES: usize = 50;
const MAX_COOKIE_BYTES: usize = 4096;

/// What a server has set, to be sent back with later requests.
#[derive(Default)]
pub struct Cookies(Vec<Cookie>);

struct Cookie {
    name: String,
    value: String,
    path: String,
    expiry: Option<SystemTime>,
}

impl Cookie {
    fn parse(text: &str, request_path: &str, now: SystemTime) -> Option<Self> {
        let mut parts = text.split(';');
        let (name, value) = parts.next()?.split_once('=')?;
        let attributes = Vec::from_iter(parts.filter_map(|part| part.split_once('=')));
        let attribute = |wanted: &str| {
            let is_wanted = |(name, _): &&(&str, &str)| name.trim().eq_ignore_ascii_case(wanted);
            (attributes.iter().rfind(is_wanted)).map(|(_, value)| value.trim())
        };
        let seconds = attribute("max-age").and_then(|text| text.parse::<i64>().ok());
        let expiry = match seconds {
            Some(seconds) => now.checked_add(Duration::from_secs(seconds.max(0).unsigned_abs())),
            None => attribute("expires").and_then(date),
        };
        let folder = request_path.rsplit_once('/').map(|(folder, _)| folder);
        let path = attribute("path").filter(|path| path.starts_with('/'));
        (!name.trim().is_empty()).then(|| Self {
            name: name.trim().into(),
            value: value.trim().into(),
            path: path.or(folder).unwrap_or_default().into(),
            expiry,
        })
    }

    fn is_for(&self, path: &str, now: SystemTime) -> bool {
        let rest = path.strip_prefix(self.path.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            && self.expiry.is_none_or(|expiry| now < expiry)
    }
}

/// Many servers write `01-Jan-1970`, which is no form of HTTP's.
fn date(text: &str) -> Option<SystemTime> {
    (httpdate::parse_http_date(text))
        .or_else(|_| httpdate::parse_http_date(&text.replace('-', " ")))
        .ok()
}

impl Cookies {
    /// Keeps what the response to a request for `path` sets.
    pub fn store(&mut self, response: &HeaderMap, path: &str, now: SystemTime) {
        let texts = response.get_all(SET_COOKIE).iter();
        let texts = texts.filter(|text| text.len() <= MAX_COOKIE_BYTES);
        for cookie in texts.filter_map(|text| Cookie::parse(text.to_str().ok()?, path, now)) {
            let place = (&cookie.name, cookie.path.trim_end_matches('/'));
            (self.0).retain(|old| (&old.name, old.path.trim_end_matches('/')) != place);
            if self.0.len() >= MAX_COOKIES {
                self.0.remove(0);
            }
            self.0.push(cookie);
        }
    }

    /// Adds them to a request for `path`, after any that the policy gives.
    pub fn attach(&self, request: &mut HeaderMap, path: &str, now: SystemTime) {
        let given = request.get(COOKIE).map(|value| value.as_bytes().to_vec());
        let own = self.0.iter().filter(|cookie| cookie.is_for(path, now));
        let own = own.map(|cookie| format!("{}={}", cookie.name, cookie.value).into_bytes());
        let all = Vec::from_iter(given.into_iter().chain(own)).join(&b"; "[..]);
        if let Ok(mut value) = HeaderValue::from_bytes(&all)
            && !all.is_empty()
        {
            value.set_sensitive(true);
            request.insert(COOKIE, value);
        }
    }
}
