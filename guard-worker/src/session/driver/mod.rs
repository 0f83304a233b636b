//! Drives the engine for one session, and records what it decides.
//!
//! Every transport takes the same steps, and does its own reading and writing between them:
//!
//! 1. [`SessionDriver::judge`] an [`Inspection`]. While it is [`Attempt::Waiting`], answer its
//!    question and judge it again.
//! 2. Queue the [`Judged`] frame's delivery, and give it to [`SessionDriver::update_holds`].
//! 3. Call [`SessionDriver::run_deferred`], if possible only once the delivery has been written.
//! 4. Poll the [`Holds`]. Once one has its ruling, take it out and judge its [`Hold::resumption`].

mod approval;
mod files;
mod hold;
mod holds;
mod inspection;
mod schedule;
mod snapshot;

use std::{rc::Rc, sync::Arc, time::Instant};

use guard_engine::{
    Answers, Decision, Frame, Mode, Pairing, Peers, Session, Side, Step, Verdict, receipt::Event,
};
pub use hold::{Hold, HoldEvent, SavedHold};
pub use holds::{HoldId, Holds};
use inspection::Origin;
pub use inspection::{Attempt, Inspection, Judged};
pub use snapshot::SavedDriver;

use super::{
    SessionInfo, SharedState,
    chain::{Duty, Position},
    policies::InForce,
    recorder::{Recorder, new_session_id},
};
use crate::quota::UserQuota;

/// Runs one session's engine under the current policy, and turns each verdict into receipts,
/// metrics and holds. It never reads from a peer or writes to one.
pub struct SessionDriver {
    pub(crate) user: Rc<UserQuota>,
    pub(crate) shared: Rc<SharedState>,
    pub(crate) info: Rc<SessionInfo>,
    /// Shared, so that a hold can end while the engine is busy with another frame.
    pub(crate) holds: Rc<Holds>,
    /// Absent while another thread has it, and for good if that thread panicked.
    engine: Option<Session>,
    weight: schedule::Weight,
    deferred: schedule::Deferred,
    recorder: Option<Recorder>,
    in_force: InForce,
    server: String,
    /// The process behind the wrapper, as of the last [`Self::describe`].
    inner_pid: Option<i32>,
    position: Position,
    /// The verdicts are not acted on, whatever the policy's mode.
    observing: bool,
}

/// The engine panicked or outgrew its share, so nothing more on this session can be inspected.
#[derive(Debug, thiserror::Error)]
#[error("the engine failed on a frame")]
pub struct EngineLost;

impl SessionDriver {
    pub fn new(shared: Rc<SharedState>, mut info: SessionInfo) -> Self {
        info.key = shared.inventory.new_key();
        Self::named(shared, info, new_session_id())
    }

