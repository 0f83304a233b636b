//! The commands that read receipts and evidence.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::Args;

use super::{PolicyFlag, StateFlag};

/// The options that choose receipts.
#[derive(Args)]
pub struct Filters {
    /// From this UTC time or date, `today` or `yesterday`, or this long ago, as in 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<SystemTime>,
    /// Before this
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub until: Option<SystemTime>,
    /// Only this user's
    #[arg(long, value_name = "GLOB")]
    pub user: Option<String>,
    /// Only this server's
    #[arg(long, value_name = "GLOB")]
    pub server: Option<String>,
    /// Only this tool's
    #[arg(long, value_name = "GLOB")]
    pub tool: Option<String>,
    /// Only with this decision or action
    #[arg(long, value_parser = ["allow", "deny", "rate_limit", "require_approval", "warn", "redact", "hold", "block"])]
    pub decision: Option<String>,
    /// Only where this rule acted: an id, or the part before its dot
    #[arg(long, value_name = "GLOB")]
    pub rule: Option<String>,
    /// Only the receipt that a refusal names, or all of a session's
    #[arg(long, value_name = "ID")]
    pub receipt: Option<String>,
}

/// The options of `audit`.
#[derive(Args)]
pub struct Audit {
    /// Group what the rules did, the largest group first
    #[arg(long, conflicts_with_all = ["targets", "follow"])]
    pub summary: bool,
    /// Show each call with the files, hosts and resources that it named
    #[arg(long)]
    pub targets: bool,
    #[command(flatten)]
    pub filters: Filters,
    /// Go on showing new receipts
    #[arg(long, short)]
    pub follow: bool,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub state: StateFlag,
}

/// The options of `explain`.
#[derive(Args)]
pub struct Explain {
    /// The id that a refusal or `audit --summary` gives, or a receipt's sequence number
    pub receipt: String,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub state: StateFlag,
}

/// The options of `learn`.
#[derive(Args)]
pub struct Learn {
    #[command(flatten)]
    pub filters: Filters,
    /// Print the policy as JSON, which has no comments
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub policy: PolicyFlag,
    #[command(flatten)]
    pub state: StateFlag,
}

/// A time, a day in UTC, or how long ago.
fn moment(text: &str) -> Result<SystemTime, String> {
    const DAY: u64 = 24 * 60 * 60;
    let now = SystemTime::now();
    let midnight = |days_ago: u64| {
        let days = now.duration_since(UNIX_EPOCH).ok()?.as_secs() / DAY;
        Some(UNIX_EPOCH + Duration::from_secs(days.checked_sub(days_ago)? * DAY))
    };
    let moment = match text {
        "today" => midnight(0),
        "yesterday" => midnight(1),
        _ => humantime::parse_rfc3339_weak(text)
            .or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")))
            .ok()
            .or_else(|| now.checked_sub(humantime::parse_duration(text).ok()?)),
    };
    moment.ok_or_else(|| {
        "expected a UTC time or date such as 2027-01-31T18:00:00Z, or an age such as 2h".into()
    })
}
