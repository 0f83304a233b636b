//! The records in which a driver stores which definition of a tool is trusted.

use serde::{Deserialize, Serialize};

use super::Digest;

/// Names the tool that a pin is for. A pin is the definition that the tool is trusted to have.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PinKey {
    pub user: String,
    /// Safe to show.
    pub server: String,
    /// Of the server's exact name and [its instance](crate::Environment::versionless_instance).
    pub instance: Digest,
    /// Of the tool's name.
    pub tool: Digest,
}

impl PinKey {
    pub fn digest(&self) -> Digest {
        let Self {
            user,
            server,
            instance,
            tool,
        } = self;
        Digest::of(format!("{instance}{tool}{}:{user}{server}", user.len()))
    }
}

/// What has happened to a tool's definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PinEvent {
    /// The first one for a key pins it, and a later one is a change. Both texts are scrubbed.
    Seen {
        name: String,
        text: String,
    },
    Accepted,
}

/// One line of the stored pins. Applying them in order restores the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinRecord {
    pub version: u32,
    pub key: PinKey,
    /// Of the canonical definition.
    pub definition: Digest,
    pub event: PinEvent,
}

impl PinRecord {
    pub const VERSION: u32 = 1;

    pub fn new(key: PinKey, definition: Digest, event: PinEvent) -> Self {
        Self {
            version: Self::VERSION,
            key,
            definition,
            event,
        }
    }
}