    /// `session` is its name in receipts.
    fn named(shared: Rc<SharedState>, info: SessionInfo, session: String) -> Self {
        let info = Rc::new(info);
        info.choose_mode(&shared.policy());
        shared.inventory.add(&info);
        let in_force = shared.policies.of_user(info.process.uid);
        let server = info.naming.borrow().name.clone();
        let process = &info.process;
        let client = process
            .client
            .as_ref()
            .map_or(process.pid, |client| client.pid)
            .to_string();
        let peers = Peers {
            server: server.clone(),
            user: process.user.clone(),
            client: info.client.clone().unwrap_or(client),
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
        let position = match info.client {
            Some(_) => Position::Outermost,
            None => Position::default(),
        };
        let user = shared.quotas.of(info.process.uid);
        let mut driver = Self {
            engine: Some(engine),
            weight: schedule::Weight::new(&user),
            deferred: schedule::Deferred::default(),
            user,
            recorder,
            shared,
            info,
            holds: Rc::default(),
            in_force,
            server,
            inner_pid: None,
            position,
            observing: false,
        };
        driver.describe();
        driver
    }

    fn describe(&mut self) {
        self.inner_pid = self.info.inner_pid();
        if let Some(engine) = &mut self.engine {
            let behind = self.info.behind.borrow();
            let server = behind.as_ref().filter(|server| server.package.is_some());
            let server = server.unwrap_or(&self.info.process);
            engine.describe_server(server.unlisted_name().into(), server.working_folder.clone());
        }
        let observing = self.is_observing();
        if let Some(recorder) = &mut self.recorder {
            recorder.describe(&self.shared, &self.info, &self.in_force.digest, observing);
        }
        self.info.calls.subject.replace(self.subject());
    }

    /// Writes a receipt which says that some of the session's traffic was not judged.
    pub(crate) fn note_gap(&self, detail: &str) {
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

    pub(crate) fn engine(&mut self) -> Result<&mut Session, EngineLost> {
        self.engine.as_mut().ok_or(EngineLost)
    }

    pub(crate) fn set_observing(&mut self, observing: bool) {
        self.observing = observing;
        self.describe();
    }

    /// Whether its verdicts are acted on just now.
    fn mode(&self) -> Mode {
        if self.observing {
            Mode::Observe
        } else {
            self.info.mode()
        }
    }

    pub(crate) fn is_observing(&self) -> bool {
        self.mode() == Mode::Observe
    }

    /// Shows the session in `status` and the metrics.
    pub fn list(&self) {
        self.info.listed.set(!self.position.is_inner());
        if let Some(recorder) = self.recorder.as_ref().filter(|_| self.info.listed.get()) {
            recorder.start(&self.info);
        }
    }

    /// Takes a frame as far towards its verdict as the answers so far allow.
    ///
    /// `on_receipt` is called before a receipt is queued, after which the frame must not be judged
    /// again.
    pub(crate) async fn judge(
        &mut self,
        from: Side,
        inspection: Inspection,
        on_receipt: &mut dyn FnMut(),
    ) -> Result<Attempt, EngineLost> {
        if inspection.question().is_some() {
            return Ok(Attempt::Waiting(inspection));
        }
        let frame = &inspection.frame;
        let is_new = inspection.origin != Origin::Resumed;
        self.run_deferred();
        let charged_user = self.charged_user();
        charged_user.turn().await;
        let mut duty = Duty::Judge;
        if is_new {
            charged_user.charge_for_passing(frame.len());
            let bytes = frame.bytes().map_or(&[][..], |bytes| bytes);
            duty = self.position.duty(&self.shared, &self.info, from, bytes);
            if let Duty::None { objected } = duty {
                self.record_passed(from, bytes, objected);
                return Ok(inspection.judged_in_chain(self.mode()));
            }
        }
        let offline = (is_new && self.is_observing()).then(Answers::offline);
        let answers = offline.as_ref().unwrap_or(&inspection.answers);
        Ok(
            match self.decide(from, frame, answers, duty, on_receipt).await? {
                Step::Waiting(questions) => inspection.waiting_for(questions),
                Step::Decided(verdict) => inspection.decided(verdict, self.mode()),
            },
        )
    }

    /// Ends the holds that a verdict cancels, and starts those that it asks for.
    pub(crate) fn update_holds(&self, from: Side, judged: &mut Judged) -> Vec<HoldId> {
        let Some(verdict) = &mut judged.verdict else {
            return Vec::new();
        };
        self.holds.follow(verdict);
        if judged.mode == Mode::Observe {
            return Vec::new();
        }
        let holds = Hold::take_all(self, from, verdict);
        holds
            .into_iter()
            .map(|hold| self.holds.insert(hold))
            .collect()
    }

    /// Takes up the holds that the last worker saved, for the senders that are still there.
    pub(crate) fn restore_holds(&self, saved: Vec<SavedHold>, is_open: impl Fn(Side) -> bool) {
        for hold in saved.into_iter().map(|hold| Hold::restored(self, hold)) {
            if is_open(hold.from) {
                self.holds.insert(hold);
            }
        }
    }

    async fn decide(
        &mut self,
        from: Side,
        frame: &Frame,
        answers: &Answers,
        duty: Duty,
        on_receipt: &mut dyn FnMut(),
    ) -> Result<Step, EngineLost> {
        let first_mode = self.mode();
        self.shared
            .policies
            .await_user(self.info.process.uid, self.observing)
            .await;
        // Before a reply ends the call, and before a request starts one that is not to blame.
        let replying = (from == Side::Server).then_some(&*self.info);
        self.shared.egress.drain(&self.shared, replying);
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
            let verdict = match self.run_engine(from, frame, answers).await? {
                waiting @ Step::Waiting(_) => return Ok(waiting),
                Step::Decided(verdict) => verdict,
            };
            let took =
                (duty == Duty::Judge || verdict.decision > Decision::Warn).then(|| start.elapsed());
            let Some(recorder) = self.recorder.as_ref().filter(|_| took.is_some()) else {
                break (verdict, took);
            };
            if verdict
                .messages
                .iter()
                .any(|message| message.receipt.is_some())
            {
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
        self.follow_files(from, frame);
        let tools = self.engine()?.tools_in_flight();
        self.info.calls.tools.replace(tools);
        self.shared.pins.borrow_mut().keep(&verdict.pins);
        if let Some(took) = took {
            self.shared
                .metrics
                .decision_seconds
                .observe(took.as_secs_f64());
            self.count(from, &verdict);
        }
        // If an inner session has joined meanwhile, its rules have not seen this frame.
        let is_unchanged =
            first_mode == self.mode() && self.server == self.info.naming.borrow().name;
        if from == Side::Client && is_unchanged {
            let delivery = verdict.delivery(self.mode());
            if let Some(line) = &delivery.onward {
                let objected = delivery.is_original && verdict.decision > Decision::Warn;
                self.record_passed(from, line, objected);
            }
        }
        Ok(Step::Decided(verdict))
    }

    /// Takes up a new policy or a new name.
    fn catch_up(&mut self) -> Result<(), EngineLost> {
        let are_files_confined = self.are_files_confined();
        let engine = self.engine.as_mut().ok_or(EngineLost)?;
        engine.set_environment(guard_engine::Environment {
            instance: self.info.instance.get(),
            versionless_instance: self.info.versionless_instance.get(),
            is_observing: self.observing,
            is_inner: self.position.is_inner(),
            are_files_confined,
        });
        if let Some(why) = self.info.calls.refusal.take() {
            engine.note_refused_connection(why);
        }
        if self.info.calls.lacked_file.take() {
            engine.note_refused_file();
        }
        let newest = self.shared.policies.of_user(self.info.process.uid);
        let is_current = Arc::ptr_eq(&self.in_force.policy, &newest.policy);
        if !is_current || self.server != self.info.naming.borrow().name {
            self.in_force = newest;
            self.server.clone_from(&self.info.naming.borrow().name);
            engine.set_policy(Arc::clone(&self.in_force.policy));
            engine.set_server(self.server.clone());
            self.describe();
        } else if self.inner_pid != self.info.inner_pid() {
            // A container's server may leave the session its image's name.
            self.describe();
        }
        Ok(())
    }

    fn record_passed(&self, from: Side, bytes: &[u8], objected: bool) {
        if from == Side::Client {
            self.info.passed_frames.borrow_mut().record(
                self.shared.chain_key.get(),
                bytes,
                objected,
            );
        }
    }

    fn count(&self, from: Side, verdict: &Verdict) {
        let info = &self.info;
        let enforced = !self.is_observing();
        for message in verdict.messages.iter() {
            self.shared
                .metrics
                .count_message(&self.server, from, message, enforced);
            info.messages.update(|count| count + 1);
            info.blocked
                .update(|count| count + u64::from(message.decision == Decision::Block));
        }
        if info.server_info.borrow().is_none() {
            info.server_info.replace(
                self.engine
                    .as_ref()
                    .and_then(Session::server_info)
                    .map(Into::into),
            );
        }
    }
}

impl Drop for SessionDriver {
    fn drop(&mut self) {
        self.recorder
            .iter()
            .for_each(|recorder| recorder.end(&self.info));
        self.shared.inventory.remove(self.info.key);
    }
}
