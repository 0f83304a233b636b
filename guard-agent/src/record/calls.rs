//! Joins each call with what the record later says of its reply.

use std::collections::{HashMap, VecDeque};

use guard_engine::{Decision, Evidence};
use guard_host::receipts::Payload;

use super::{Filter, StoredReceipt};

/// A call waits for its reply until this much has been read about later calls.
const WINDOW_BYTES: usize = 16 << 20;

/// A request on which a server acts: a call of a tool, or a read of a resource.
pub struct Call {
    /// Its receipt.
    pub line: Vec<u8>,
    pub evidence: Option<Evidence>,
    pub failed: bool,
    /// A rule acted on its reply. A warning of personal data does not count, since every commit
    /// log has e-mail addresses.
    pub is_reply_flagged: bool,
    id: String,
}

impl Call {
    fn bytes(&self) -> usize {
        let targets = self.evidence.iter().flat_map(|evidence| &evidence.targets);
        self.line.len() + targets.map(|target| target.text().len()).sum::<usize>()
    }
}

/// Takes receipts in order, and gives out the calls among them in order.
#[derive(Default)]
pub struct CallCollector {
    waiting: VecDeque<Call>,
    /// For each waiting call's id, how many calls came before it.
    places: HashMap<String, usize>,
    given_out: usize,
    bytes: usize,
}

impl CallCollector {
    pub fn add(&mut self, filter: &Filter, entry: &mut StoredReceipt<'_>) {
        let receipt = entry.receipt;
        if is_call(receipt) {
            if filter.admits(receipt) {
                let call = Call {
                    line: entry.line.into(),
                    evidence: entry.evidence(),
                    failed: false,
                    is_reply_flagged: false,
                    id: receipt.id().into(),
                };
                self.places
                    .insert(call.id.clone(), self.given_out + self.waiting.len());
                self.bytes += call.bytes();
                self.waiting.push_back(call);
            }
        } else if !self.waiting.is_empty()
            && let Some(reply) = entry.evidence()
            && let Some(place) = reply.request.and_then(|id| self.places.get(&id))
            && let Some(call) = self.waiting.get_mut(place - self.given_out)
        {
            call.failed |= reply.failed;
            call.is_reply_flagged |= (receipt.outcomes()).any(|outcome| {
                outcome.action > Decision::Warn || !outcome.rule.starts_with("pii.")
            });
        }
    }

    /// The calls that have waited long enough.
    pub fn due(&mut self) -> impl Iterator<Item = Call> {
        std::iter::from_fn(|| (self.bytes > WINDOW_BYTES).then(|| self.pop())?)
    }

    /// All that are left.
    pub fn drain(&mut self) -> impl Iterator<Item = Call> {
        std::iter::from_fn(|| self.pop())
    }

    fn pop(&mut self) -> Option<Call> {
        let call = self.waiting.pop_front()?;
        self.places.remove(&call.id);
        self.given_out += 1;
        self.bytes -= call.bytes();
        Some(call)
    }
}

fn is_call(receipt: &Payload<'_>) -> bool {
    receipt.direction.as_deref() == Some("to_server")
        && matches!(
            receipt.method.as_deref(),
            Some("tools/call" | "resources/read")
        )
}
