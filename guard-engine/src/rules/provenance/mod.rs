//! Follows values from the results of a client's servers into its later calls.
//!
//! `history` is what is remembered, `call` works out what a call's arguments are for, and `check`
//! puts the two together.

mod call;
mod check;
mod date;
mod destination;
mod links;
mod memory;
mod shell;

pub use memory::{DeferredWork, Memory};

use crate::mcp::{Body, Method};
use crate::model::{Decision, Side};
use crate::rules::{Inspector, Report};
use call::Call;
use check::ProvenanceCheck;

pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) {
    let Body::Request {
        method: Method::CallTool,
        params: Some(params),
    } = body
    else {
        return;
    };
    let rules = &inspector.rules.provenance;
    if inspector.from != Side::Client || rules.strictest() == Decision::Allow {
        return;
    }
    let history = inspector
        .provenance
        .history(inspector.ledger, inspector.peers);
    let call = Call::new(params, rules, inspector.hints);
    ProvenanceCheck::new(inspector, &call, &mut report.hits).run(history);
}
