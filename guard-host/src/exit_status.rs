//! The status with which the agent exits for a command that it has run.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

use guard_engine::sanitised;

/// A child's status as a shell would report it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}

/// Says why a command did not start, and gives the status that a shell would.
pub fn failed_start(program: &std::ffi::OsStr, error: &io::Error) -> ExitCode {
    log::error!(
        "cannot start {}: {error}",
        sanitised(&program.to_string_lossy())
    );
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    })
}
