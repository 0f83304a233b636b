//! Sessions and state across crashes, restarts and upgrades.

mod crashes;
mod handover;
mod survival;
pub mod worker;
