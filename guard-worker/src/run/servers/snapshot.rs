//! Carries the listening servers' sessions to the next worker.

use std::{rc::Rc, time::Duration};

use guard_host::messages::Coverage;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Servers;
use crate::http::{HttpServerState, SavedHttpServer};

/// For the frames that are being judged when the last connection has gone.
const JUDGE_TIMEOUT: Duration = Duration::from_secs(1);

/// The [`Servers`] in the worker's snapshot.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedServers {
    #[serde(rename = "sites")]
    states: Vec<SavedServer>,
}

#[derive(Serialize, Deserialize)]
struct SavedServer {
    server: u64,
    /// Why its connections are only observed.
    reason: Option<String>,
    #[serde(rename = "site")]
    state: SavedHttpServer,
}

impl Servers {
    /// Winds up the steered connections, and gives what the next worker needs to go on. New callers
    /// wait in the backlog, for as long as another process holds the listener.
    pub async fn suspend(&self) -> SavedServers {
        let mut steered = Vec::new();
        for (id, server) in self.all.borrow_mut().iter_mut() {
            if let Some(acceptor) = server.acceptor.take() {
                acceptor.abort();
                steered.push(*id);
            }
        }
        let interrupt = || {
            self.states()
                .iter()
                .for_each(|(.., state)| state.interrupt_holds())
        };
        self.shutdown.run(interrupt).await;
        let mut states = Vec::new();
        let deadline = Instant::now() + JUDGE_TIMEOUT;
        for (server, reason, state) in self.states() {
            let state = state.suspend(deadline).await;
            // A server that ends between two workers is never said to have gone.
            if state.has_sessions() || steered.contains(&server) {
                states.push(SavedServer {
                    server,
                    reason,
                    state,
                });
            }
        }
        // Each server's state refers back to this, which would keep the receipt queue open for ever.
        drop(self.all.take());
        SavedServers { states }
    }

    /// Call it before any order.
    pub fn restore(self: &Rc<Self>, saved: SavedServers) {
        for saved_server in saved.states {
            let coverage = saved_server
                .reason
                .map_or(Coverage::Enforced, Coverage::Observed);
            self.state(saved_server.server, coverage)
                .restore(saved_server.state);
        }
    }

    fn states(&self) -> Vec<(u64, Option<String>, Rc<HttpServerState>)> {
        let all = self.all.borrow();
        let states = all.iter().flat_map(|(id, server)| {
            (server.states.iter()).map(|(reason, state)| (*id, reason.clone(), Rc::clone(state)))
        });
        states.collect()
    }
}
