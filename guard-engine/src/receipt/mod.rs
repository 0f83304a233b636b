//! Hash-chained Ed25519 receipts, in the format of draft-farley-acta-signed-receipts-03.

mod chain;
mod draft;
mod verify;

pub use chain::{Chain, Head, Issuer, issued_at, key_id};
pub use draft::{Draft, Event, Outcome, Subject};
pub use ed25519_dalek::VerifyingKey;
pub use verify::{Verifier, VerifyError};

/// The `version` of the payloads that are written.
pub const VERSION: u32 = 1;

/// Far more than a receipt takes, and as much of one line as a reader need hold.
pub const MAX_LINE_BYTES: usize = 1 << 20;
