//! The tools that each of a client's servers offers.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Ledger, Recent};
use crate::detect::poison::Fingerprint;
use crate::model::Peers;

const MAX_CLIENTS_PER_USER: usize = 32;
const MAX_SERVERS_PER_CLIENT: usize = 64;

/// Past this a server's further tools are not remembered. It cannot push out another's.
const MAX_TOOLS_PER_SERVER: usize = 512;

/// One server's tools, by a hash that is the same for names that look alike.
pub type Offer = HashMap<u64, Fingerprint>;

/// By client, and then by server.
pub(super) type Offers = Recent<Recent<Arc<Offer>>>;

impl Ledger {
    pub(crate) fn record_offer(&self, peers: &Peers, tools: impl Iterator<Item = Fingerprint>) {
        self.offers.with(&peers.user, |clients| {
            let servers = clients.touch(&peers.client, MAX_CLIENTS_PER_USER);
            let offer = Arc::make_mut(servers.touch(&peers.server, MAX_SERVERS_PER_CLIENT));
            for tool in tools {
                if offer.len() < MAX_TOOLS_PER_SERVER || offer.contains_key(&tool.look) {
                    offer.insert(tool.look, tool);
                }
            }
        });
    }

    /// What this server has offered its client, and what each of the others has.
    pub(crate) fn offers(&self, peers: &Peers) -> (Option<Arc<Offer>>, Vec<Arc<Offer>>) {
        self.offers.with(&peers.user, |clients| {
            let Some(servers) = clients.get(&peers.client) else {
                return (None, Vec::new());
            };
            let others = (servers.entries.iter()).filter(|(server, _)| **server != peers.server);
            let others = others.map(|(_, (_, offer))| Arc::clone(offer));
            (servers.get(&peers.server).cloned(), others.collect())
        })
    }
}
