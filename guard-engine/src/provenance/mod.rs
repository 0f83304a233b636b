//! Follows values from the results of a client's servers into its later calls.
//!
//! `trail` is what is remembered, `call` works out what a call's arguments are for, and the rules
//! here put the two together.

mod call;
mod date;
mod deed;
mod destination;
mod filter;
mod gleaned;
mod judge;
mod lexicon;
mod links;
mod memory;
mod order;
mod pile;
mod place;
mod secrets;
mod shell;
mod sketch;
mod text;
mod trail;

pub use deed::Deed;
pub use gleaned::Gleaned;
pub use memory::Memory;
pub use place::canonical;
pub use trail::Trail;

use crate::inspect::{Inspector, Report};
use crate::mcp::{Body, Method};
use crate::{Decision, Side};
use call::Call;
use judge::Judge;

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
    let trail = inspector
        .provenance
        .trail(inspector.ledger, inspector.peers);
    let call = Call::new(params, rules, inspector.hints);
    Judge::new(inspector, &call, &Trail::lock(trail), &mut report.hits).run();
}
