//! The arguments of `validate`.

use std::path::PathBuf;

use clap::Args;

use super::PolicyFlag;

/// The options of `validate`.
#[derive(Args)]
pub struct Validate {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub policy: PolicyFlag,
    /// Show the merged rules for this server [default: one that the policy does not list]
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Show the merged rules for this user, with their roles and their own file
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Take the user to be in this group; may be repeated [default: their groups on this host]
    #[arg(long = "group", value_name = "NAME")]
    pub groups: Vec<String>,
    /// Take this for the user's own file [default: the one in their home]
    #[arg(long, value_name = "FILE")]
    pub user_policy: Option<PathBuf>,
    /// Show what happens to each tool in this JSON result of `tools/list`
    #[arg(long, value_name = "FILE")]
    pub tools: Option<PathBuf>,
    /// Print the JSON Schema of a policy file, for editors
    #[arg(long, exclusive = true)]
    pub schema: bool,
}

impl Validate {
    pub fn asks_for_rules(&self) -> bool {
        let names = [&self.server, &self.user].map(Option::is_some);
        let files = [&self.user_policy, &self.tools].map(Option::is_some);
        names.contains(&true) || files.contains(&true) || !self.groups.is_empty()
    }
}
