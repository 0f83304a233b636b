//! A session whose frames come from several tasks at once, as they do over HTTP.

use std::{cell::RefCell, future::poll_fn, pin::Pin, rc::Rc};

use guard_engine::{Answer, Cleared, Delivery, Frame, Pairing, Pending, Question, Side, Unjudged};
use tokio::{sync::Mutex, task::spawn_local};

use super::{
    EngineLost, Entry, Judge, SavedJudge,
    driver::{Due, Hold, HoldId, Holds, Inspection, Judged, Outcome},
};

/// Answers the engine's questions in the server's view.
pub type Resolver =
    Rc<dyn Fn(Question, Rc<crate::quota::User>) -> Pin<Box<dyn Future<Output = Answer>>>>;

pub struct Conversation {
    /// Absent once it is suspended.
    judge: Mutex<Option<Judge>>,
    pub entry: Rc<Entry>,
    resolver: Resolver,
    holds: Rc<Holds>,
    /// Requests that the engine is to forget when it next runs.
    forgotten: RefCell<Vec<Pending>>,
}

/// What to send for a frame, and which requests and holds it affects. The default sends nothing.
#[derive(Default)]
pub struct Passage {
    pub delivery: Delivery,
    /// The requests that go on to the other side.
    pub opened: Vec<Pending>,
    /// The keys of the requests that it answered or cancelled.
    pub closed: Vec<u64>,
    pub held: Vec<Wait>,
}

impl Passage {
    /// Whether the frame answered a request of the guard's own, so the other side expects nothing.
    pub fn is_consumed(&self) -> bool {
        self.delivery.onward.is_none() && !self.delivery.is_original && !self.closed.is_empty()
    }
}

/// A held message. To drop it is to cancel it.
pub struct Wait {
    id: HoldId,
    conversation: Rc<Conversation>,
}

impl Conversation {
    pub fn new(judge: Judge, resolver: Resolver) -> Rc<Self> {
        judge.list();
        Rc::new(Self {
            entry: Rc::clone(&judge.entry),
            holds: Rc::clone(&judge.holds),
            judge: Mutex::new(Some(judge)),
            resolver,
            forgotten: RefCell::default(),
        })
    }

    /// Judges a frame and records the verdict. Under observation the frame passes as it is.
    pub async fn pass(self: &Rc<Self>, from: Side, frame: Frame) -> Result<Passage, EngineLost> {
        self.decide(from, Inspection::of_message(frame)).await
    }

    /// Says that a request will never be answered, so that its id can be used again.
    pub fn forget(&self, pending: Pending) {
        self.forgotten.borrow_mut().push(pending);
    }

    /// Puts it on record that some of the traffic was not judged.
    pub async fn note_gap(&self, detail: &str) {
        (self.judge.lock().await.iter()).for_each(|judge| judge.note_gap(detail));
    }

    /// Whether a call is with the server, or any message is held.
    pub fn is_busy(&self) -> bool {
        !self.entry.calls.tools.borrow().is_empty() || self.holds.any(|_| true)
    }

    /// Gives up on the client's requests, and returns a line that answers each.
    pub async fn abandon(&self) -> Result<Vec<Cleared>, EngineLost> {
        let mut judge = self.judge.lock().await;
        let engine = self.caught_up(&mut judge)?.engine()?;
        let errors = engine.abandon_pending(Side::Client).into_iter();
        Ok(errors
            .map(|error| Cleared::unjudged(error, Unjudged::OwnMessage))
            .collect())
    }

    /// Nothing passes afterwards.
    pub async fn suspend(&self) -> Option<SavedJudge> {
        let mut judge = self.judge.lock().await;
        self.caught_up(&mut judge).ok()?;
        judge.take().map(Judge::suspend)
    }

    fn caught_up<'a>(&self, judge: &'a mut Option<Judge>) -> Result<&'a mut Judge, EngineLost> {
        let judge = judge.as_mut().ok_or(EngineLost)?;
        for pending in self.forgotten.take() {
            judge.engine()?.withdraw(&pending);
        }
        Ok(judge)
    }

    /// Refuses everything that is held.
    pub fn interrupt_holds(&self) {
        self.holds.interrupt(|_| true);
    }

    async fn decide(
        self: &Rc<Self>,
        from: Side,
        inspection: Inspection,
    ) -> Result<Passage, EngineLost> {
        // A task of its own, since a caller that hangs up must not take the engine with it.
        let decided = spawn_local(Rc::clone(self).run(from, inspection));
        decided.await.map_err(|_| EngineLost)?
    }

    async fn run(
        self: Rc<Self>,
        from: Side,
        mut inspection: Inspection,
    ) -> Result<Passage, EngineLost> {
        loop {
            let mut turn = self.judge.lock().await;
            let judge = self.caught_up(&mut turn)?;
            inspection = match judge.judge(from, inspection, &mut || ()).await? {
                Outcome::Judged(judged) => return Ok(self.dispatch(judge, from, judged)),
                Outcome::Waiting(inspection) => inspection,
            };
            let user = Rc::clone(&judge.user);
            drop(turn);
            while let Some(question) = inspection.question().cloned() {
                inspection.answer((self.resolver)(question, Rc::clone(&user)).await);
            }
        }
    }

    fn dispatch(self: &Rc<Self>, judge: &Judge, from: Side, mut judged: Judged) -> Passage {
        let wait_for = |id| Wait {
            id,
            conversation: Rc::clone(self),
        };
        let held = judge.update_holds(from, &mut judged);
        let mut passage = Passage {
            delivery: judged.delivery,
            held: held.into_iter().map(wait_for).collect(),
            ..Passage::default()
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
                Pairing::Opened(request) if !is_held(&request) => passage.opened.push(request),
                Pairing::Closed(key) => passage.closed.push(key),
                Pairing::Opened(_) | Pairing::None => {}
            }
        }
        passage
    }
}

impl Wait {
    /// Whether [`Self::ruling`] will give any progress notices.
    pub fn reports_progress(&self) -> bool {
        self.conversation.holds.reports_progress(self.id)
    }

    /// Waits for the ruling and judges the message again. `on_progress` gets the notices that are
    /// meant for its sender meanwhile.
    ///
    /// `None` if the message is cancelled, when neither side expects anything more.
    pub async fn ruling(
        self,
        mut on_progress: impl AsyncFnMut(Cleared),
    ) -> Result<Option<Passage>, EngineLost> {
        let holds = &self.conversation.holds;
        while let Some(Due::Progress { line, .. }) =
            poll_fn(|context| holds.poll_one(self.id, context)).await
        {
            on_progress(line).await;
        }
        let Some(hold) = self.release() else {
            return Ok(None);
        };
        let mut passage = self
            .conversation
            .decide(hold.from, hold.resumption())
            .await?;
        // It is the held line that goes on, which may have been only a part of the caller's frame.
        passage.delivery.is_original = false;
        Ok(Some(passage))
    }

    fn release(&self) -> Option<Hold> {
        let mut hold = self.conversation.holds.take(self.id)?;
        if let Some(pending) = hold.pending.take() {
            self.conversation.forget(pending);
        }
        Some(hold)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.release();
    }
}
