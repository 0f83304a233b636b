//! Runs the engine within its user's share of time, threads and memory.

use std::{rc::Rc, time::Instant};

use guard_engine::{Answers, Frame, Side, Step};

use super::{EngineLost, Judge};
use crate::quota::{Draw, Pool, User};

/// What a session remembers grows only with its traffic, so it is weighed after this much at least.
const WEIGH_AFTER_BYTES: usize = 64 * 1024;

pub(super) struct Weight {
    draw: Draw,
    /// Of traffic, until it is weighed again.
    bytes_left: usize,
}

impl Weight {
    pub fn new(user: &Rc<User>) -> Self {
        Self {
            draw: user.draw(Pool::Sessions),
            bytes_left: WEIGH_AFTER_BYTES,
        }
    }
}

impl Judge {
    /// Whose turns and threads it takes.
    pub(super) fn payer(&self) -> Rc<User> {
        Rc::clone(match self.observing {
            true => &self.shared.shares.tap,
            false => &self.user,
        })
    }

    pub(super) async fn run_engine(
        &mut self,
        from: Side,
        frame: &Frame,
        facts: &Answers,
    ) -> Result<Step, EngineLost> {
        let (payer, len) = (self.payer(), frame.len());
        self.weigh(len)?;
        if payer.may_judge_inline(len) {
            let start = Instant::now();
            let now_ms = self.shared.ms_at(start);
            let step = self.engine()?.judge(from, frame, now_ms, facts);
            let took = start.elapsed();
            payer.charge(took);
            payer.learn_cost(len, took);
            return Ok(step);
        }
        let thread = payer.thread_for(len).await;
        let mut engine = self.engine.take().ok_or(EngineLost)?;
        let (frame, facts, now_ms) = (frame.clone(), facts.clone(), self.shared.now_ms());
        let work = move || {
            let (_thread, start) = (thread, Instant::now());
            let step = engine.judge(from, &frame, now_ms, &facts);
            (step, start.elapsed(), engine)
        };
        let judged = tokio::task::spawn_blocking(work).await;
        let (step, took, engine) = judged.map_err(|_| EngineLost)?;
        self.engine = Some(engine);
        payer.learn_cost(len, took);
        Ok(step)
    }

    /// Rules depend on what a session remembers, so one that outgrows the share cannot go on.
    fn weigh(&mut self, next_frame: usize) -> Result<(), EngineLost> {
        if self.weight.bytes_left == 0 {
            let bytes = self.engine()?.snapshot_bytes();
            self.weight.bytes_left = WEIGH_AFTER_BYTES.max(bytes / 2);
            if !self
                .weight
                .draw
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
