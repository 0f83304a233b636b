//! Acts on an assessed frame: updates the session and builds the verdict.

use smallvec::SmallVec;

use super::assess::{Assessed, Assessment, Role};
use super::context::Context;
use super::knowledge::Knowledge;
use super::lines::rewrite;
use super::pairing::RequestTable;
use super::pending::PendingState;
use super::receipts::Receipts;
use super::{holding, placeholders};
use crate::ledger::Charge;
use crate::mcp::Method;
use crate::model::{Decision, Forward, Hits, Judgement, Pairing, PinRecord, Side, Verdict};
use crate::rules::{ListedTool, PassedMessage, Report};

/// Applies a frame's assessments to a session's state, message by message.
pub struct Settler<'s> {
    pub context: &'s Context,
    pub requests: &'s mut RequestTable,
    pub knowledge: &'s mut Knowledge,
    pub receipts: Option<&'s mut Receipts>,
}

impl Settler<'_> {
    pub fn settle(&mut self, from: Side, assessed: Assessed<'_>) -> Verdict {
        let Assessed {
            is_batch,
            mut messages,
        } = assessed;
        let mut pins = Vec::new();
        for message in &mut messages {
            if let Some(receipts) = &self.receipts {
                receipts.admit(message);
            }
            self.charge(&mut message.report);
            self.pin(message, &mut pins);
            placeholders::confirm_restoration(self.context, &mut message.report);
            message.receipt = self
                .receipts
                .as_mut()
                .and_then(|receipts| receipts.stub(self.context, from, message));
        }
        let decisions = messages.iter().map(|m| m.report.hits.decision());
        let decision = decisions.max().unwrap_or(Decision::Allow);
        let has_restored = messages
            .iter()
            .any(|m| !m.report.value_changes.restored.is_empty());
        let (forward, reply) = match decision {
            Decision::Allow | Decision::Warn if !has_restored => (Forward::Original, None),
            _ => rewrite(from, &mut messages, is_batch, self.context.policy.contact()),
        };
        let mut held = if decision >= Decision::Hold && !self.context.is_observing() {
            holding::take_out(&messages, is_batch)
        } else {
            Vec::new()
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
        let Context {
            ledger,
            peers,
            now_ms,
            ..
        } = self.context;
        let exceeded = |charges: &[Charge], hits: &Hits| {
            let is_due = !charges.is_empty() && !hits.stops();
            is_due.then(|| ledger.charge(peers, charges, *now_ms).err())?
        };
        if let Some(cause) = exceeded(&report.charges, &report.hits) {
            report.hits.block(&cause);
        }
        if let Some(cause) = exceeded(&report.observed_charges, &report.hits) {
            report.hits.observe(&cause, Decision::Block);
        }
    }

    fn pin(&mut self, message: &mut Assessment<'_>, records: &mut Vec<PinRecord>) {
        let is_unwanted = matches!(message.role, Role::Reply { request: Some((_, was)), .. } if was != PendingState::Forwarded);
        let is_stopped = message.report.hits.stops();
        // A skill that comes alone is refused with its reply, and its change must still be on record.
        if is_unwanted || (is_stopped && message.method != Method::GetSkill) {
            return;
        }
        let skills = message.report.skills.iter();
        let skills = skills.filter(|skill| !is_stopped || skill.hidden_for.is_some());
        (self.knowledge.hidden_tools)
            .learn_names(skills.map(|skill| (skill.name, skill.hidden_for)));
        let definitions = message.report.listed_definitions.drain(..);
        for listed in definitions.filter(|listed| !is_stopped || listed.is_changed) {
            self.knowledge.changed_tools.learn(&listed);
            records.extend(
                listed
                    .record
                    .inspect(|record| self.context.ledger.apply_pin(record)),
            );
        }
    }

    fn record(&mut self, from: Side, mut message: Assessment<'_>) -> Judgement {
        let decision = message.report.hits.decision();
        let is_blocked = decision >= Decision::Hold;
        let is_held = decision == Decision::Hold && !self.context.is_observing();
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
            optimisation: None,
        };
        let mut was_wanted = true;
        match (&message.role, &message.id) {
            (Role::Request { .. }, id)
                if decision == Decision::Block && !self.context.is_observing() =>
            {
                if let Some(id) = id.as_ref().filter(|_| from == Side::Client) {
                    self.requests.note_refused(id);
                }
            }
            (Role::Request { .. }, Some(id)) => {
                let state = if is_held {
                    PendingState::Held
                } else if is_blocked {
                    PendingState::Blocked
                } else {
                    PendingState::Forwarded
                };
                let opened = self.requests.open(
                    from,
                    id.clone(),
                    message.method,
                    message.tool.clone(),
                    state,
                );
                if let Some((pending, evicted)) = opened {
                    let requests = self.requests.of_mut(from);
                    requests.set_targets(pending.key, message.targets.take());
                    if let Some(call) = message.report.admitted.take().filter(|_| !is_blocked) {
                        self.knowledge.retries.begin(pending.key, call);
                    }
                    judgement.pairing = Pairing::Opened(pending);
                    judgement.evicted = evicted;
                }
            }
            (Role::Request { cancels }, None) => {
                if let Some(id) = cancels.as_ref().filter(|_| !is_held) {
                    judgement.pairing = self.requests.cancel(from, id);
                }
            }
            (
                &Role::Reply {
                    request, result, ..
                },
                _,
            ) => {
                was_wanted = match request {
                    Some((_, was)) => was == PendingState::Forwarded,
                    None => {
                        (message.id.as_ref()).is_none_or(|id| !self.requests.refused.contains(id))
                    }
                };
                if let Some(result) = result
                    && from == Side::Server
                    && was_wanted
                    && !is_blocked
                {
                    self.knowledge.learn_result(&message, result);
                }
                if let Some((key, _)) = request.filter(|_| !is_held) {
                    let passed = result.filter(|_| !is_blocked);
                    self.knowledge.retries.end(key, passed, self.context.now_ms);
                    judgement.pairing = self.requests.close(from.opposite(), key);
                }
            }
        }
        if was_wanted && !is_blocked {
            self.remember(from, &mut message, &judgement.pairing);
            let requests = self.requests.of_mut(from);
            placeholders::remember_values(
                self.context,
                requests,
                from,
                &mut message,
                &judgement.pairing,
            );
        }
        judgement.rules = message.report.hits.into_rules();
        judgement
    }

    fn remember(&mut self, from: Side, message: &mut Assessment<'_>, pairing: &Pairing) {
        let Some(source) = message.source else {
            return;
        };
        let is_reply = matches!(message.role, Role::Reply { .. });
        let passed = PassedMessage {
            rules: &self.context.rules,
            peers: &self.context.peers,
            ledger: &self.context.ledger,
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
        self.knowledge.cedar.learn(&passed);
        self.knowledge
            .provenance
            .learn(&passed, &mut message.report.extracted);
    }

    fn learn_listings(&mut self, page: &[ListedTool]) {
        self.knowledge.hidden_tools.learn(page);
        let shown = page.iter().filter(|tool| tool.hidden_for.is_none());
        (self.context.ledger).record_offer(&self.context.peers, shown.map(|tool| tool.fingerprint));
    }
}
