//! Drives the engine for one session and records what it decides.

use std::{rc::Rc, sync::Arc, time::Instant};

use guard_engine::{
    Decision, Facts, Forward, Frame, Mode, Peers, Policy, Question, Session, Side, Step, Verdict,
};

use super::{
    Entry, Shared,
    chain::{Duty, Position},
};

/// A larger frame is judged on another thread, so that it does not delay other sessions.
const INLINE_BYTES: usize = 256 * 1024;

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
    shared: Rc<Shared>,
    pub entry: Rc<Entry>,
    inventory_key: u64,
    /// Absent while another thread has it, and for good if that thread panicked.
    engine: Option<Session>,
    policy: Arc<Policy>,
    server: String,
    position: Position,
    /// The verdicts are not acted on, whatever the policy's mode.
    observing: bool,
}

/// The engine panicked, so nothing more on this session can be inspected.
#[derive(Debug, thiserror::Error)]
#[error("the engine failed on a frame")]
pub struct EngineLost;

impl Judge {
    pub fn new(shared: Rc<Shared>, entry: Entry) -> Self {
        let entry = Rc::new(entry);
        let (policy, server) = (shared.policy(), entry.naming.borrow().name.clone());
        let process = &entry.process;
        let client = process
            .client
            .as_ref()
            .map_or(process.pid, |client| client.pid)
            .to_string();
        let peers = Peers {
            server: server.clone(),
            user: process.user.clone(),
            client,
        };
        Self {
            inventory_key: shared.inventory.add(&entry),
            engine: Some(Session::new(
                Arc::clone(&policy),
                peers,
                shared.ledger.clone(),
            )),
            shared,
            entry,
            policy,
            server,
            position: Position::default(),
            observing: false,
        }
    }

    pub fn engine(&mut self) -> Result<&mut Session, EngineLost> {
        self.engine.as_mut().ok_or(EngineLost)
    }

    pub fn set_observing(&mut self, observing: bool) {
        self.observing = observing;
    }

    pub fn is_observing(&self) -> bool {
        self.observing || self.shared.policy.borrow().mode() == Mode::Observe
    }

    /// Shows the session in `status` and the metrics.
    pub fn list(&self) {
        self.entry.listed.set(!self.position.is_inner());
    }

    /// Judges a frame that is new. If the verdict has to wait, go on with [`Self::resume`].
    pub async fn judge(&mut self, from: Side, frame: &Frame) -> Result<Outcome, EngineLost> {
        let bytes = frame.bytes().map_or(&[][..], |bytes| bytes);
        let duty = self.position.duty(&self.shared, &self.entry, from, bytes);
        if let Duty::None { objected } = duty {
            self.record_passed(from, bytes, objected);
            return Ok(Outcome::Passed);
        }
        let facts = if self.is_observing() {
            Facts::offline()
        } else {
            Facts::default()
        };
        self.decide(from, frame, &facts, duty).await
    }

    pub async fn resume(
        &mut self,
        from: Side,
        frame: &Frame,
        facts: &Facts,
    ) -> Result<Outcome, EngineLost> {
        self.decide(from, frame, facts, Duty::Judge).await
    }

    async fn decide(
        &mut self,
        from: Side,
        frame: &Frame,
        facts: &Facts,
        duty: Duty,
    ) -> Result<Outcome, EngineLost> {
        self.catch_up()?;
        let start = Instant::now();
        self.shared
            .pins
            .borrow_mut()
            .sync(&self.shared.ledger, start);
        let now_ms =
            self.shared.started_ms + start.duration_since(self.shared.started).as_millis() as u64;
        let step = if frame.len() <= INLINE_BYTES {
            self.engine()?.judge(from, frame, now_ms, facts)
        } else {
            let mut engine = self.engine.take().ok_or(EngineLost)?;
            let (frame, facts) = (frame.clone(), facts.clone());
            let work = move || (engine.judge(from, &frame, now_ms, &facts), engine);
            let (step, engine) = tokio::task::spawn_blocking(work)
                .await
                .map_err(|_| EngineLost)?;
            self.engine = Some(engine);
            step
        };
        let verdict = match step {
            Step::Waiting(questions) => return Ok(Outcome::Waiting(questions)),
            Step::Decided(verdict) => verdict,
        };
        self.shared.pins.borrow_mut().keep(&verdict.pins);
        if duty == Duty::Judge || verdict.decision > Decision::Warn {
            self.shared
                .metrics
                .decision_seconds
                .observe(start.elapsed().as_secs_f64());
            self.record(from, &verdict);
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
        if !Arc::ptr_eq(&self.policy, &self.shared.policy.borrow()) {
            self.policy = self.shared.policy();
            engine.set_policy(Arc::clone(&self.policy));
        }
        let naming = self.entry.naming.borrow();
        if self.server != naming.name {
            self.server.clone_from(&naming.name);
            engine.set_server(self.server.clone());
        }
        engine.set_instance(self.entry.instance.get());
        engine.set_observing(self.observing);
        Ok(())
    }

    fn record_passed(&self, from: Side, bytes: &[u8], objected: bool) {
        if from == Side::Client {
            self.entry.trail.borrow_mut().record(bytes, objected);
        }
    }

    fn record(&self, from: Side, verdict: &Verdict) {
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
        self.shared.inventory.remove(self.inventory_key);
    }
}
