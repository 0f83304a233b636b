//! The result of one check, and the report for a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
};

use guard_engine::visible;
use serde::Serialize;

/// How one check came out.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The agent runs, with less than it could do.
    Warning,
    Failed,
    Skipped,
}

/// One line of the report: what was tried, what was found and how to fix it.
#[derive(Serialize)]
pub struct Check {
    name: String,
    pub status: Status,
    detail: String,
    fix: Option<String>,
}

impl Check {
    fn new(name: &str, status: Status, detail: impl Display, fix: Option<&str>) -> Self {
        // The verifier's log follows the first line of its error.
        let detail = format!("{detail:#}");
        Self {
            name: name.into(),
            status,
            detail: visible(detail.lines().next().unwrap_or_default()),
            fix: fix.map(visible),
        }
    }

    pub fn ok(name: &str, detail: impl Display) -> Self {
        Self::new(name, Status::Ok, detail, None)
    }

    pub fn warning(name: &str, detail: impl Display, fix: &str) -> Self {
        Self::new(name, Status::Warning, detail, Some(fix))
    }

    pub fn failed(name: &str, detail: impl Display, fix: &str) -> Self {
        Self::new(name, Status::Failed, detail, Some(fix))
    }

    pub fn skipped(name: &str, why: impl Display) -> Self {
        Self::new(name, Status::Skipped, why, None)
    }

    /// `tried` says what worked, or why it did not.
    pub fn of(name: &str, tried: anyhow::Result<impl Display>, fix: &str) -> Self {
        match tried {
            Ok(detail) => Self::ok(name, detail),
            Err(error) => Self::failed(name, error, fix),
        }
    }
}

pub fn write(out: &mut impl Write, checks: &[Check]) -> io::Result<()> {
    let width = checks.iter().map(|it| it.name.len()).max().unwrap_or(0);
    for check in checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
            Status::Skipped => "skipped",
        };
        writeln!(out, "{status:7}  {:width$}  {}", check.name, check.detail)?;
        if let Some(fix) = &check.fix {
            writeln!(out, "{:7}  {:width$}  fix: {fix}", "", "")?;
        }
    }
    let [ok, warned, failed, skipped] =
        [Status::Ok, Status::Warning, Status::Failed, Status::Skipped]
            .map(|status| checks.iter().filter(|it| it.status == status).count());
    writeln!(
        out,
        "\nok: {ok}, warnings: {warned}, failed: {failed}, skipped: {skipped}"
    )
}
