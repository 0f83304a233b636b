//! What this process has delivered and dropped, for the metrics.

use std::sync::Mutex;

use guard_engine::SinkKind;
use serde::{Deserialize, Serialize};

use crate::sync::lock;

/// Why a notice or a receipt will never be delivered.
#[derive(Clone, Copy)]
pub enum DropReason {
    /// The webhook's queue was full.
    Overflow,
    /// The sink refused it for good.
    Rejected,
    /// It waited too long, or its file or its webhook has gone.
    Expired,
}

/// The totals of the sinks of one kind. They count notices for webhooks, and receipts for OTLP.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub delivered: u64,
    pub failed_attempts: u64,
    /// How many sinks have something waiting after a failed attempt.
    pub failing: u32,
    pub overflowed: u64,
    pub rejected: u64,
    pub expired: u64,
}

/// The totals since this process started.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct DeliveryStatus {
    pub webhook: Tally,
    pub otlp: Tally,
}

impl Tally {
    pub(super) fn count_drops(&mut self, reason: DropReason, count: u64) {
        let total = match reason {
            DropReason::Overflow => &mut self.overflowed,
            DropReason::Rejected => &mut self.rejected,
            DropReason::Expired => &mut self.expired,
        };
        *total = total.saturating_add(count);
    }

    pub(super) fn dropped(&self) -> u64 {
        (self.overflowed.saturating_add(self.rejected)).saturating_add(self.expired)
    }
}

type Listener = Box<dyn Fn(DeliveryStatus) + Send>;

/// The status, as the couriers share it.
#[derive(Default)]
pub(super) struct Tallies(Mutex<(DeliveryStatus, Option<Listener>)>);

impl Tallies {
    pub fn get(&self) -> DeliveryStatus {
        lock(&self.0).0
    }

    pub fn report_to(&self, listener: Listener) {
        let mut state = lock(&self.0);
        listener(state.0);
        state.1 = Some(listener);
    }

    /// Adds the counts of one turn, and says whether its sink was and is failing.
    pub fn add(&self, kind: &SinkKind, turn: &Tally, [was_failing, is_failing]: [bool; 2]) {
        let (status, listener) = &mut *lock(&self.0);
        let before = *status;
        let total = match kind {
            SinkKind::Webhook { .. } => &mut status.webhook,
            SinkKind::Otlp { .. } => &mut status.otlp,
        };
        total.delivered = total.delivered.saturating_add(turn.delivered);
        total.failed_attempts += turn.failed_attempts;
        total.failing = (total.failing + u32::from(is_failing)).saturating_sub(was_failing.into());
        total.count_drops(DropReason::Overflow, turn.overflowed);
        total.count_drops(DropReason::Rejected, turn.rejected);
        total.count_drops(DropReason::Expired, turn.expired);
        if let Some(listener) = listener.as_ref().filter(|_| *status != before) {
            listener(*status);
        }
    }
}
