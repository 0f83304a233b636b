//! Acts on an assessed frame: updates the session and builds the verdict.

use smallvec::SmallVec;

use super::Session;
use super::assess::{Assessed, Assessment, Role};
use super::lines::rewrite;
use super::pending::Standing;
use crate::inspect::{Listing, Report};
use crate::json::Value;
use crate::mcp::Method;
use crate::{Decision, Forward, Judgement, Pairing, PinRecord, RawId, Side, Verdict, safe};

/// How many refused requests are remembered.
const MAX_STOPPED: usize = 64;

impl Session {
    pub(super) fn settle(&mut self, from: Side, assessed: Assessed<'_>) -> Verdict {
        let Assessed {
            is_batch,
            mut messages,
        } = assessed;
        let mut pins = Vec::new();
        for message in &mut messages {
            self.receipts
                .iter()
                .for_each(|receipts| receipts.admit(message));
            self.charge(&mut message.report);
            self.pin(message, &mut pins);
            self.confirm_restoration(&mut message.report);
            message.receipt = self
                .receipts
                .as_mut()
                .and_then(|receipts| receipts.stub(message));
        }
        let decisions = messages.iter().map(|m| m.report.hits.decision());
        let decision = decisions.max().unwrap_or(Decision::Allow);
        let has_restored = messages.iter().any(|m| !m.report.memo.restored.is_empty());
        let (forward, reply) = match decision {
            Decision::Allow | Decision::Warn if !has_restored => (Forward::Original, None),
            _ => rewrite(from, &mut messages, is_batch),
        };
        let mut held = match decision >= Decision::Hold && !self.is_observing() {
            true => super::holding::take_out(&messages, is_batch),
            false => Vec::new(),
        };
        let judgements = messages.into_iter().map(|m| self.record(from, m));
        let messages: SmallVec<[Judgement; 1]> = judgements.collect();
        for held in &mut held {
            if let Some(Pairing::Opened(pending)) = messages.get(held.index).map(|m| &m.pairing) {
                held.key = Some(pending.key);
            }
        }
        Verdict {
            decision,
            forward,
            reply,
            pins,
            held,
            messages,
            original: None,
        }
    }

    /// Done here, message by message, so that a batch cannot pass a limit all at once.
    fn charge(&self, report: &mut Report) {
        if !report.charges.is_empty()
            && !report.hits.stops()
            && let Err(cause) = self
                .ledger
                .charge(&self.peers, &report.charges, self.now_ms)
        {
            report.hits.block(&cause);
        }
    }

    fn pin(&mut self, message: &mut Assessment<'_>, records: &mut Vec<PinRecord>) {
        let is_unwanted = matches!(message.role, Role::Reply { request: Some((_, was)), .. } if was != Standing::Forwarded);
        if is_unwanted || message.report.hits.stops() {
            return;
        }
        for sighting in message.report.sightings.drain(..) {
            self.changed_tools.learn(&sighting);
            records.extend(
                sighting
                    .record
                    .inspect(|record| self.ledger.apply_pin(record)),
            );
        }
    }

