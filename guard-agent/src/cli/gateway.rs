//! The flags of `gateway`.

use std::time::Duration;

use clap::{ArgGroup, Args, value_parser};

use super::{MetricsFlag, PolicyFlag, StateFlag};

/// The options of `gateway`.
#[derive(Args)]
#[command(group(ArgGroup::new("front").required(true).args(["listen", "stdio"])))]
pub struct Gateway {
    /// Where to serve /mcp: HOST:PORT, or unix:PATH
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// Serve one client on standard input and output
    #[arg(long)]
    pub stdio: bool,
    #[command(flatten)]
    pub policy: PolicyFlag,
    #[command(flatten)]
    pub state: StateFlag,
    #[command(flatten)]
    pub metrics: MetricsFlag,
    /// The most sessions that one caller may have
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    pub max_sessions: u32,
    /// The most stdio processes that one caller's sessions may have
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    pub max_processes: u32,
    /// How long a session lasts with no request and no open stream
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    pub idle_session: Duration,
}
