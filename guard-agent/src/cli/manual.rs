//! The flags of `manual`.

use std::path::PathBuf;

use clap::Args;
use clap_complete::Shell;

/// The options of `manual`.
#[derive(Args)]
#[group(multiple = false)]
pub struct Manual {
    /// Print this shell's completions instead
    #[arg(long, value_name = "SHELL")]
    pub completions: Option<Shell>,
    /// Write a man page for each command into this folder instead
    #[arg(long, value_name = "DIR")]
    pub man: Option<PathBuf>,
}
