//! The engine through its public interface.

#![cfg(test)]

mod approvals;
mod argument_limits;
mod argument_properties;
mod cache;
mod calls;
mod cedar;
mod compression;
mod confine;
mod contacts;
mod custom_types;
mod evasions;
mod exceptions;
mod facts;
mod framing;
mod harness;
mod honest_session;
mod http;
mod injection;
mod layers;
mod malformed;
mod output_schema;
mod pairing;
mod paths;
mod pii;
mod pins;
mod placeholders;
mod poisoning;
mod policy;
mod prompt_injection;
mod properties;
mod provenance;
mod rate_limits;
mod receipts;
mod recognition;
mod resources;
mod restart;
mod revisions;
mod same_message;
mod sampling;
mod secrets;
mod shadowing;
mod ssrf;
mod tightening;
mod tools;
