//! A session whose frames come from several tasks at once, as they do over HTTP.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::Pin,
    rc::{Rc, Weak},
    task::{Poll, Waker},
};

use bytes::Bytes;
use guard_engine::{Answer, Answers, Forward, Frame, Pairing, Pending, Question, Side, Verdict};
use tokio::{sync::Mutex, task::spawn_local};

use super::{
    EngineLost, Entry, Judge, Outcome, SavedJudge,
    driver::{Due, Hold},
};

/// Answers the engine's questions in the server's view.
pub type Resolver =
    Rc<dyn Fn(Question, Rc<crate::quota::User>) -> Pin<Box<dyn Future<Output = Answer>>>>;

pub struct Conversation {
    /// Absent once it is suspended.
    judge: Mutex<Option<Judge>>,
    pub entry: Rc<Entry>,
    resolver: Resolver,
    holds: RefCell<Vec<Weak<RefCell<Slot>>>>,
    /// Requests that the engine is to forget when it next runs.
    forgotten: RefCell<Vec<Pending>>,
}

/// What is to be done with a frame. A line that the engine wrote ends in LF.
#[derive(Default)]
pub struct Passage {
    /// For the other side.
    pub onward: Option<Bytes>,
    /// Whether `onward` is the frame itself.
    pub is_original: bool,
    /// It answered a request of the guard's own, so nothing is owed to the other side.
    pub is_consumed: bool,
    /// For the sender.
    pub back: Option<Bytes>,
    /// The requests in `onward`.
    pub opened: Vec<Pending>,
    /// The keys of the requests that it answered or cancelled.
    pub closed: Vec<u64>,
    pub held: Vec<Wait>,
}

struct Slot {
    hold: Option<Hold>,
    waker: Option<Waker>,
}

/// A held message. To drop it is to cancel it.
pub struct Wait {
    slot: Rc<RefCell<Slot>>,
    conversation: Rc<Conversation>,
}

pub enum Waited {
    /// A notice for the sender. The wait goes on.
    Progress(Bytes),
    Ruled(Passage),
    /// Nobody awaits it any more, and nothing is owed to either side.
    Cancelled,
}

impl Conversation {
    pub fn new(judge: Judge, resolver: Resolver) -> Rc<Self> {
        judge.list();
        Rc::new(Self {
            entry: Rc::clone(&judge.entry),
            judge: Mutex::new(Some(judge)),
            resolver,
            holds: RefCell::default(),
            forgotten: RefCell::default(),
        })
    }

    /// Judges a frame and records the verdict. Under observation the frame passes as it is.
    pub async fn pass(self: &Rc<Self>, from: Side, frame: Frame) -> Result<Passage, EngineLost> {
        self.decide(from, frame, None).await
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
        let holds = self.holds.borrow();
        let mut slots = holds.iter().filter_map(Weak::upgrade);
        !self.entry.calls.tools.borrow().is_empty() || slots.any(|it| it.borrow().hold.is_some())
    }

    /// Gives up on the client's requests, and returns a line that answers each.
    pub async fn abandon(&self) -> Result<Vec<Bytes>, EngineLost> {
        let mut judge = self.judge.lock().await;
        let engine = self.caught_up(&mut judge)?.engine()?;
        Ok(engine.abandon_pending(Side::Client))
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
        self.for_each_hold(|hold| hold.iter_mut().for_each(Hold::interrupt));
    }

    async fn decide(
        self: &Rc<Self>,
        from: Side,
        frame: Frame,
        facts: Option<Answers>,
    ) -> Result<Passage, EngineLost> {
        // A task of its own, since a caller that hangs up must not take the engine with it.
        let decided = spawn_local(Rc::clone(self).run(from, frame, facts));
        decided.await.map_err(|_| EngineLost)?
    }

    async fn run(
        self: Rc<Self>,
        from: Side,
        frame: Frame,
        mut facts: Option<Answers>,
    ) -> Result<Passage, EngineLost> {
        loop {
            let mut turn = self.judge.lock().await;
            let judge = self.caught_up(&mut turn)?;
            let outcome = match &facts {
                None => judge.judge(from, &frame).await?,
                Some(facts) => judge.resume(from, &frame, facts).await?,
            };
            let questions = match outcome {
                Outcome::Passed => return Ok(Passage::unchanged(&frame)),
                Outcome::Decided(verdict) => {
                    // A refused hold stays refused, even if the mode has changed meanwhile.
                    let enforces = facts.is_some() || !judge.is_observing();
                    return Ok(self.carry_out(judge, from, &frame, verdict, enforces));
                }
                Outcome::Waiting(questions) => questions,
            };
            let user = Rc::clone(&judge.user);
            drop(turn);
            for question in questions {
                let answer = (self.resolver)(question.clone(), Rc::clone(&user)).await;
                facts.get_or_insert_default().insert(question, answer);
            }
        }
    }

