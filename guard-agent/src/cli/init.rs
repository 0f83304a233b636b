//! The flags of `init`.

use std::path::PathBuf;

use clap::Args;

/// The options of `init`.
#[derive(Args)]
pub struct Init {
    /// Where to write the policy, or - for standard output
    #[arg(long, value_name = "FILE", default_value = "policy.yaml")]
    pub out: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    pub force: bool,
    /// Look in this project's folder; may be repeated [default: the working folder]
    #[arg(long = "project", value_name = "DIR")]
    pub projects: Vec<PathBuf>,
    /// Also read this client configuration, in JSON, TOML or YAML; may be repeated
    #[arg(long = "config", value_name = "FILE")]
    pub configs: Vec<PathBuf>,
    /// Read the configurations of every account, each with its own rights (needs root)
    #[arg(long)]
    pub all_users: bool,
    /// Convert this MCP-Guard or mcp-slim-guard file instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["projects", "configs", "all_users"])]
    pub import: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}
