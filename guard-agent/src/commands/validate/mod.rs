//! `guard-agent validate`.

mod text;
mod tools;
mod user;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use guard_engine::{Explanation, Policy, PolicyError, PolicyNote, policy_schema};
use guard_host::policy_file::PolicySource;
use serde::Serialize;
use serde_json::json;

use self::{tools::ToolOutcome, user::User};
use crate::cli::Validate;

#[derive(Serialize)]
struct Report {
    valid: bool,
    file: String,
    /// The host's.
    mode: &'static str,
    /// The servers and roles that have their own, by the path to the key.
    modes: BTreeMap<String, &'static str>,
    servers: Vec<String>,
    layers: Vec<String>,
    locked: bool,
    notes: Vec<PolicyNote>,
    #[serde(skip_serializing_if = "Option::is_none")]
    merged: Option<Merged>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<Vec<ToolOutcome>>,
}

/// What is in force for one user and server.
#[derive(Serialize)]
struct Merged {
    server: Option<String>,
    /// If not, it has the rules of `defaults`.
    is_listed: bool,
    user: Option<String>,
    groups: Vec<String>,
    #[serde(flatten)]
    explanation: Explanation,
}

pub fn run(options: &Validate) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    if options.schema {
        out.write_all(policy_schema().as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let source = PolicySource::read(options.policy.path.as_deref())?;
    let user = User::find(options)?;
    let tools = options.tools.as_deref().map(tools::load).transpose()?;
    let policy = match source.compile() {
        Ok(host) => match user.layer(&host)? {
            Some(own) => host.with_user_layer(&own),
            None => Ok(host),
        },
        Err(error) => Err(error),
    };
    let policy = match policy {
        Ok(policy) => Arc::new(policy),
        Err(error) => return Ok(fail(options, &source, &error)),
    };
    let report = report(options, source.name, &policy, &user, tools.as_deref())?;
    if options.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?
    } else {
        text::write(&mut out, &report)?
    }
    Ok(ExitCode::SUCCESS)
}

fn report(
    options: &Validate,
    file: String,
    policy: &Arc<Policy>,
    user: &User,
    tools: Option<&[serde_json::Value]>,
) -> anyhow::Result<Report> {
    let server = options.server.as_deref().unwrap_or_default();
    let merged = options.asks_for_rules().then(|| Merged {
        server: options.server.clone(),
        is_listed: policy.lists_server(server),
        user: options.user.clone(),
        groups: user.groups.clone(),
        explanation: policy.explain(server, &user.name, &user.groups),
    });
    let tools = tools.map(|list| tools::outcomes(list, policy, server, user));
    Ok(Report {
        valid: true,
        file,
        mode: policy.mode().as_str(),
        modes: policy
            .own_modes()
            .map(|(key, mode)| (key, mode.as_str()))
            .collect(),
        servers: policy
            .servers()
            .map(|server| server.name().into())
            .collect(),
        layers: policy.layers().map(Into::into).collect(),
        locked: policy.is_locked(),
        notes: policy.notes(guard_host::clock::unix_ms()),
        merged,
        tools: tools.transpose()?,
    })
}

fn fail(options: &Validate, source: &PolicySource, error: &PolicyError) -> ExitCode {
    if options.json {
        let line = error.line();
        let column = error.column();
        let cause = error.cause();
        let error = json!({"file": error.file(), "line": line, "column": column, "cause": cause});
        let report = json!({"valid": false, "file": source.name, "errors": [error]});
        // The status must say that the check failed, even if nobody reads the report.
        let _ = writeln!(io::stdout(), "{report}");
    } else {
        log::error!("{error}");
    }
    ExitCode::FAILURE
}
