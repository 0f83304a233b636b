//! `guard-agent validate`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use serde_json::json;

use crate::{cli::Validate, policy_file::PolicySource};

pub fn run(options: &Validate) -> anyhow::Result<ExitCode> {
    let source = PolicySource::read(options.policy.path.as_deref())?;
    let mut out = io::stdout();
    match source.compile() {
        Ok(policy) => {
            let mode = policy.mode().as_str();
            let servers: Vec<_> = policy.servers().map(|server| server.name()).collect();
            if options.json {
                let report =
                    json!({"valid": true, "file": source.name, "mode": mode, "servers": servers});
                writeln!(out, "{report}")?;
            } else {
                writeln!(
                    out,
                    "{} is valid: mode {mode}, servers named: {}",
                    source.name,
                    servers.len()
                )?;
            }
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => {
            if options.json {
                let (line, column, cause) = (error.line(), error.column(), error.cause());
                let error = json!({"line": line, "column": column, "cause": cause});
                let report = json!({"valid": false, "file": source.name, "errors": [error]});
                // The status must say that the check failed, even if nobody reads the report.
                let _ = writeln!(out, "{report}");
            } else {
                log::error!("{error}");
            }
            Ok(ExitCode::FAILURE)
        }
    }
}
