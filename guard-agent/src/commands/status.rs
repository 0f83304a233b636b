//! `guard-agent status`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use guard_host::{control, control::SessionStatus, state::StateDir};

use crate::{cli, table::write_table};

const HEADINGS: [&str; 8] = [
    "SERVER", "VERSION", "USER", "CLIENT", "PID", "MESSAGES", "BLOCKED", "COVERAGE",
];

pub fn run(options: &cli::Status) -> anyhow::Result<ExitCode> {
    let status =
        control::ask_status(StateDir::of_agent(options.state.state_dir.as_deref()).path())?;
    let mut out = io::stdout().lock();
    if options.json {
        writeln!(out, "{}", serde_json::to_string(&status)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(
        out,
        "mode: {}, sessions: {}",
        status.mode,
        status.sessions.len()
    )?;
    if !status.sessions.is_empty() {
        let rows = status.sessions.iter().map(row);
        write_table(
            &mut out,
            &[HEADINGS.map(String::from)]
                .into_iter()
                .chain(rows)
                .collect::<Vec<_>>(),
        )?;
    }
    for session in &status.sessions {
        if let Some(reason) = &session.unconfined {
            let (server, pid) = (&session.server, session.pid);
            writeln!(
                out,
                "the files of {server} (process {pid}) are not confined: {reason}"
            )?;
        }
        for file in &session.refused_files {
            writeln!(out, "{} (process {}) {file}", session.server, session.pid)?;
        }
    }
    let errors = status.sessions.iter();
    let errors = errors.filter_map(|it| Some((&it.user, it.policy_error.as_ref()?)));
    for (user, error) in errors.collect::<std::collections::BTreeSet<_>>() {
        writeln!(out, "the policy of {user} was not loaded: {error}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(session: &SessionStatus) -> [String; HEADINGS.len()] {
    let or_dash = |text: &Option<String>| text.as_deref().unwrap_or("-").to_owned();
    let note = |text: &Option<String>| {
        text.as_ref()
            .map(|text| format!(" ({text})"))
            .unwrap_or_default()
    };
    let place = match (&session.namespace, &session.pod, &session.container) {
        (Some(namespace), Some(pod), _) => Some(format!("pod {namespace}/{pod}")),
        (.., container) => container.as_ref().map(|id| format!("container {id}")),
    };
    [
        session.server.clone()
            + &note(
                &session
                    .server_info
                    .as_ref()
                    .map(|info| format!("says {info}")),
            )
            + &note(&session.url),
        or_dash(&session.package_version),
        session.user.clone() + &note(&place),
        or_dash(&session.client),
        session.pid.to_string(),
        session.messages.to_string(),
        session.blocked.to_string(),
        session.coverage.clone()
            + &note(&session.reason)
            + if session.files_confined {
                ", files confined"
            } else {
                ""
            },
    ]
}
