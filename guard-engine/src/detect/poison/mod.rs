//! Weighs the evidence that a definition is written to turn a model against its user.
//!
//! Honest tools give orders too, so few signs count on their own. Each topic of the rules adds the
//! weight of its strongest sign, once. That sum and the opinion of a learned scorer decide.

mod characters;
mod fingerprint;
mod scan;
pub mod scorer;
mod signs;
mod tokens;
mod topics;

pub use fingerprint::{Fingerprint, Resemblance};
pub use scan::PoisonScan;
pub use signs::{Signs, Suspicion, decide};
pub use tokens::Owner;
pub use topics::Topic;

/// The sums from which the rules find a definition suspect, and from which they find it poisoned.
const SUSPECT: u8 = 3;
const POISONED: u8 = 6;
