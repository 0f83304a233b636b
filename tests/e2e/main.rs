//! End-to-end tests of the real binary. `docs/dev/development.md` describes the harness.
//!
//! Each folder is an area, which `cargo xtask test AREA` runs. Only `kernel/host.rs`,
//! `ecosystem/package.rs` and `ecosystem/cluster.rs` use `--host`, and only in a guest: the machine
//! may run other people's servers.

// Tells clippy that the helpers are test code too.
#![cfg(test)]

#[macro_use]
mod harness;

mod cli;
mod confinement;
mod ecosystem;
mod gateway;
mod http;
mod kernel;
mod policy;
mod receipts;
mod remote;
mod restart;
mod stdio;
