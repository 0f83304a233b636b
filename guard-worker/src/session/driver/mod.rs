//! Drives the engine for one session and records what it decides.

mod approval;
mod hold;
mod schedule;
mod snapshot;

use std::{rc::Rc, sync::Arc, time::Instant};

use guard_engine::{
    Answers, Decision, Forward, Frame, Mode, Pairing, Peers, Question, Session, Side, Step,
    Verdict, receipt::Event,
};
pub use hold::{Due, Hold, SavedHold};
pub use snapshot::SavedJudge;

use super::{
    Entry, Shared,
    chain::{Duty, Position},
    policies::InForce,
    recorder::{Recorder, new_session_id},
};
use crate::quota::User;

#[expect(
    clippy::large_enum_variant,
    reason = "a box would allocate for every frame"
)]
pub enum Outcome {
    Decided(Verdict),
    Waiting(Vec<Question>),
    /// Another session of the same chain decides.
    Passed,
}

pub struct Judge {
    pub user: Rc<User>,
    pub shared: Rc<Shared>,
    pub entry: Rc<Entry>,
    /// Absent while another thread has it, and for good if that thread panicked.
    engine: Option<Session>,
    weight: schedule::Weight,
    recorder: Option<Recorder>,
    in_force: InForce,
    server: String,
    position: Position,
    /// The verdicts are not acted on, whatever the policy's mode.
    observing: bool,
}

/// The engine panicked or outgrew its share, so nothing more on this session can be inspected.
#[derive(Debug, thiserror::Error)]
#[error("the engine failed on a frame")]
pub struct EngineLost;

impl Judge {
    pub fn new(shared: Rc<Shared>, mut entry: Entry) -> Self {
        entry.key = shared.inventory.new_key();
        Self::named(shared, entry, new_session_id())
    }

    /// `session` is its name in receipts.
    fn named(shared: Rc<Shared>, entry: Entry, session: String) -> Self {
        let entry = Rc::new(entry);
        shared.inventory.add(&entry);
        let in_force = shared.policy_of(entry.process.uid);
        let server = entry.naming.borrow().name.clone();
        let process = &entry.process;
        let client = process
            .client
            .as_ref()
            .map_or(process.pid, |client| client.pid)
            .to_string();
        let peers = Peers {
            server: server.clone(),
            user: process.user.clone(),
            client: entry.client.clone().unwrap_or(client),
        };
        let mut engine = Session::new(Arc::clone(&in_force.policy), peers, shared.ledger.clone());
        engine.set_groups(process.groups.clone());
        let recorder = shared
            .receipts
            .clone()
            .map(|queue| Recorder::new(queue, session));
        if let Some(recorder) = &recorder {
            engine.keep_receipts(recorder.session.clone(), recorder.digest_key());
        }
        // No other session of a gateway feeds this one.
        let position = match entry.client {
            Some(_) => Position::Outermost,
            None => Position::default(),
        };
        let user = shared.shares.of(entry.process.uid);
        let mut judge = Self {
            engine: Some(engine),
            weight: schedule::Weight::new(&user),
            user,
            recorder,
            shared,
            entry,
            in_force,
            server,
            position,
            observing: false,
        };
        judge.describe();
        judge
    }

    fn describe(&mut self) {
        let observing = self.is_observing();
        if let Some(recorder) = &mut self.recorder {
            recorder.describe(&self.shared, &self.entry, &self.in_force.digest, observing);
        }
        self.entry.calls.subject.replace(self.subject());
    }

    /// Puts it on record that some of the session's traffic was not judged.
    pub fn note_gap(&self, detail: &str) {
        self.recorder
            .iter()
            .for_each(|recorder| recorder.note(Event::Gap, detail));
    }

    /// The policy that judged the last frame.
    pub fn policy(&self) -> &guard_engine::Policy {
        &self.in_force.policy
    }

    /// Whom its receipts are about, if it keeps any.
    pub fn subject(&self) -> Option<Arc<guard_engine::receipt::Subject>> {
        Some(Arc::clone(&self.recorder.as_ref()?.subject))
    }

    pub fn engine(&mut self) -> Result<&mut Session, EngineLost> {
        self.engine.as_mut().ok_or(EngineLost)
    }

    pub fn set_observing(&mut self, observing: bool) {
        self.observing = observing;
        self.describe();
    }

    pub fn is_observing(&self) -> bool {
        self.observing || self.shared.mode() == Mode::Observe
    }

    /// Shows the session in `status` and the metrics.
    pub fn list(&self) {
        self.entry.listed.set(!self.position.is_inner());
        if let Some(recorder) = self.recorder.as_ref().filter(|_| self.entry.listed.get()) {
            recorder.start(&self.shared, &self.entry);
        }
    }

    /// Judges a frame that is new. If the verdict has to wait, go on with [`Self::resume`].
    pub async fn judge(&mut self, from: Side, frame: &Frame) -> Result<Outcome, EngineLost> {
        self.judge_noting(from, frame, &mut || ()).await
    }

    /// The same. `on_receipt` is called before a receipt is queued, after which the frame must not
    /// be judged again.
    pub async fn judge_noting(
        &mut self,
        from: Side,
        frame: &Frame,
        on_receipt: &mut dyn FnMut(),
    ) -> Result<Outcome, EngineLost> {
        let payer = self.payer();
        payer.turn().await;
        payer.charge_for_passing(frame.len());
        let bytes = frame.bytes().map_or(&[][..], |bytes| bytes);
        let duty = self.position.duty(&self.shared, &self.entry, from, bytes);
        if let Duty::None { objected } = duty {
            self.record_passed(from, bytes, objected);
            return Ok(Outcome::Passed);
        }
        let facts = if self.is_observing() {
            Answers::offline()
        } else {
            Answers::default()
        };
        self.decide(from, frame, &facts, duty, on_receipt).await
    }

