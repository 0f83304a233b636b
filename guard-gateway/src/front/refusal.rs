//! Why callers are turned away, and the record of it. Nothing that a caller sent is in either.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use guard_engine::{printable, receipt::Event};
use guard_host::receipts::note;
use guard_worker::session::SharedState;
use hyper::StatusCode;

use super::peer::Peer;

/// Each reason has this many receipts in hand, so a flood of one kind hides no other.
const BURST: u32 = 30;
const REGAINED_EACH_PERIOD: u32 = 5;
const PERIOD: Duration = Duration::from_secs(60);

macro_rules! reasons {
    ($($name:ident: $status:ident, $label:literal, $words:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason {
            $($name,)*
        }

        impl Reason {
            pub fn status(self) -> StatusCode {
                match self { $(Self::$name => StatusCode::$status,)* }
            }

            fn label(self) -> &'static str {
                match self { $(Self::$name => $label,)* }
            }

            fn rule(self) -> &'static str {
                match self { $(Self::$name => concat!("gateway.", $label),)* }
            }

            pub fn words(self) -> &'static str {
                match self { $(Self::$name => $words,)* }
            }
        }
    };
}

reasons! {
    Missing: UNAUTHORIZED, "missing", "the request has no credentials";
    Malformed: UNAUTHORIZED, "malformed", "the credentials are malformed";
    UnknownKey: UNAUTHORIZED, "unknown_key", "the API key is not known";
    Expired: UNAUTHORIZED, "expired", "the credentials have expired";
    NotYetValid: UNAUTHORIZED, "not_yet_valid", "the token is not valid yet";
    Audience: UNAUTHORIZED, "audience", "the token is meant for another audience";
    Issuer: UNAUTHORIZED, "issuer", "the token is from another issuer";
    Algorithm: UNAUTHORIZED, "algorithm", "the token's algorithm is not allowed";
    Signature: UNAUTHORIZED, "signature", "no key of the issuer signed the token";
    Claims: UNAUTHORIZED, "claims", "a claim of the token is missing or unusable";
    Lapsed: UNAUTHORIZED, "lapsed", "the credentials ran out or were withdrawn during a request";
    Scope: FORBIDDEN, "scope", "the token lacks a required scope";
    Account: FORBIDDEN, "account", "the account is not in gateway.local_callers";
    Host: FORBIDDEN, "host", "the Host header is not in gateway.allowed_hosts";
    Origin: FORBIDDEN, "origin", "the Origin header is not in gateway.allowed_origins";
    NoKeys: SERVICE_UNAVAILABLE, "no_keys", "the issuer's keys cannot be fetched";
    Framing: BAD_REQUEST, "framing", "the request is cut short, ambiguous or not HTTP/1.1";
    Encoding: UNSUPPORTED_MEDIA_TYPE, "encoding", "the body is not UTF-8, plain or in gzip or deflate";
    Oversize: PAYLOAD_TOO_LARGE, "body_size", "the body is larger than gateway.limits.body_size";
    Slow: REQUEST_TIMEOUT, "slow", "the caller was too slow to send or to read";
    Busy: TOO_MANY_REQUESTS, "busy", "the caller has too many requests or bytes under way";
    Connections: SERVICE_UNAVAILABLE, "connections", "too many connections are open";
    Tls: BAD_REQUEST, "tls", "the TLS handshake failed";
}

#[derive(Default)]
struct Tally {
    spent: u32,
    unrecorded: u64,
}

/// Counts refused requests, and writes their receipts at a bounded rate.
pub struct Refusals {
    shared: Rc<SharedState>,
    tallies: RefCell<BTreeMap<Reason, Tally>>,
    summarised: Cell<Instant>,
}

impl Refusals {
    pub fn new(shared: Rc<SharedState>) -> Self {
        Self {
            shared,
            tallies: RefCell::default(),
            summarised: Cell::new(Instant::now()),
        }
    }

    /// `user` is given only if it has been proved.
    pub fn note(&self, reason: Reason, peer: Peer, user: Option<&str>) {
        let counters = &self.shared.metrics.gateway_refusals;
        counters.with_label_values(&[reason.label()]).inc();
        let mut tallies = self.tallies.borrow_mut();
        let tally = tallies.entry(reason).or_default();
        if tally.spent == BURST {
            tally.unrecorded += 1;
            return;
        }
        tally.spent += 1;
        let notice = match tally.spent {
            BURST => "; more like this will be summarised",
            _ => "",
        };
        let words = format!("refused {peer}: {}{notice}", reason.words());
        self.record(reason, user, &words);
    }

    pub fn tick(&self) {
        if self.summarised.get().elapsed() >= PERIOD {
            self.summarise();
        }
    }

    pub fn summarise(&self) {
        self.summarised.set(Instant::now());
        for (reason, tally) in self.tallies.borrow_mut().iter_mut() {
            tally.spent = tally.spent.saturating_sub(REGAINED_EACH_PERIOD);
            if let count @ 1.. = std::mem::take(&mut tally.unrecorded) {
                let words = format!(
                    "refused {count} more, with no receipt each: {}",
                    reason.words()
                );
                self.record(*reason, None, &words);
            }
        }
    }

    fn record(&self, reason: Reason, user: Option<&str>, words: &str) {
        log::warn!("{words}");
        let mut subject = self.shared.policy_subject();
        subject.user = user.map(printable);
        // Observe mode lets nobody in who would be refused.
        subject.mode = Some(guard_engine::Mode::Enforce.as_str().into());
        let draft = note(Event::Access, subject).denied();
        (self.shared).record(draft.under_rule(reason.rule()).saying(words));
    }
}
