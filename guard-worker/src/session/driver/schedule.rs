//! Runs the engine within its user's share of time, threads and memory.

use std::{rc::Rc, time::Instant};

use guard_engine::{Answers, Frame, Side, Step};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};

use super::{EngineLost, SessionDriver};
use crate::quota::{Pool, Reservation, UserQuota};

/// What a session remembers grows only with its traffic, so it is weighed after this much at least.
const WEIGH_AFTER_BYTES: usize = 64 * 1024;

/// The memory that a session's engine is charged for.
pub(super) struct Weight {
    reservation: Reservation,
    /// Of traffic, until it is weighed again.
    bytes_left: usize,
}

impl Weight {
    pub fn new(user: &Rc<UserQuota>) -> Self {
        Self {
            reservation: user.reserve(Pool::Sessions),
            bytes_left: WEIGH_AFTER_BYTES,
        }
    }
}

/// The work that the engine leaves until a frame has been forwarded.
#[derive(Default)]
pub(super) struct Deferred {
    /// A frame has been judged since it was last asked for.
    is_due: bool,
    /// The last that was too slow for the main thread.
    task: Option<JoinHandle<()>>,
}

impl SessionDriver {
    /// Whose turns and threads it takes.
    pub(super) fn charged_user(&self) -> Rc<UserQuota> {
        Rc::clone(if self.observing {
            &self.shared.quotas.tap
        } else {
            &self.user
        })
    }

    pub(super) async fn run_engine(
        &mut self,
        from: Side,
        frame: &Frame,
        answers: &Answers,
    ) -> Result<Step, EngineLost> {
        let charged_user = self.charged_user();
        let len = frame.len();
        self.weigh(len)?;
        self.deferred.is_due = true;
        if charged_user.may_judge_inline(len) {
            let start = Instant::now();
            let now_ms = self.shared.ms_at(start);
            let step = self.engine()?.judge_briefly(from, frame, now_ms, answers);
            let took = start.elapsed();
            charged_user.charge(took);
            charged_user.learn_cost(len, took);
            if let Some(step) = step {
                return Ok(step);
            }
        }
        let thread = charged_user.thread_for(len).await;
        let mut engine = self.engine.take().ok_or(EngineLost)?;
        let frame = frame.clone();
        let answers = answers.clone();
        let now_ms = self.shared.now_ms();
        let work = move || {
            let _thread = thread;
            let start = Instant::now();
            let step = engine.judge(from, &frame, now_ms, &answers);
            (step, start.elapsed(), engine)
        };
        let judged = spawn_blocking(work).await;
        let (step, took, engine) = judged.map_err(|_| EngineLost)?;
        self.engine = Some(engine);
        charged_user.learn_cost(len, took);
        Ok(step)
    }

    /// Has the engine finish with the last frame, on another thread if that could take long.
    pub(crate) fn run_deferred(&mut self) {
        let is_due = std::mem::take(&mut self.deferred.is_due);
        let Some(engine) = self.engine.as_ref().filter(|_| is_due) else {
            return;
        };
        let start = Instant::now();
        let slow = engine.run_deferred();
        let charged_user = self.charged_user();
        charged_user.charge(start.elapsed());
        // What a task that is still under way misses is left for the next frame's.
        let task = &mut self.deferred.task;
        if let Some(work) = slow.filter(|_| task.as_ref().is_none_or(JoinHandle::is_finished)) {
            *task = Some(spawn_local(async move {
                let thread = charged_user.thread_for(0).await;
                let done = spawn_blocking(move || {
                    let _thread = thread;
                    work.run();
                });
                if let Err(error) = done.await {
                    log::error!("a client's history has lost its latest results: {error}");
                }
            }));
        }
    }

    /// Rules depend on what a session remembers, so one that outgrows the share cannot go on.
    fn weigh(&mut self, next_frame: usize) -> Result<(), EngineLost> {
        if self.weight.bytes_left == 0 {
            let bytes = self.engine()?.snapshot_bytes();
            self.weight.bytes_left = WEIGH_AFTER_BYTES.max(bytes / 2);
            if !self
                .weight
                .reservation
                .resize(bytes.saturating_sub(WEIGH_AFTER_BYTES))
            {
                self.note_gap("the session ends: its user's sessions remember too much");
                self.engine = None;
                return Err(EngineLost);
            }
        }
        self.weight.bytes_left = self.weight.bytes_left.saturating_sub(next_frame);
        Ok(())
    }
}
