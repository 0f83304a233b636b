//! Carries a server's routes and sessions to the next worker.

use std::{collections::HashSet, rc::Rc};

use guard_host::identity::Identity;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{HttpServerState, Key};
use crate::session::{Moment, SavedDriver, SessionDriver};

/// An [`HttpServerState`] in the worker's snapshot.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedHttpServer {
    routes: HashSet<String>,
    #[serde(rename = "talks")]
    sessions: Vec<SavedHttpSession>,
}

#[derive(Serialize, Deserialize)]
struct SavedHttpSession {
    key: Key,
    #[serde(rename = "who")]
    identity: Identity,
    last_used: Moment,
    #[serde(rename = "judge")]
    driver: SavedDriver,
}

impl SavedHttpServer {
    pub fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }
}

impl HttpServerState {
    /// A session that is still judging at the deadline is left out, and that goes on record.
    pub async fn suspend(&self, deadline: Instant) -> SavedHttpServer {
        let mut sessions = Vec::new();
        for ((_, key), session) in self.sessions.take() {
            // Its server ends it when its stream closes.
            if matches!(key, Key::Endpoint(_)) {
                continue;
            }
            let identity = &session.driver.info.process;
            match timeout_at(deadline, session.driver.suspend()).await {
                Ok(Some(driver)) => sessions.push(SavedHttpSession {
                    key,
                    identity: identity.clone(),
                    last_used: Moment::of(session.last_used.get().into_std()),
                    driver,
                }),
                _ => self.note_gap(identity, "an HTTP session's state could not be saved"),
            }
        }
        let routes = self.routes.borrow().clone();
        SavedHttpServer { routes, sessions }
    }

    pub fn restore(self: &Rc<Self>, saved: SavedHttpServer) {
        saved
            .routes
            .into_iter()
            .for_each(|route| self.add_route(route));
        for stored in saved.sessions {
            let restored = |shared, info| SessionDriver::restored(shared, info, stored.driver);
            let session = self.keep(self.open_with(&stored.identity, restored), stored.key);
            session.last_used.set(stored.last_used.instant().into());
        }
    }
}
