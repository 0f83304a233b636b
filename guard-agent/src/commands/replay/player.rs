//! Drives the engine with the records of a recording.

use std::{collections::HashMap, sync::Arc, time::Instant};

use guard_engine::{
    Ledger, Peers, Policy, Session, TagKey, offline,
    receipt::{Draft, Event, Subject},
    sanitised,
};
use guard_host::{clock::unix_ms, policy_file::PolicySource, receipts, state::PinLog};
use guard_worker::{receipt_queue::ReceiptQueue, session::new_session_id};
use serde::Serialize;
use serde_json::value::RawValue;

use super::record::RecordedMessage;

/// A smaller `at_ms` counts from the start of the replay.
const EARLIEST_UNIX_MS: u64 = 1_000_000_000_000;

/// What became of one record, as `replay --json` prints it.
#[derive(Serialize)]
pub struct ReplayLine {
    pub decision: &'static str,
    pub rules: Vec<String>,
    forwarded: Option<Box<RawValue>>,
    reply: Option<Box<RawValue>>,
}

/// The sessions of a recording, with the clock, pins and receipts that they share.
pub struct Player {
    policy: Arc<Policy>,
    policy_subject: Subject,
    ledger: Ledger,
    state: Option<(PinLog, ReceiptQueue)>,
    sessions: HashMap<(String, String), (Session, Arc<Subject>)>,
    started_ms: u64,
    at_ms: u64,
}

impl Player {
    pub fn new(
        source: &PolicySource,
        policy: Arc<Policy>,
        tag_key: TagKey,
        state: Option<(PinLog, ReceiptQueue)>,
    ) -> Self {
        let mode = Some(policy.mode().as_str().into());
        let policy_subject = Subject {
            mode,
            policy_digest: Some(source.digest()),
            ..Subject::default()
        };
        if let Some((_, queue)) = &state {
            let words = format!("{}, for a replay", source.name);
            queue
                .push_now(receipts::note(Event::PolicyLoad, policy_subject.clone()).saying(&words));
        }
        Self {
            policy,
            policy_subject,
            ledger: Ledger::new(tag_key),
            state,
            sessions: HashMap::new(),
            started_ms: unix_ms(),
            at_ms: 0,
        }
    }

    pub fn play(&mut self, record: &RecordedMessage) -> Result<ReplayLine, String> {
        let offline::Played {
            verdict,
            forwarded,
            reply,
        } = self.judge(record)?;
        let mut rules = Vec::new();
        for rule in verdict.messages.iter().flat_map(|message| &message.rules) {
            if !rules.iter().any(|known| known == rule.id()) {
                rules.push(rule.id().to_owned());
            }
        }
        Ok(ReplayLine {
            decision: verdict.decision.as_str(),
            rules,
            forwarded: forwarded.as_deref().and_then(as_json),
            reply: reply.as_deref().and_then(as_json),
        })
    }

    fn judge(&mut self, record: &RecordedMessage) -> Result<offline::Played, String> {
        self.at_ms = record.at_ms.unwrap_or(self.at_ms);
        let now_ms = self.at_ms
            + if self.at_ms < EARLIEST_UNIX_MS {
                self.started_ms
            } else {
                0
            };
        let key = (record.session.clone(), self.server_name(&record.server)?);
        let (session, subject) = match self.sessions.get_mut(&key) {
            Some(known) => known,
            None => {
                let new = self.open(record, &key.1);
                self.sessions.entry(key).or_insert(new)
            }
        };
        if let Some(groups) = &record.groups {
            session.set_groups(groups.clone());
        }
        let mode = session.mode().as_str();
        if subject.mode.as_deref() != Some(mode) {
            Arc::make_mut(subject).mode = Some(mode.into());
        }
        if let Some(request) = &record.request {
            session.set_prompt(request.clone());
        }
        if let Some((pins, _)) = &mut self.state {
            pins.sync(&self.ledger, Instant::now());
        }
        let outcome = offline::play(session, record.from, &record.line, now_ms).map_err(
            |error| match error {
                offline::Error::SeveralLines => "`raw` holds more than one line".into(),
                offline::Error::Waiting => error.to_string(),
            },
        )?;
        let verdict = &outcome.verdict;
        if let Some((pins, queue)) = &mut self.state {
            pins.keep(&verdict.pins);
            let drafts = verdict
                .messages
                .iter()
                .filter_map(|message| Draft::of_message(message, record.from, subject, unix_ms()));
            drafts.for_each(|draft| queue.push_now(draft));
        }
        Ok(outcome)
    }

    /// The policy's spelling of a server's name, which a recording may have in another case or padded.
    fn server_name(&self, recorded: &str) -> Result<String, String> {
        let folded = |name: &str| name.trim().to_lowercase();
        let names = self.policy.servers().map(|server| server.name());
        let alike = Vec::from_iter(names.filter(|name| folded(name) == folded(recorded)));
        match alike[..] {
            [only] => Ok(only.into()),
            _ if alike.is_empty() || alike.contains(&recorded) => Ok(recorded.into()),
            _ => Err(format!("`server` could be any of `{}`", alike.join("`, `"))),
        }
    }

    fn open(&self, record: &RecordedMessage, server: &str) -> (Session, Arc<Subject>) {
        let client = record.client.as_ref().unwrap_or(&record.session);
        let peers = Peers {
            server: server.into(),
            user: record.user.clone(),
            client: client.clone(),
        };
        let mut session = Session::new(Arc::clone(&self.policy), peers, self.ledger.clone());
        let Some((_, queue)) = &self.state else {
            return (session, Arc::default());
        };
        // The name keeps these receipts from passing for those of a live session.
        let id = format!("replay-{}", new_session_id());
        session.keep_receipts(id.clone(), &queue.digest_key);
        let user = Some(guard_engine::printable(&record.user));
        let [client, server] = [client, server].map(|name| Some(sanitised(name)));
        (
            session,
            Arc::new(Subject {
                session: Some(id),
                user,
                client,
                server,
                ..self.policy_subject.clone()
            }),
        )
    }
}

/// The line's own JSON, digit for digit, or the line as a string if it is not JSON.
fn as_json(line: &[u8]) -> Option<Box<RawValue>> {
    let text = String::from_utf8_lossy(line);
    let text = text.trim_start_matches('\u{feff}').trim_ascii();
    if text.is_empty() {
        return None;
    }
    let value = RawValue::from_string(text.into())
        .ok()
        .filter(|_| !text.contains('\r'));
    value.or_else(|| serde_json::value::to_raw_value(text).ok())
}
