//! Other people's programs: SDKs, clients, launchers, containers, Prometheus and systemd.

mod apps;
mod clients;
mod cluster;
mod conformance;
mod containers;
mod launchers;
mod monitoring;
mod package;
pub mod sdk;
