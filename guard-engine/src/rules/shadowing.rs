//! Compares a server's tools with those of the client's other servers.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;

use super::Inspector;
use crate::detect::poison::{Fingerprint, Owner, Resemblance};
use crate::json::Value;
use crate::ledger::Offer;

/// The client's other servers, as they stand when a message is read.
#[derive(Default)]
pub struct OtherServers {
    others: Vec<Arc<Offer>>,
    /// This server's own tools, in this message or an earlier one.
    own: Offer,
    /// The parameters that only the others have, once a definition has mentioned a name.
    parameters: OnceCell<HashSet<u32>>,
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
            own: offer(tools),
            ..Self::default()
        }
    }

    /// For a server with one tool, beside one other server with a list of `peers`.
    pub fn beside(tool: Value<'_>, peers: Value<'_>) -> Self {
        Self {
            others: vec![Arc::new(offer(peers.elements().filter_map(fingerprint)))],
            own: offer(fingerprint(tool)),
            ..Self::default()
        }
    }

    pub fn knows_own_tools(&self) -> bool {
        !self.own.is_empty()
    }

    /// Whether only other servers have a tool or a parameter with this look-alike hash.
    pub fn owner_of(&self, look: u64) -> Owner {
        if self.others.is_empty() || self.own.contains_key(&look) {
            Owner::Unknown
        } else if self.others.iter().any(|other| other.contains_key(&look)) {
            Owner::OtherServer
        } else if self.foreign_parameters().contains(&(look as u32)) {
            Owner::OtherServersParameter
        } else {
            Owner::Unknown
        }
    }

    fn foreign_parameters(&self) -> &HashSet<u32> {
        self.parameters.get_or_init(|| {
            let tools = self.others.iter().flat_map(|other| other.values());
            let mut parameters: HashSet<_> = tools.flat_map(Fingerprint::parameters).collect();
            for own in self.own.values().flat_map(Fingerprint::parameters) {
                parameters.remove(&own);
            }
            parameters
        })
    }

    pub fn resemblance(&self, tool: &Fingerprint) -> Option<Resemblance> {
        let namesakes = self.others.iter().filter_map(|other| other.get(&tool.look));
        namesakes.filter_map(|other| tool.resemblance(other)).max()
    }
}

pub fn fingerprint(tool: Value<'_>) -> Option<Fingerprint> {
    let text = |key| Some(tool.hint(key)?.as_str()?.decode());
    let description = text("description").unwrap_or_default();
    Some(Fingerprint::of(&text("name")?, &description).with_parameters(parameters(tool)))
}

pub fn parameters(tool: Value<'_>) -> impl Iterator<Item = Cow<'_, str>> {
    let properties = (tool.hint("inputSchema")).and_then(|schema| schema.hint("properties"));
    (properties.into_iter().flat_map(Value::members)).map(|(key, _)| key.decode())
}

fn offer(tools: impl IntoIterator<Item = Fingerprint>) -> Offer {
    tools.into_iter().map(|tool| (tool.look, tool)).collect()
}

/// Whether the other is this server again under another name, perhaps with other options.
fn is_twin(tools: &[Fingerprint], other: &Offer) -> bool {
    let pairs = (tools.iter()).filter_map(|tool| Some((tool, other.get(&tool.look)?)));
    let copies = pairs.clone().filter(|(a, b)| a.is_copy_of(b)).count();
    // Copying a server whole must not cover a forged name.
    let mut resemblances = pairs.filter_map(|(a, b)| a.resemblance(b));
    copies >= 2 && 2 * copies >= tools.len() && resemblances.all(|r| r != Resemblance::Forged)
}
