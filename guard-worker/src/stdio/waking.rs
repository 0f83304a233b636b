//! What a relay waits for, and which of it comes first.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use guard_engine::Side;
use tokio::time::Sleep;

use super::{Command, Direction, Journal, Relay};
use crate::session::HoldEvent;

/// Refusals that a sender may leave unread before its further messages have to wait.
pub(super) const MAX_UNREAD_REFUSAL_BYTES: usize = 1024 * 1024;
/// The same, while the user's share of memory is full.
const FEW_UNREAD_REFUSAL_BYTES: usize = 16 * 1024;

/// Why a relay has work to do.
pub(super) enum Wake {
    Input(Side),
    Room,
    Broken(Side),
    Stalled(Side),
    Command(Command),
    OpeningStalled,
    Hold(HoldEvent),
}

impl Relay {
    pub(super) fn poll_wake(
        &mut self,
        context: &mut Context<'_>,
        polled_first: Side,
    ) -> Poll<Wake> {
        if let Poll::Ready(Some(command)) = self.commands.poll_recv(context) {
            return Poll::Ready(Wake::Command(command));
        }
        if let Poll::Ready(due) = self.driver.holds.poll_any(context) {
            return Poll::Ready(Wake::Hold(due));
        }
        for from in [polled_first, polled_first.opposite()] {
            let wanted = self.wants_input(from);
            let Some(direction) = self.directions.get_mut(from) else {
                continue;
            };
            if direction.budget.poll_stalled(context).is_ready() {
                return Poll::Ready(Wake::Stalled(from));
            }
            match direction.poll_room(context) {
                Poll::Ready(Ok(())) => return Poll::Ready(Wake::Room),
                Poll::Ready(Err(_)) => return Poll::Ready(Wake::Broken(from)),
                Poll::Pending if wanted && direction.poll_input(context) => {
                    return Poll::Ready(Wake::Input(from));
                }
                Poll::Pending => {}
            }
        }
        if self
            .server_gone
            .take_if(|signal| signal.as_mut().poll(context).is_ready())
            .is_some()
        {
            return Poll::Ready(Wake::Broken(Side::Client));
        }
        let mut fired = |timer: &mut Option<Pin<Box<Sleep>>>| {
            timer
                .take_if(|timer| timer.as_mut().poll(context).is_ready())
                .is_some()
        };
        if fired(&mut self.trim_timer) {
            self.journal.iter_mut().for_each(Journal::trim);
        }
        if fired(&mut self.late_join_timer) {
            Poll::Ready(Wake::Room)
        } else if fired(&mut self.opening_timer) {
            Poll::Ready(Wake::OpeningStalled)
        } else {
            Poll::Pending
        }
    }

    pub(super) fn wants_input(&self, from: Side) -> bool {
        let unread = self
            .directions
            .get(from.opposite())
            .map_or(0, |back| back.outbox.interjected_bytes());
        let may_add = |direction: &Direction| {
            unread < FEW_UNREAD_REFUSAL_BYTES || !direction.budget.is_tight()
        };
        (self.directions.get(from))
            .is_some_and(|direction| direction.can_read() && may_add(direction))
            && unread < MAX_UNREAD_REFUSAL_BYTES
            && !(self.quiesced && from == Side::Client)
    }
}
