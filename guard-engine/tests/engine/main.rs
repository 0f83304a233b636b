//! The engine through its public interface.

#![cfg(test)]

mod exceptions;
mod framing;
mod harness;
mod honest_session;
mod malformed;
mod output_schema;
mod pairing;
mod pii;
mod pins;
mod policy;
mod properties;
mod rate_limits;
mod receipts;
mod recognition;
mod resources;
mod revisions;
mod same_message;
mod sampling;
mod tools;
