//! Carries one session's judge to the next worker.

use std::rc::Rc;

use guard_engine::{Digest, EgressRefusal, Session, Snapshot};
use guard_host::identity::Identity;
use serde::{Deserialize, Serialize};

use super::Judge;
use crate::session::{
    Entry, Moment, Shared,
    chain::{Position, Trail},
    new_session_id,
    snapshot::describe_loss,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedJudge {
    /// Absent if the engine was lost.
    engine: Option<Snapshot>,
    /// Its name in receipts, and whether its start is on record.
    session: Option<String>,
    has_started: bool,
    policy_digest: String,
    server: String,
    position: Position,
    observing: bool,
    key: Option<u64>,
    behind: Option<Identity>,
    instance: Digest,
    listed: bool,
    started: Moment,
    messages: u64,
    blocked: u64,
    lost_bytes: u64,
    trail: Trail,
    refusal: Option<EgressRefusal>,
}

impl Judge {
    /// Ends it here, with no receipt. A call to [`Self::judge`] must not have been cancelled.
    pub fn suspend(mut self) -> SavedJudge {
        let (entry, recorder) = (&self.entry, self.recorder.take());
        self.shared.inventory.park(entry);
        SavedJudge {
            engine: self.engine.take().map(Session::suspend),
            has_started: recorder.as_ref().is_some_and(|it| it.started.get()),
            session: recorder.map(|recorder| recorder.session),
            policy_digest: self.in_force.digest.to_string(),
            server: self.server.clone(),
            position: self.position,
            observing: self.observing,
            key: Some(entry.key),
            behind: entry.behind.borrow().clone(),
            instance: entry.instance.get(),
            listed: entry.listed.get(),
            started: Moment::of(entry.started),
            messages: entry.messages.get(),
            blocked: entry.blocked.get(),
            lost_bytes: entry.lost_bytes.get(),
            trail: entry.trail.borrow().clone(),
            refusal: entry.calls.refusal.get(),
        }
    }

    /// `entry` is made as for a new session. Restore all of a chain before any of it judges.
    pub fn restored(shared: Rc<Shared>, mut entry: Entry, saved: SavedJudge) -> Self {
        entry.key = saved.key.unwrap_or_else(|| shared.inventory.new_key());
        entry.started = saved.started.instant();
        if saved.behind.is_some() {
            entry.behind.replace(saved.behind);
            entry.instance.set(saved.instance);
            entry.rename(&shared.policy());
        }
        entry.listed.set(saved.listed);
        entry.messages.set(saved.messages);
        entry.blocked.set(saved.blocked);
        entry.lost_bytes.set(saved.lost_bytes);
        entry.trail.replace(saved.trail);
        entry.calls.refusal.set(saved.refusal);
        let mut judge = Self::named(shared, entry, saved.session.unwrap_or_else(new_session_id));
        judge.position = saved.position;
        judge.set_observing(saved.observing);
        (judge.recorder.iter()).for_each(|recorder| recorder.started.set(saved.has_started));
        let is_same_policy =
            *judge.in_force.digest == saved.policy_digest && judge.server == saved.server;
        let Some((engine, state)) = judge.engine.as_mut().zip(saved.engine) else {
            judge.engine = None;
            return judge;
        };
        let unread = engine.restore(state, is_same_policy);
        judge.entry.calls.tools.replace(engine.tools_in_flight());
        (judge.entry.server_info).replace(engine.server_info().map(Into::into));
        if let Some(loss) = describe_loss(&unread) {
            log::warn!("{}: {loss}", guard_engine::sanitised(&judge.server));
            judge.note_gap(&loss);
        }
        judge
    }
}
