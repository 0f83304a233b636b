//! The detectors. Each reads decoded text, in time linear in its length.

pub mod injection;
pub mod layout;
pub mod network;
pub mod path;
mod phrase;
pub mod poison;
pub mod prompt;
pub mod values;