    fn carry_out(
        self: &Rc<Self>,
        judge: &Judge,
        from: Side,
        frame: &Frame,
        mut verdict: Verdict,
        enforces: bool,
    ) -> Passage {
        self.for_each_hold(|hold| drop(hold.take_if(|hold| !hold.follow(&verdict))));
        let holds = Hold::take_all(judge, from, &mut verdict);
        let closed = verdict.messages.iter().filter_map(|it| match it.pairing {
            Pairing::Closed(key) => Some(key),
            _ => None,
        });
        let closed = Vec::from_iter(closed);
        let opened = verdict
            .messages
            .into_iter()
            .filter_map(|it| match it.pairing {
                Pairing::Opened(pending) => Some(pending),
                _ => None,
            });
        let is_held = |it: &Pending| holds.iter().any(|hold| hold.pending.as_ref() == Some(it));
        let opened = opened.filter(|pending| !is_held(pending)).collect();
        let passage = match verdict.forward {
            Forward::Replaced(line) if enforces => Passage {
                onward: Some(line),
                ..Passage::default()
            },
            Forward::Nothing if enforces => Passage {
                is_consumed: !closed.is_empty(),
                ..Passage::default()
            },
            _ => Passage::unchanged(frame),
        };
        Passage {
            back: verdict.reply.filter(|_| enforces),
            opened,
            closed,
            held: holds.into_iter().map(|hold| self.wait_for(hold)).collect(),
            ..passage
        }
    }

    fn wait_for(self: &Rc<Self>, hold: Hold) -> Wait {
        let slot = Rc::new(RefCell::new(Slot {
            hold: Some(hold),
            waker: None,
        }));
        self.holds.borrow_mut().push(Rc::downgrade(&slot));
        Wait {
            slot,
            conversation: Rc::clone(self),
        }
    }

    /// Wakes each wait whose hold `act` has removed or ruled on.
    fn for_each_hold(&self, act: impl Fn(&mut Option<Hold>)) {
        self.holds.borrow_mut().retain(|slot| {
            let Some(slot) = slot.upgrade() else {
                return false;
            };
            let Slot { hold, waker } = &mut *slot.borrow_mut();
            act(hold);
            if hold.as_ref().is_none_or(Hold::is_ruled) {
                waker.take().into_iter().for_each(Waker::wake);
            }
            hold.is_some()
        });
    }
}

impl Passage {
    fn unchanged(frame: &Frame) -> Self {
        Self {
            onward: frame.bytes().cloned(),
            is_original: true,
            ..Self::default()
        }
    }
}

impl Wait {
    /// Whether [`Self::next`] will give any progress notices.
    pub fn reports_progress(&self) -> bool {
        (self.slot.borrow().hold.as_ref()).is_some_and(Hold::reports_progress)
    }

    /// Call it until it gives something other than progress.
    pub async fn next(&mut self) -> Result<Waited, EngineLost> {
        let due = poll_fn(|context| {
            let Slot { hold, waker } = &mut *self.slot.borrow_mut();
            *waker = Some(context.waker().clone());
            (hold.as_mut()).map_or(Poll::Ready(None), |hold| hold.poll(context).map(Some))
        });
        if let Some(Due::Progress { line, .. }) = due.await {
            return Ok(Waited::Progress(line));
        }
        let Some(hold) = self.release() else {
            return Ok(Waited::Cancelled);
        };
        let (frame, facts) = hold.resumption();
        let mut passage = self
            .conversation
            .decide(hold.from, frame, Some(facts))
            .await?;
        // It is the held line that goes on, which may have been part of the caller's frame.
        passage.is_original = false;
        Ok(Waited::Ruled(passage))
    }

    fn release(&self) -> Option<Hold> {
        let mut hold = self.slot.borrow_mut().hold.take()?;
        (hold.pending.take().into_iter()).for_each(|pending| self.conversation.forget(pending));
        Some(hold)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.release();
    }
}
