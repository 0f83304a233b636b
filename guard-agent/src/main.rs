//! guard-agent: guards every MCP server on a Linux host.

mod cli;
mod commands;
mod glob;
mod record;
mod table;
mod yaml;

use std::process::ExitCode;

use clap::Parser;
use cli::Command;
use guard_host::logging;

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
