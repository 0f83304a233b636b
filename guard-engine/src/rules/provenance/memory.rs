//! Feeds a client's history with what passes through one of its sessions.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::detect::destinations;
use crate::history::{Extracted, History, Texts};
use crate::json::Value;
use crate::ledger::Ledger;
use crate::mcp::Method;
use crate::model::{Peers, Side};
use crate::normalise::lowered::{self, MAX_VALUE_BYTES};
use crate::rules::PassedMessage;

/// The most values of one call that can become the client's own. Each costs a search.
const MAX_SENT_VALUES: usize = 64;

/// How many unanswered calls, how many texts of each, and how long a text, are known as echoes.
const MAX_CALLS: usize = 16;
const MAX_ECHOES: usize = 4;
const MAX_ECHO_BYTES: usize = 4096;

/// What one session remembers. What a client's sessions share is in its history.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    #[serde(skip)]
    history: OnceLock<Arc<History>>,
    /// The sentences that each unanswered call sent.
    echoes: VecDeque<(u64, Vec<Vec<u8>>)>,
}

impl fmt::Debug for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Memory").finish_non_exhaustive()
    }
}

/// Work that no verdict has needed yet, and that may be slow or wait for another thread.
#[derive(Debug)]
pub struct DeferredWork(Arc<History>);

impl DeferredWork {
    /// If this is never called, the first verdict that needs the work does it.
    pub fn run(self) {
        drop(self.0.index());
    }
}

impl Memory {
    pub(super) fn history(&self, ledger: &Ledger, peers: &Peers) -> &History {
        self.history.get_or_init(|| ledger.history(peers))
    }

    /// Has the ledger keep the history, which would otherwise go with its last session.
    pub fn leave_with(&self, ledger: &Ledger, peers: &Peers) {
        if let Some(history) = self.history.get() {
            ledger.keep_history(peers, history);
        }
    }

    /// Takes hold of the client's history, if the ledger has one.
    pub fn rejoin(&mut self, ledger: &Ledger, peers: &Peers) {
        self.history = (ledger.claim_history(peers)).map_or_else(OnceLock::new, OnceLock::from);
    }

    /// The work to do before another message, so that the history's backlog has a bound.
    pub fn overdue_work(&self) -> Option<DeferredWork> {
        let history = self.history.get().filter(|it| it.has_full_backlog())?;
        Some(DeferredWork(Arc::clone(history)))
    }

    /// Empties the history's backlog if that is quick, and otherwise leaves it to the caller.
    pub fn run_deferred(&self) -> Option<DeferredWork> {
        let history = self.history.get().filter(|history| history.has_backlog())?;
        (history.index_if_quick().is_none()).then(|| DeferredWork(Arc::clone(history)))
    }

    /// It learns whatever this server's rules are, since another server's may rest on it.
    pub fn learn(&mut self, passed: &PassedMessage<'_>, extracted: &mut Extracted) {
        use Method::{CallTool, GetPrompt, GetTask, ReadResource, TaskResult, Unknown};
        let part = |name| passed.message.hint(name);
        match (passed.from, passed.is_reply, passed.method) {
            (Side::Client, false, CallTool | GetPrompt | ReadResource) => {
                let sent = part("params")
                    .and_then(|params| params.hint("arguments").or_else(|| params.hint("uri")));
                sent.into_iter()
                    .for_each(|sent| self.record_sent(passed, sent));
            }
            (
                Side::Server,
                true,
                CallTool | GetPrompt | ReadResource | GetTask | TaskResult | Unknown,
            ) => {
                let call = (self.echoes.iter()).position(|(key, _)| Some(*key) == passed.key);
                let (_, echoes) = call
                    .and_then(|at| self.echoes.remove(at))
                    .unwrap_or_default();
                if let Some(reply) = part("result").or_else(|| part("error")) {
                    let history = self.history(passed.ledger, passed.peers);
                    history.add_result(&passed.peers.server, reply, extracted, echoes);
                }
            }
            _ => {}
        }
    }

    fn record_sent(&mut self, passed: &PassedMessage<'_>, arguments: Value<'_>) {
        let mut values = Texts::default();
        let mut echoes = Vec::new();
        crate::json::leaves("", arguments, &mut |_, leaf| {
            if values.count() >= MAX_SENT_VALUES {
                return;
            }
            let text = &*leaf.text();
            let mut record_sent = |value: &[u8]| {
                if values.count() < MAX_SENT_VALUES {
                    values.push(value);
                }
            };
            let folded = lowered::fold(text);
            if folded.len() <= MAX_VALUE_BYTES {
                record_sent(destinations::bare_name(&lowered::squeeze(&folded)));
            }
            destinations::find(&folded, &mut |_, place| record_sent(place));
            let is_sentence = folded.len() <= MAX_ECHO_BYTES && folded.trim_ascii().contains(&b' ');
            if is_sentence && echoes.len() < MAX_ECHOES {
                echoes.push(folded);
            }
        });
        self.history(passed.ledger, passed.peers).add_sent(values);
        if let Some(key) = passed.key.filter(|_| !echoes.is_empty()) {
            if self.echoes.len() >= MAX_CALLS {
                self.echoes.pop_front();
            }
            self.echoes.push_back((key, echoes));
        }
    }
}
