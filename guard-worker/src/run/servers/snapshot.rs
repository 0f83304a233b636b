//! Carries the listening servers' sessions to the next worker.

use std::{rc::Rc, time::Duration};

use guard_host::messages::Coverage;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Servers;
use crate::http::{SavedSite, Site};

/// For the frames that are being judged when the last connection has gone.
const JUDGE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedServers {
    sites: Vec<Place>,
}

#[derive(Serialize, Deserialize)]
struct Place {
    server: u64,
    /// Why its connections are only observed.
    reason: Option<String>,
    site: SavedSite,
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
            self.sites()
                .iter()
                .for_each(|(.., it)| it.interrupt_holds())
        };
        self.departure.run(interrupt).await;
        let (mut sites, deadline) = (Vec::new(), Instant::now() + JUDGE_PATIENCE);
        for (server, reason, site) in self.sites() {
            let site = site.suspend(deadline).await;
            // A server that ends between two workers is never said to have gone.
            if site.has_sessions() || steered.contains(&server) {
                sites.push(Place {
                    server,
                    reason,
                    site,
                });
            }
        }
        // Each site refers back to this, which would keep the receipt queue open for ever.
        drop(self.all.take());
        SavedServers { sites }
    }

    /// Call it before any order.
    pub fn restore(self: &Rc<Self>, saved: SavedServers) {
        for place in saved.sites {
            let coverage = place.reason.map_or(Coverage::Enforced, Coverage::Observed);
            self.site(place.server, coverage).restore(place.site);
        }
    }

    fn sites(&self) -> Vec<(u64, Option<String>, Rc<Site>)> {
        let all = self.all.borrow();
        let sites = all.iter().flat_map(|(id, server)| {
            (server.sites.iter()).map(|(reason, site)| (*id, reason.clone(), Rc::clone(site)))
        });
        sites.collect()
    }
}
