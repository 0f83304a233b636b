//! Compares a server's tools with those of the client's other servers.

use std::collections::HashSet;
use std::sync::Arc;

use super::Inspector;
use crate::detect::poison::{Fingerprint, Resemblance};
use crate::json::Value;
use crate::ledger::Offer;

/// The client's other servers, as they stand when a message is read.
#[derive(Default)]
pub struct OtherServers {
    others: Vec<Arc<Offer>>,
    /// The look-alike hashes of this server's own tool names, in this message or an earlier one.
    own: HashSet<u64>,
}

impl OtherServers {
    pub fn of(inspector: Inspector<'_>, message: Value<'_>) -> Self {
        let (earlier, mut others) = inspector.ledger.offers(inspector.peers);
        if others.is_empty() {
            return Self::default();
        }
        let list = message.hint("result").and_then(|r| r.hint("tools"));
        let page = list.into_iter().flat_map(Value::elements);
        let mut tools: Vec<_> = page.filter_map(fingerprint).collect();
        tools.extend(earlier.iter().flat_map(|offer| offer.values()));
        tools.sort_by_key(|tool| tool.look);
        tools.dedup_by_key(|tool| tool.look);
        others.retain(|other| !is_twin(&tools, other));
        Self {
            others,
            own: tools.iter().map(|tool| tool.look).collect(),
        }
    }

    pub fn knows_own_tools(&self) -> bool {
        !self.own.is_empty()
    }

    /// Whether another server has a tool of this name, and this one has none.
    pub fn alone_offer(&self, name: &str) -> bool {
        if self.others.is_empty() {
            return false;
        }
        let look = Fingerprint::look_of(name);
        !self.own.contains(&look) && self.others.iter().any(|other| other.contains_key(&look))
    }

    pub fn resemblance(&self, tool: &Fingerprint) -> Option<Resemblance> {
        let namesakes = self.others.iter().filter_map(|other| other.get(&tool.look));
        namesakes.filter_map(|other| tool.resemblance(other)).max()
    }
}

pub fn fingerprint(tool: Value<'_>) -> Option<Fingerprint> {
    let text = |key| Some(tool.hint(key)?.as_str()?.decode());
    let description = text("description").unwrap_or_default();
    Some(Fingerprint::of(&text("name")?, &description))
}

/// Whether the other is this server again under another name, perhaps with other options.
fn is_twin(tools: &[Fingerprint], other: &Offer) -> bool {
    let pairs = (tools.iter()).filter_map(|tool| Some((tool, other.get(&tool.look)?)));
    let copies = pairs.clone().filter(|(a, b)| a.is_copy_of(b)).count();
    // Copying a server whole must not cover a forged name.
    let mut resemblances = pairs.filter_map(|(a, b)| a.resemblance(b));
    copies >= 2 && 2 * copies >= tools.len() && resemblances.all(|r| r != Resemblance::Forged)
}
