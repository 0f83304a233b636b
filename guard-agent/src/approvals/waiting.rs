//! One session's held messages: their clocks, their rulings, and the record of both.

use std::{
    collections::VecDeque,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use guard_engine::{
    Decision, Facts, Frame, Held, Judgement, Pairing, Pending, Ruling, Side, Verdict, printable,
    receipt::Event, safe,
};
use tokio::{
    sync::oneshot,
    time::{Instant, Sleep, sleep_until},
};

use super::desk::{Answer, Case};
use crate::{control::HeldMessage, receipts::note, session::Judge};

/// Well inside the official clients' 60 seconds.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

struct Hold {
    from: Side,
    case: Rc<Case>,
    /// Set for a request, which the engine counts as pending while it waits.
    pending: Option<Pending>,
    receipt: Option<String>,
    answer: Option<oneshot::Receiver<Answer>>,
    timer: Pin<Box<Sleep>>,
    notices: u32,
    desk: Rc<super::Desk>,
}

/// What a driver has to do for a held message.
pub enum Due {
    /// Send this to the side that is waiting.
    Progress { to: Side, line: Bytes },
    /// Take it from [`Waiting::next_ruled`].
    Ruled,
}

/// Judge it with [`Judge::resume`].
pub struct Ruled {
    pub frame: Frame,
    pub facts: Facts,
    /// The key under which it was pending.
    pub withdrawn: Option<u64>,
}

#[derive(Default)]
pub struct Waiting {
    open: Vec<Hold>,
    ruled: VecDeque<(Hold, Ruling)>,
}

impl Waiting {
    pub fn has_any_from(&self, from: Side) -> bool {
        let ruled = self.ruled.iter().map(|(hold, _)| hold);
        self.open.iter().chain(ruled).any(|hold| hold.from == from)
    }

    /// Takes up what a verdict holds, and drops what it shows that nobody awaits any more.
    pub fn follow(&mut self, judge: &Judge, from: Side, verdict: &mut Verdict) {
        for held in verdict.held.drain(..) {
            if let Some(message) = verdict.messages.get(held.index) {
                self.hold(judge, from, held, message);
            }
        }
        if self.open.is_empty() && self.ruled.is_empty() {
            return;
        }
        for message in &verdict.messages {
            let closed = match message.pairing {
                Pairing::Closed(key) => Some(key),
                _ => None,
            };
            for key in message.evicted.iter().copied().chain(closed) {
                let is_it = |hold: &Hold| hold.case.held.key == Some(key);
                for hold in self.open.extract_if(.., |hold| is_it(hold)) {
                    hold.record(judge, "cancelled", None);
                }
                self.ruled.retain(|(hold, _)| !is_it(hold));
            }
        }
    }

    fn hold(&mut self, judge: &Judge, from: Side, held: Held, message: &Judgement) {
        let (process, since) = (&judge.entry.process, Instant::now());
        let rules = message.rules.iter();
        let client = process.client.as_ref();
        let case = Rc::new(Case {
            summary: HeldMessage {
                id: new_id(),
                user: printable(&process.user),
                server: safe(&judge.entry.naming.borrow().name),
                client: client.map(|client| safe(&client.program)),
                from,
                method: message.method.into(),
                tool: message.tool.as_deref().map(Into::into),
                bytes: held.line.len(),
                rules: Vec::new(),
                age_seconds: 0,
                seconds_left: 0,
                message: None,
            },
            held,
            rules: (rules
                .filter(|rule| rule.decision() == Decision::Hold)
                .cloned())
            .collect(),
            owners: [Some(process.uid), client.and_then(|client| client.uid)]
                .into_iter()
                .flatten()
                .collect(),
            since,
            timeout: judge.policy().approvals().timeout,
        });
        let desk = Rc::clone(&judge.shared.desk);
        let hold = Hold {
            from,
            pending: match &message.pairing {
                Pairing::Opened(pending) => Some(pending.clone()),
                _ => None,
            },
            receipt: message.receipt.as_ref().map(|stub| stub.id.clone()),
            answer: desk.open(&case),
            timer: Box::pin(sleep_until(since)),
            notices: 0,
            case,
            desk,
        };
        if hold.answer.is_none() {
            return self.conclude(judge, hold, Ruling::Overflow, None);
        }
        let HeldMessage {
            id,
            user,
            server,
            method,
            tool,
            ..
        } = &hold.case.summary;
        let what = tool.as_ref().unwrap_or(method);
        log::info!(
            "{what} of {server} waits for approval, for {user}: guard-agent approve --show {id}"
        );
        self.open.push(hold);
    }

    pub fn poll(&mut self, judge: &Judge, context: &mut Context<'_>) -> Poll<Due> {
        for (index, hold) in self.open.iter_mut().enumerate() {
            let (ruling, by) = match hold.poll(context) {
                Poll::Pending => continue,
                Poll::Ready(Err(due)) => return Poll::Ready(due),
                Poll::Ready(Ok(ended)) => ended,
            };
            let hold = self.open.remove(index);
            self.conclude(judge, hold, ruling, by);
            return Poll::Ready(Due::Ruled);
        }
        Poll::Pending
    }

    /// Refuses what one side has waiting, unless an approver has just answered.
    pub fn interrupt(&mut self, judge: &Judge, from: Side) {
        let ended: Vec<_> = self.open.extract_if(.., |hold| hold.from == from).collect();
        for mut hold in ended {
            let answer = hold.answer.as_mut().and_then(|it| it.try_recv().ok());
            let (ruling, by) = answer.unzip();
            self.conclude(judge, hold, ruling.unwrap_or(Ruling::Interrupted), by);
        }
    }

    /// Forgets what one side has waiting, since it can no longer be delivered.
    pub fn abandon(&mut self, judge: &Judge, from: Side) {
        for hold in self.open.extract_if(.., |hold| hold.from == from) {
            hold.record(judge, Ruling::Interrupted.as_str(), None);
        }
        self.ruled.retain(|(hold, _)| hold.from != from);
    }

    fn conclude(&mut self, judge: &Judge, hold: Hold, ruling: Ruling, by: Option<String>) {
        hold.desk.close(&hold.case);
        hold.record(judge, ruling.as_str(), by);
        self.ruled.push_back((hold, ruling));
    }

    pub fn next_ruled(&mut self, judge: &mut Judge, from: Side) -> Option<Ruled> {
        let index = self.ruled.iter().position(|(hold, _)| hold.from == from)?;
        let (hold, ruling) = self.ruled.remove(index)?;
        if let (Some(pending), Ok(engine)) = (&hold.pending, judge.engine()) {
            engine.withdraw(pending);
        }
        Some(Ruled {
            frame: Frame::Line(hold.case.held.line.clone()),
            facts: Facts::with_ruling(ruling),
            withdrawn: hold.pending.as_ref().map(|pending| pending.key),
        })
    }
}

impl Hold {
    /// Ready with its ruling and who gave it, or else with a notice to send.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(Ruling, Option<String>), Due>> {
        if let Some(Poll::Ready(answer)) = self.answer.as_mut().map(|it| Pin::new(it).poll(context))
        {
            let (ruling, by) = answer.ok().unzip();
            return Poll::Ready(Ok((ruling.unwrap_or(Ruling::Interrupted), by)));
        }
        let deadline = self.case.since + self.case.timeout;
        while self.timer.as_mut().poll(context).is_ready() {
            let now = Instant::now();
            if now >= deadline {
                return Poll::Ready(Ok((Ruling::TimedOut, None)));
            }
            self.notices += 1;
            let Some(line) = self.case.held.progress(self.notices) else {
                self.timer.as_mut().reset(deadline);
                continue;
            };
            self.timer
                .as_mut()
                .reset(deadline.min(now + PROGRESS_INTERVAL));
            return Poll::Ready(Err(Due::Progress {
                to: self.from,
                line,
            }));
        }
        Poll::Pending
    }

    fn record(&self, judge: &Judge, outcome: &'static str, by: Option<String>) {
        let HeldMessage { server, tool, .. } = &self.case.summary;
        judge.shared.metrics.count_approval(server, outcome);
        let Some(subject) = judge.subject() else {
            return;
        };
        let mut draft = note(Event::Approval, subject);
        let by = by.map(|name| format!(" by {name}")).unwrap_or_default();
        let receipt = self.receipt.as_deref().unwrap_or_default();
        // Not through `saying`: an account may be named like an e-mail address, and is the point.
        draft.detail = Some(format!("{outcome}{by}: receipt {receipt}"));
        draft.tool = tool.as_deref().map(Into::into);
        draft.rules = self
            .case
            .rules
            .iter()
            .map(|rule| rule.id().into())
            .collect();
        judge.shared.record(match outcome {
            "granted" => draft,
            _ => draft.denied(),
        });
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.desk.close(&self.case);
    }
}

/// Random, so that an id cannot be granted before its message exists, nor name a later one.
fn new_id() -> String {
    let id = crate::session::new_session_id();
    id.replacen('s', "h", 1).replace('x', "")
}
