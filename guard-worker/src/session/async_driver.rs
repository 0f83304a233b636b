//! A session whose frames come from several tasks at once, as they do over HTTP.

use std::{cell::RefCell, future::poll_fn, pin::Pin, rc::Rc};

use guard_engine::{Answer, Cleared, Delivery, Frame, Pairing, Pending, Question, Side, Unjudged};
use tokio::{sync::Mutex, task::spawn_local};

use super::{
    EngineLost, SavedDriver, SessionDriver, SessionInfo,
    driver::{Attempt, Hold, HoldEvent, HoldId, Holds, Inspection, Judged},
};

/// Answers the engine's questions in the server's view.
pub type Resolver =
    Rc<dyn Fn(Question, Rc<crate::quota::UserQuota>) -> Pin<Box<dyn Future<Output = Answer>>>>;

/// A [`SessionDriver`] that several tasks can use. It gets the engine's questions answered itself.
pub struct AsyncDriver {
    /// Absent once it is suspended.
    driver: Mutex<Option<SessionDriver>>,
    pub info: Rc<SessionInfo>,
    resolver: Resolver,
    holds: Rc<Holds>,
    /// Requests that the engine is to forget when it next runs.
    forgotten: RefCell<Vec<Pending>>,
}

/// What to send for a frame, and which requests and holds it affects. The default sends nothing.
#[derive(Default)]
pub struct Dispatch {
    pub delivery: Delivery,
    /// The requests that go on to the other side.
    pub opened: Vec<Pending>,
    /// The keys of the requests that it answered or cancelled.
    pub closed: Vec<u64>,
    pub held: Vec<PendingRuling>,
}

impl Dispatch {
    /// Whether the frame answered a request of the guard's own, so the other side expects nothing.
    pub(crate) fn is_consumed(&self) -> bool {
        self.delivery.onward.is_none() && !self.delivery.is_original && !self.closed.is_empty()
    }
}

/// A held message that one task waits for. To drop it is to cancel the message.
pub struct PendingRuling {
    id: HoldId,
    driver: Rc<AsyncDriver>,
}

impl AsyncDriver {
    pub fn new(driver: SessionDriver, resolver: Resolver) -> Rc<Self> {
        driver.list();
        Rc::new(Self {
            info: Rc::clone(&driver.info),
            holds: Rc::clone(&driver.holds),
            driver: Mutex::new(Some(driver)),
            resolver,
            forgotten: RefCell::default(),
        })
    }

    /// Judges a frame and records the verdict. Under observation the frame passes as it is.
    pub async fn pass(self: &Rc<Self>, from: Side, frame: Frame) -> Result<Dispatch, EngineLost> {
        self.decide(from, Inspection::of_message(frame)).await
    }

    /// Says that a request will never be answered, so that its id can be used again.
    pub fn forget(&self, pending: Pending) {
        self.forgotten.borrow_mut().push(pending);
    }

    /// Writes a receipt which says that some of the traffic was not judged.
    pub(crate) async fn note_gap(&self, detail: &str) {
        (self.driver.lock().await.iter()).for_each(|driver| driver.note_gap(detail));
    }

    /// Whether a call is with the server, or any message is held.
    pub(crate) fn is_busy(&self) -> bool {
        !self.info.calls.tools.borrow().is_empty() || self.holds.any(|_| true)
    }

    /// Gives up on the client's requests, and returns a line that answers each.
    pub(crate) async fn abandon(&self) -> Result<Vec<Cleared>, EngineLost> {
        let mut driver = self.driver.lock().await;
        let engine = self.caught_up(&mut driver)?.engine()?;
        let errors = engine.abandon_pending(Side::Client).into_iter();
        Ok(errors
            .map(|error| Cleared::unjudged(error, Unjudged::OwnMessage))
            .collect())
    }

    /// Nothing passes afterwards.
    pub(crate) async fn suspend(&self) -> Option<SavedDriver> {
        let mut driver = self.driver.lock().await;
        self.caught_up(&mut driver).ok()?;
        driver.take().map(SessionDriver::suspend)
    }

