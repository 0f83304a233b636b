//! One module for each command.

mod approve;
mod audit;
mod doctor;
mod explain;
mod fetch;
mod gateway;
mod init;
mod learn;
mod manual;
mod replay;
mod rotate_key;
mod send;
mod sign_policy;
mod standalone;
mod status;
mod stdio;
mod trust;
mod validate;
mod verify;
mod wrap;

use std::{io, process::ExitCode};

use guard_engine::receipt::Subject;
use guard_host::{identity, policy_file};

use crate::cli::Command;

pub fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    let result = match command {
        Command::Run(options) => {
            guard_supervisor::preflight::check_reach(options.host)?;
            guard_supervisor::run(&options.into())
        }
        Command::Wrap(options) => wrap::run(&options),
        Command::Gateway(options) => gateway::run(&options),
        Command::Replay(options) => replay::run(&options),
        Command::Validate(options) => validate::run(&options),
        Command::Init(options) => init::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Status(options) => status::run(&options),
        Command::Approve(options) => approve::run(&options),
        Command::Verify(options) => verify::run(&options),
        Command::Audit(options) => audit::run(&options),
        Command::Explain(options) => explain::run(&options),
        Command::Learn(options) => learn::run(&options),
        Command::Trust(options) => trust::run(&options),
        Command::RotateKey(options) => rotate_key::run(&options),
        Command::SignPolicy(options) => sign_policy::run(&options),
        Command::Manual(options) => manual::run(&options),
        Command::Compile => policy_file::compiler::serve().map(|()| ExitCode::SUCCESS),
        Command::Fetch => fetch::serve().map(|()| ExitCode::SUCCESS),
        Command::Send => send::serve().map(|()| ExitCode::SUCCESS),
        Command::UserPolicy => policy_file::user_child::serve().map(|()| ExitCode::SUCCESS),
        Command::Worker => guard_worker::run::main().map(|()| ExitCode::SUCCESS),
        Command::Sentinel => guard_supervisor::sentinel::main().map(|()| ExitCode::SUCCESS),
        Command::Lookup => guard_host::lookup::serve().map(|()| ExitCode::SUCCESS),
        Command::Receipts => guard_host::receipts::own::serve().map(|()| ExitCode::SUCCESS),
        Command::ClientConfigs => init::search::serve().map(|()| ExitCode::SUCCESS),
        Command::RemoteHosts => init::search::remote_hosts::serve().map(|()| ExitCode::SUCCESS),
        Command::StandIn => doctor::stand_in::serve().map(|()| ExitCode::SUCCESS),
    };
    match result {
        // The reader of a report, such as `head`, has seen enough.
        Err(error) if is_closed_output(&error) => Ok(ExitCode::SUCCESS),
        other => other,
    }
}

fn is_closed_output(error: &anyhow::Error) -> bool {
    let bare = error.chain().count() == 1;
    bare && error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Who has run this command, for its receipt.
fn caller() -> Subject {
    let own =
        identity::Identity::bare(nix::unistd::Pid::this(), nix::unistd::getuid().as_raw(), "");
    // Only root's word is taken on whom it acts for.
    let behind = std::env::var("SUDO_USER").ok().filter(|_| own.uid == 0);
    let user = behind.map_or_else(
        || own.user.clone(),
        |name| format!("{} (sudo by {name})", own.user),
    );
    Subject {
        user: Some(guard_engine::printable(&user)),
        pid: Some(own.pid),
        ..Subject::default()
    }
}
