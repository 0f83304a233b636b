//! guard-agent: guards every MCP server on a Linux host.

mod approvals;
mod bell;
mod cli;
mod commands;
mod confine;
mod control;
mod gateway;
mod http;
mod identity;
mod link;
mod listener;
mod logging;
mod metrics;
mod policy_file;
mod probes;
mod receipts;
mod relay;
mod runtime;
mod session;
mod shares;
mod socket_owner;
mod splice;
mod state;
mod supervisor;
mod sys;
mod worker;

use std::process::ExitCode;

use clap::Parser;
use cli::Command;

/// Bad usage, unreadable input, or something missing from the host.
const CANNOT_RUN: u8 = 2;

fn main() -> ExitCode {
    let command = cli::Cli::parse().command;
    logging::start(matches!(
        command,
        Command::Run(_) | Command::Worker | Command::Sentinel
    ));
    commands::dispatch(command).unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::from(CANNOT_RUN)
    })
}
