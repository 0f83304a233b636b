//! Sessions and state across crashes, restarts and upgrades.

mod crashes;
mod handover;
mod released;
mod survival;
pub mod worker;
