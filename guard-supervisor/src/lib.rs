//! The root process: probes, discovery and the splice. It moves bytes but never parses a message.

pub mod probes;
pub mod splice;
pub mod supervisor;