    fn caught_up<'a>(
        &self,
        driver: &'a mut Option<SessionDriver>,
    ) -> Result<&'a mut SessionDriver, EngineLost> {
        let driver = driver.as_mut().ok_or(EngineLost)?;
        for pending in self.forgotten.take() {
            driver.engine()?.withdraw(&pending);
        }
        Ok(driver)
    }

    /// Refuses everything that is held.
    pub fn interrupt_holds(&self) {
        self.holds.interrupt(|_| true);
    }

    async fn decide(
        self: &Rc<Self>,
        from: Side,
        inspection: Inspection,
    ) -> Result<Dispatch, EngineLost> {
        // A task of its own, since a caller that hangs up must not take the engine with it.
        let decided = spawn_local(Rc::clone(self).run(from, inspection));
        decided.await.map_err(|_| EngineLost)?
    }

    async fn run(
        self: Rc<Self>,
        from: Side,
        mut inspection: Inspection,
    ) -> Result<Dispatch, EngineLost> {
        loop {
            let mut turn = self.driver.lock().await;
            let driver = self.caught_up(&mut turn)?;
            inspection = match driver.judge(from, inspection, &mut || ()).await? {
                Attempt::Judged(judged) => {
                    driver.run_deferred();
                    return Ok(self.dispatch(driver, from, judged));
                }
                Attempt::Waiting(inspection) => inspection,
            };
            let user = Rc::clone(&driver.user);
            drop(turn);
            while let Some(question) = inspection.question().cloned() {
                inspection.answer((self.resolver)(question, Rc::clone(&user)).await);
            }
        }
    }

    fn dispatch(
        self: &Rc<Self>,
        driver: &SessionDriver,
        from: Side,
        mut judged: Judged,
    ) -> Dispatch {
        let wait_for = |id| PendingRuling {
            id,
            driver: Rc::clone(self),
        };
        let held = driver.update_holds(from, &mut judged);
        let mut dispatch = Dispatch {
            delivery: judged.delivery,
            held: held.into_iter().map(wait_for).collect(),
            ..Dispatch::default()
        };
        let is_held = |request: &Pending| {
            self.holds
                .any(|hold| hold.pending.as_ref() == Some(request))
        };
        for message in judged
            .verdict
            .into_iter()
            .flat_map(|verdict| verdict.messages)
        {
            match message.pairing {
                Pairing::Opened(request) if !is_held(&request) => dispatch.opened.push(request),
                Pairing::Closed(key) => dispatch.closed.push(key),
                Pairing::Opened(_) | Pairing::None => {}
            }
        }
        dispatch
    }
}

impl PendingRuling {
    /// Whether [`Self::ruling`] will give any progress notices.
    pub(crate) fn reports_progress(&self) -> bool {
        self.driver.holds.reports_progress(self.id)
    }

    /// Waits for the ruling and judges the message again. `on_progress` gets the notices that are
    /// meant for its sender meanwhile.
    ///
    /// `None` if the message is cancelled, when neither side expects anything more.
    pub async fn ruling(
        self,
        mut on_progress: impl AsyncFnMut(Cleared),
    ) -> Result<Option<Dispatch>, EngineLost> {
        let holds = &self.driver.holds;
        while let Some(HoldEvent::Progress { line, .. }) =
            poll_fn(|context| holds.poll_one(self.id, context)).await
        {
            on_progress(line).await;
        }
        let Some(hold) = self.release() else {
            return Ok(None);
        };
        let mut dispatch = self.driver.decide(hold.from, hold.resumption()).await?;
        // It is the held line that goes on, which may have been only a part of the caller's frame.
        dispatch.delivery.is_original = false;
        Ok(Some(dispatch))
    }

    fn release(&self) -> Option<Hold> {
        let mut hold = self.driver.holds.take(self.id)?;
        if let Some(pending) = hold.pending.take() {
            self.driver.forget(pending);
        }
        Some(hold)
    }
}

impl Drop for PendingRuling {
    fn drop(&mut self) {
        self.release();
    }
}
