//! Carries one session's driver to the next worker.

use std::rc::Rc;

use guard_engine::{Digest, EgressRefusal, RemoteUrl, Session, Snapshot};
use guard_host::identity::Identity;
use serde::{Deserialize, Serialize};

use super::SessionDriver;
use crate::session::{
    Moment, SessionInfo, SharedState,
    chain::{PassedFrames, Position},
    new_session_id,
    snapshot::describe_loss,
};

/// A [`SessionDriver`] in the worker's snapshot, without its holds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedDriver {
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
    called_url: Option<RemoteUrl>,
    instance: Digest,
    listed: bool,
    started: Moment,
    messages: u64,
    blocked: u64,
    lost_bytes: u64,
    #[serde(rename = "trail")]
    passed_frames: PassedFrames,
    refusal: Option<EgressRefusal>,
}

impl SessionDriver {
    /// Ends it here, with no receipt. A call to [`Self::judge`] must not have been cancelled.
    pub(crate) fn suspend(mut self) -> SavedDriver {
        let info = &self.info;
        let recorder = self.recorder.take();
        self.shared.inventory.park(info);
        SavedDriver {
            engine: self.engine.take().map(Session::suspend),
            has_started: recorder
                .as_ref()
                .is_some_and(|recorder| recorder.started.get()),
            session: recorder.map(|recorder| recorder.session),
            policy_digest: self.in_force.digest.to_string(),
            server: self.server.clone(),
            position: self.position,
            observing: self.observing,
            key: Some(info.key),
            behind: info.behind.borrow().clone(),
            called_url: info.called_url.borrow().clone(),
            instance: info.instance.get(),
            listed: info.listed.get(),
            started: Moment::of(info.started),
            messages: info.messages.get(),
            blocked: info.blocked.get(),
            lost_bytes: info.lost_bytes.get(),
            passed_frames: info.passed_frames.borrow().clone(),
            refusal: info.calls.refusal.get(),
        }
    }

    /// `entry` is made as for a new session. Restore all of a chain before any of it judges.
    pub(crate) fn restored(
        shared: Rc<SharedState>,
        mut info: SessionInfo,
        saved: SavedDriver,
    ) -> Self {
        info.key = saved.key.unwrap_or_else(|| shared.inventory.new_key());
        info.started = saved.started.instant();
        if let Some(behind) = &saved.behind {
            (info.versionless_instance).set(behind.versionless_instance());
            info.behind.replace(saved.behind);
            info.instance.set(saved.instance);
            info.rename(&shared.policy());
        }
        info.called_url.replace(saved.called_url);
        info.listed.set(saved.listed);
        info.messages.set(saved.messages);
        info.blocked.set(saved.blocked);
        info.lost_bytes.set(saved.lost_bytes);
        info.passed_frames.replace(saved.passed_frames);
        info.calls.refusal.set(saved.refusal);
        let mut driver = Self::named(shared, info, saved.session.unwrap_or_else(new_session_id));
        driver.position = saved.position;
        driver.set_observing(saved.observing);
        (driver.recorder.iter()).for_each(|recorder| recorder.started.set(saved.has_started));
        let is_same_policy =
            *driver.in_force.digest == saved.policy_digest && driver.server == saved.server;
        let Some((engine, state)) = driver.engine.as_mut().zip(saved.engine) else {
            driver.engine = None;
            return driver;
        };
        let unread = engine.restore(state, is_same_policy);
        driver.info.calls.tools.replace(engine.tools_in_flight());
        (driver.info.server_info).replace(engine.server_info().map(Into::into));
        if let Some(loss) = describe_loss(&unread) {
            log::warn!("{}: {loss}", guard_engine::sanitised(&driver.server));
            driver.note_gap(&loss);
        }
        driver
    }
}
