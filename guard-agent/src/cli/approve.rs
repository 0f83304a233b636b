//! The arguments of `approve`.

use clap::Args;

use super::StateFlag;

/// The options of `approve`.
#[derive(Args)]
pub struct Approve {
    /// The held messages to grant, or the changed tools to accept [default: list both]
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Show them in full, and decide nothing
    #[arg(long, requires = "ids")]
    pub show: bool,
    /// Refuse the held messages
    #[arg(long, requires = "ids", conflicts_with = "show")]
    pub deny: bool,
    /// Accept every changed tool. A held message is only ever granted by its id
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub state: StateFlag,
}
