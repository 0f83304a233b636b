//! The plain data that the engine and its drivers exchange. Nothing here decides anything.

mod cleared;
mod digest;
mod evidence;
mod hold;
mod mode;
mod peers;
mod pins;
mod questions;
mod rule;
mod verdict;

pub use cleared::{Cleared, Delivery, Unjudged};
pub use digest::Digest;
pub use evidence::{CallTarget, Evidence, FindingEvidence, SignEvidence};
pub(crate) use evidence::{CallTargets, RawFinding, RawFindings, RawSign};
pub use hold::{Deferral, Held, Ruling};
pub use mode::Mode;
pub use peers::Peers;
pub(crate) use peers::Principal;
pub use pins::{PinEvent, PinKey, PinRecord};
pub(crate) use questions::Lookup;
pub use questions::{Answer, Answers, Question};
pub(crate) use rule::Hits;
pub use rule::Rule;
pub use verdict::{
    Decision, Forward, Judgement, Optimisation, Pairing, Pending, ReceiptStub, Side, Step, Verdict,
};
