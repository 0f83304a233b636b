//! The arguments of `trust`.

use clap::{Args, ValueEnum};

use super::{PolicyFlag, StateFlag};

/// The options of `trust`.
#[derive(Args)]
pub struct Trust {
    /// `install` makes a root for each host that the policy names, and deletes any other. `status`
    /// lists them, for any user. `remove` undoes everything
    pub action: TrustAction,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub policy: PolicyFlag,
    #[command(flatten)]
    pub state: StateFlag,
}

/// What `trust` is to do with the roots.
#[derive(Clone, Copy, ValueEnum)]
pub enum TrustAction {
    Install,
    Status,
    Remove,
}
