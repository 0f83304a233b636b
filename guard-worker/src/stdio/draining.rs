//! Empties a relay, so that the supervisor can undo its splice with no byte left in between.

use guard_engine::{Side, Unjudged};
use guard_host::messages::{Reply, Report};

use super::{Relay, SIDES};

impl Relay {
    pub(super) async fn quiesce(&mut self) -> anyhow::Result<()> {
        for from in SIDES {
            self.driver.holds.interrupt(|hold| hold.from == from);
            self.judge_input(from).await?;
        }
        self.quiesced = true;
        self.driver.set_observing(true);
        self.reply_after = Some(Side::Client);
        Ok(())
    }

    pub(super) fn resume(&mut self) {
        (self.quiesced, self.reply_after) = (false, None);
        self.driver.set_observing(false);
        self.reply_done();
    }

    /// Works towards the reply that the supervisor awaits, and says whether that made more work.
    pub(super) fn drain_step(&mut self) -> bool {
        let Some(from) = self.reply_after else {
            return false;
        };
        if from == Side::Server && self.wants_input(from) {
            let ended = |relay: &Self| {
                relay
                    .directions
                    .get(from)
                    .is_some_and(|direction| direction.source.is_none())
            };
            if self.read(from) > 0 || ended(self) {
                return true;
            }
        }
        if let Some(direction) = self.directions.get(from) {
            if direction.parked.is_none() && direction.framer.is_holding() && self.quiesced {
                self.release(from, Unjudged::Observed);
                return true;
            }
            if direction.parked.is_some() || !direction.outbox.is_empty() {
                return false;
            }
        }
        self.reply_after = None;
        self.reply_done();
        false
    }

    fn reply_done(&self) {
        self.report(Report::Reply {
            session: self.session,
            reply: Reply::Done,
        });
    }
}
