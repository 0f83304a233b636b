//! Works out which rate limits a request counts against. The session charges them.

use sha2::{Digest, Sha256};

use super::{Inspector, Report};
use crate::cause::{Cause, causes};
use crate::json::Value;
use crate::ledger::Charge;
use crate::mcp::{Body, Method};
use crate::normalise::spelling::name_key;
use crate::policy::{Rate, Trigger, own_name};

const WAIT: &str = "Wait, and make fewer calls.";

causes! {
    USER = "rate_limit.user", "this user has reached the limit on calls to all servers", WAIT;
    SERVER = "rate_limit.server", "this user has reached the limit on calls to this server", WAIT;
    TOOL = "rate_limit.tool", "this user has reached the limit on calls to this tool", WAIT;
    SAMPLING = "rate_limit.sampling", "this server has reached the limit on sampling", WAIT;
}

/// What shares a count.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    User,
    Server,
    Tool(&'a str),
    Sampling,
}

impl Scope<'_> {
    fn cause(self) -> &'static Cause {
        match self {
            Self::User => USER,
            Self::Server => SERVER,
            Self::Tool(_) => TOOL,
            Self::Sampling => SAMPLING,
        }
    }

    /// The same in every process, and no name can be made up to share another's count.
    fn bucket(self, server: &str, rate: Rate) -> u64 {
        let (server, tool) = match self {
            Self::User => ("", ""),
            Self::Tool(tool) => (server, tool),
            Self::Server | Self::Sampling => (server, ""),
        };
        let mut digest = Sha256::new_with_prefix(rate.window_ms.to_le_bytes());
        digest.update(rate.count.to_le_bytes());
        for text in [&*self.cause().id, server, tool] {
            digest.update(text);
            // No text holds this byte.
            digest.update([0xff]);
        }
        (digest.finalize().first_chunk()).map_or(0, |start| u64::from_le_bytes(*start))
    }
}

/// Lists, pings and the like are free, so that a client can always keep its session up.
pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) {
    let Body::Request { method, params } = body else {
        return;
    };
    if inspector.rules.rate_limit.is_empty()
        || !matches!(
            method,
            Method::CallTool | Method::ReadResource | Method::GetPrompt
        )
    {
        return;
    }
    // An exception, or `observe`, leaves the limits that later layers add.
    let judges_of = |cause| {
        let added = (inspector.added()).filter(|_| !inspector.acts_on(cause, Trigger::default()));
        added.into_iter().chain([inspector])
    };
    let name = params
        .filter(|_| method == Method::CallTool)
        .and_then(|params| params.hint("name"));
    if let Some(name) = name.and_then(Value::as_str).map(|name| name.decode()) {
        for judge in judges_of(TOOL) {
            let mut rates = judge.rules.rate_limit.of_tool(&name).peekable();
            if rates.peek().is_some() {
                judge.charge(report, Scope::Tool(&name_key(&name)), rates);
            }
        }
    }
    for judge in judges_of(SERVER) {
        judge.charge(
            report,
            Scope::Server,
            judge.rules.rate_limit.server.0.iter().copied(),
        );
    }
    for judge in judges_of(USER) {
        judge.charge(
            report,
            Scope::User,
            judge.rules.rate_limit.user.0.iter().copied(),
        );
    }
}

impl Inspector<'_> {
    pub(super) fn charge(
        self,
        report: &mut Report,
        scope: Scope<'_>,
        rates: impl Iterator<Item = Rate>,
    ) {
        let (charges, enforced) = match self.rules.observed.has(&scope.cause().id) {
            true => (&mut report.observed_charges, &*report.charges),
            false => (&mut report.charges, &[][..]),
        };
        let earlier = charges.len();
        for rate in rates.filter(|_| !self.is_excepted(scope.cause(), Trigger::default())) {
            let bucket = scope.bucket(own_name(&self.peers.server), rate);
            // Two patterns may give one tool the same rate, and a later layer's is in both sets.
            if charges
                .iter()
                .skip(earlier)
                .chain(enforced)
                .all(|charge| charge.bucket != bucket)
            {
                charges.push(Charge {
                    bucket,
                    rate,
                    cause: scope.cause(),
                });
            }
        }
    }
}
