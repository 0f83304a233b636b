//! The engine through its public interface.

#![cfg(test)]

mod exceptions;
mod framing;
mod harness;
mod honest_session;
mod output_schema;
mod pairing;
mod pii;
mod policy;
mod properties;
mod recognition;
mod resources;
mod revisions;
mod same_message;
mod tools;
