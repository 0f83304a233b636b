//! End-to-end tests of the real binary. `docs/development.md` describes the harness.
//!
//! Only `host.rs` and `package.rs` use `--host`, and only in a guest: the machine may run other people's MCP servers.

// Tells clippy that the helpers are test code too.
#![cfg(test)]

#[macro_use]
mod harness;

mod adoption;
mod ambiguous_input;
mod approvals;
mod bystanders;
mod cedar;
mod cli;
mod clients;
mod compression;
mod conformance;
mod containers;
mod crashes;
mod differential;
mod doctor;
mod egress;
mod escapes;
mod examples;
mod fairness;
mod first_frame;
mod fleet;
mod flow;
mod gateway;
mod gateway_access;
mod handover;
mod hard_splices;
mod host;
mod http_relay;
mod http_tap;
mod init;
mod landlock;
mod launch;
mod launchers;
mod leaks;
mod lifecycle;
mod limits;
mod lookups;
mod monitoring;
mod named_only;
mod package;
mod paused;
mod pins;
mod policy_reference;
mod prerequisites;
mod provenance;
mod receipt_faults;
mod receipts;
mod redaction;
mod reference;
mod replay;
mod rules;
mod sandbox;
mod sdk;
mod secrecy;
mod state_dir;
mod status;
mod steering;
mod survival;
mod tap;
mod terminal;
mod transparency;
mod unrelated;
mod validate;
mod worker;
mod wrappers;
