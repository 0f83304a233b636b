//! The arguments of `approve`.

use clap::Args;

use super::StateFlag;

#[derive(Args)]
pub struct Approve {
    /// The changes to accept [default: list them]
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Accept every change
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub state: StateFlag,
}
