//! The arguments of `validate`.

use clap::Args;

use super::PolicyFlag;

#[derive(Args)]
pub struct Validate {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub policy: PolicyFlag,
}