    fn record(&mut self, from: Side, mut message: Assessment<'_>) -> Judgement {
        let decision = message.report.hits.decision();
        let is_blocked = decision >= Decision::Hold;
        let is_held = decision == Decision::Hold && !self.is_observing();
        if !is_blocked && !message.report.listings.is_empty() {
            self.learn_listings(&message.report.listings);
        }
        let mut judgement = Judgement {
            method: message.method.label(),
            tool: message.tool.as_ref().map(|tool| tool.label.clone()),
            decision,
            rules: Vec::new(),
            pairing: Pairing::None,
            evicted: Vec::new(),
            receipt: message.receipt.take(),
            saving: None,
        };
        let mut was_wanted = true;
        match (&message.role, &message.id) {
            (Role::Request { .. }, id) if decision == Decision::Block && !self.is_observing() => {
                let id = id
                    .as_ref()
                    .filter(|id| id.as_ref().len() <= super::MAX_ID_BYTES);
                if let Some(id) = id.filter(|_| from == Side::Client) {
                    self.stopped.truncate(MAX_STOPPED - 1);
                    self.stopped.push_front(id.clone());
                }
            }
            (Role::Request { .. }, Some(id)) => {
                let standing = match is_blocked {
                    true if is_held => Standing::Held,
                    true => Standing::Blocked,
                    false => Standing::Forwarded,
                };
                let opened = self.open(
                    from,
                    id.clone(),
                    message.method,
                    message.tool.clone(),
                    standing,
                );
                if let Some((pending, evicted)) = opened {
                    judgement.pairing = Pairing::Opened(pending);
                    judgement.evicted = evicted;
                }
            }
            (Role::Request { cancels }, None) => {
                if let Some(id) = cancels.as_ref().filter(|_| !is_held) {
                    judgement.pairing = self.cancel(from, id);
                }
            }
            (
                &Role::Reply {
                    request, result, ..
                },
                _,
            ) => {
                was_wanted = match request {
                    Some((_, was)) => was == Standing::Forwarded,
                    None => (message.id.as_ref()).is_none_or(|id| !self.stopped.contains(id)),
                };
                if let Some(result) = result
                    && from == Side::Server
                    && was_wanted
                    && !is_blocked
                {
                    self.learn(&message, result);
                }
                if let Some((key, _)) = request.filter(|_| !is_held) {
                    judgement.pairing = self.close(from.opposite(), key);
                }
            }
        }
        if was_wanted && !is_blocked {
            self.remember(from, &mut message, &judgement.pairing);
            self.remember_values(from, &mut message, &judgement.pairing);
        }
        judgement.rules = message.report.hits.into_rules();
        judgement
    }

    fn remember(&mut self, from: Side, message: &mut Assessment<'_>, pairing: &Pairing) {
        let Some(source) = message.source else {
            return;
        };
        let is_reply = matches!(message.role, Role::Reply { .. });
        let passed = super::Passed {
            rules: &self.rules,
            peers: &self.peers,
            ledger: &self.ledger,
            from,
            method: message.method,
            key: match pairing {
                Pairing::Opened(pending) => Some(pending.key),
                Pairing::Closed(key) if is_reply => Some(*key),
                _ => None,
            },
            message: source,
            is_reply,
        };
        self.gate.learn(&passed);
        self.provenance.learn(&passed, &mut message.report.gleaned);
    }

    fn learn_listings(&mut self, page: &[Listing]) {
        self.hidden_tools.learn(page);
        let shown = page.iter().filter(|tool| tool.hidden_for.is_none());
        (self.ledger).record_offer(&self.peers, shown.map(|tool| tool.likeness));
    }

    /// A side cancels its own requests. A server also ends a client's subscription this way.
    fn cancel(&mut self, from: Side, id: &RawId) -> Pairing {
        let live = |side| {
            let request = self.requests(side).find(id)?;
            (request.standing != Standing::Abandoned).then_some((request.key, request.method))
        };
        match (live(from), live(from.opposite())) {
            (Some((key, _)), _) => self.close(from, key),
            (None, Some((key, Method::Listen))) => self.close(from.opposite(), key),
            _ => Pairing::None,
        }
    }

    fn close(&mut self, requester: Side, key: u64) -> Pairing {
        match self.requests_mut(requester).close(key) {
            Some(request) if request.standing != Standing::Abandoned => Pairing::Closed(key),
            _ => Pairing::None,
        }
    }

    fn learn(&mut self, reply: &Assessment<'_>, result: Value<'_>) {
        if self.server_info.is_none() {
            self.server_info = server_info(reply.method, result);
        }
        match (reply.method, &reply.tool) {
            (Method::ListTools | Method::Unknown, _) => {
                self.catalogue.learn_tools(result);
                self.inputs.learn_tools(result);
            }
            (Method::CallTool, Some(tool)) => {
                self.catalogue
                    .learn_task(result, tool, reply.access.as_ref())
            }
            _ => {}
        }
    }
}

fn server_info(method: Method, result: Value<'_>) -> Option<String> {
    let info = match method {
        Method::Initialize | Method::Discover => result.hint("serverInfo"),
        _ => None,
    };
    let info = info.or_else(|| {
        result
            .hint("_meta")?
            .hint("io.modelcontextprotocol/serverInfo")
    })?;
    let text = |key| Some(safe(&info.hint(key)?.as_str()?.decode()));
    Some(
        [Some(text("name")?), text("version")]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" "),
    )
}
