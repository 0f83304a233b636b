//! A message that has gone through, for the rules that remember.

use crate::json::Value;
use crate::ledger::Ledger;
use crate::mcp::Method;
use crate::model::{Peers, Side};
use crate::policy::Rules;

/// A message that has gone through, as the rules that remember are shown it. Never a blocked or
/// held one, nor the reply to one.
pub struct PassedMessage<'a> {
    pub rules: &'a Rules,
    pub peers: &'a Peers,
    pub ledger: &'a Ledger,
    pub from: Side,
    /// A reply has its request's, or `Unknown` if it pairs with none.
    pub method: Method,
    /// The same for a request and its reply, and for nothing else in the session.
    pub key: Option<u64>,
    /// The whole message as it was sent, before any redaction.
    pub message: Value<'a>,
    pub is_reply: bool,
}
