//! The flags of `doctor`.

use std::time::Duration;

use clap::Args;

use super::{PolicyFlag, StateFlag};

/// The options of `doctor`.
#[derive(Args)]
pub struct Doctor {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub policy: PolicyFlag,
    #[command(flatten)]
    pub state: StateFlag,
    /// How long each upstream of the gateway may take to list its tools
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub upstream_timeout: Duration,
}