    pub async fn resume(
        &mut self,
        from: Side,
        frame: &Frame,
        facts: &Answers,
    ) -> Result<Outcome, EngineLost> {
        self.resume_noting(from, frame, facts, &mut || ()).await
    }

    pub async fn resume_noting(
        &mut self,
        from: Side,
        frame: &Frame,
        facts: &Answers,
        on_receipt: &mut dyn FnMut(),
    ) -> Result<Outcome, EngineLost> {
        self.payer().turn().await;
        self.decide(from, frame, facts, Duty::Judge, on_receipt)
            .await
    }

    async fn decide(
        &mut self,
        from: Side,
        frame: &Frame,
        facts: &Answers,
        duty: Duty,
        on_receipt: &mut dyn FnMut(),
    ) -> Result<Outcome, EngineLost> {
        self.shared
            .await_policy_of(self.entry.process.uid, self.observing)
            .await;
        // Before a reply ends the call, and before a request starts one that is not to blame.
        self.shared
            .take_up_deeds((from == Side::Server).then_some(&*self.entry));
        self.catch_up()?;
        let start = Instant::now();
        self.shared
            .pins
            .borrow_mut()
            .sync(&self.shared.ledger, start);
        let policy = Arc::clone(&self.in_force.policy);
        let mut refuses_calls = self
            .recorder
            .as_ref()
            .is_some_and(|recorder| recorder.refuses_calls(policy.audit()));
        let (verdict, took) = loop {
            self.engine()?.refuse_calls(refuses_calls);
            let verdict = match self.run_engine(from, frame, facts).await? {
                Step::Waiting(questions) => return Ok(Outcome::Waiting(questions)),
                Step::Decided(verdict) => verdict,
            };
            let took =
                (duty == Duty::Judge || verdict.decision > Decision::Warn).then(|| start.elapsed());
            let Some(recorder) = self.recorder.as_ref().filter(|_| took.is_some()) else {
                break (verdict, took);
            };
            if verdict.messages.iter().any(|it| it.receipt.is_some()) {
                on_receipt();
            }
            if recorder
                .record(
                    &self.user,
                    policy.audit(),
                    from,
                    &verdict,
                    self.is_observing(),
                )
                .await
                || refuses_calls
            {
                break (verdict, took);
            }
            // The receipt could not be stored, so the frame is judged again, to be refused.
            refuses_calls = true;
            for message in &verdict.messages {
                if let Pairing::Opened(pending) = &message.pairing {
                    self.engine()?.withdraw(pending);
                }
            }
        };
        self.shared.log_rates();
        let tools = self.engine()?.tools_in_flight();
        self.entry.calls.tools.replace(tools);
        self.shared.pins.borrow_mut().keep(&verdict.pins);
        if let Some(took) = took {
            self.shared
                .metrics
                .decision_seconds
                .observe(took.as_secs_f64());
            self.count(from, &verdict);
        }
        match (&verdict.forward, frame.bytes()) {
            (forward, Some(bytes))
                if self.is_observing() || matches!(forward, Forward::Original) =>
            {
                self.record_passed(from, bytes, verdict.decision > Decision::Warn);
            }
            (Forward::Replaced(bytes), _) => self.record_passed(from, bytes, false),
            _ => {}
        }
        Ok(Outcome::Decided(verdict))
    }

    /// Takes up a new policy or a new name.
    fn catch_up(&mut self) -> Result<(), EngineLost> {
        let engine = self.engine.as_mut().ok_or(EngineLost)?;
        let behind = self
            .entry
            .behind
            .borrow()
            .as_ref()
            .map(|it| it.files_confined);
        engine.set_environment(guard_engine::Environment {
            instance: self.entry.instance.get(),
            is_observing: self.observing,
            is_inner: self.position.is_inner(),
            are_files_confined: self.entry.process.files_confined || behind == Some(true),
        });
        if let Some(why) = self.entry.calls.refusal.take() {
            engine.note_refused_connection(why);
        }
        let newest = self.shared.policy_of(self.entry.process.uid);
        let is_current = Arc::ptr_eq(&self.in_force.policy, &newest.policy);
        if !is_current || self.server != self.entry.naming.borrow().name {
            self.in_force = newest;
            self.server.clone_from(&self.entry.naming.borrow().name);
            engine.set_policy(Arc::clone(&self.in_force.policy));
            engine.set_server(self.server.clone());
            self.describe();
        }
        Ok(())
    }

    fn record_passed(&self, from: Side, bytes: &[u8], objected: bool) {
        if from == Side::Client {
            self.entry
                .trail
                .borrow_mut()
                .record(self.shared.chain_key.get(), bytes, objected);
        }
    }

    fn count(&self, from: Side, verdict: &Verdict) {
        let (entry, enforced) = (&self.entry, !self.is_observing());
        for message in verdict.messages.iter() {
            self.shared
                .metrics
                .count_message(&self.server, from, message, enforced);
            entry.messages.update(|count| count + 1);
            entry
                .blocked
                .update(|count| count + u64::from(message.decision == Decision::Block));
        }
        if entry.server_info.borrow().is_none() {
            entry.server_info.replace(
                self.engine
                    .as_ref()
                    .and_then(Session::server_info)
                    .map(Into::into),
            );
        }
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        self.recorder
            .iter()
            .for_each(|recorder| recorder.end(&self.entry));
        self.shared.inventory.remove(self.entry.key);
    }
}
