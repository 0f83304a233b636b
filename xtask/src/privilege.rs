//! Getting root for one program. Cargo itself never gets it, so no build file belongs to root.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

/// What the agent and the tests read, and sudo would drop or replace.
const KEPT_VARIABLES: [&str; 3] = ["CI", "PATH", "RUST_BACKTRACE"];
const KEPT_PREFIX: &str = "GUARD_";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether [`as_root`] works. This may ask for a password, which sudo then remembers.
pub fn can_get_root() -> bool {
    let sudo_works = || Command::new("sudo").arg("true").status();
    is_root() || sudo_works().is_ok_and(|status| status.success())
}

/// A command that runs `program` as root, through sudo if it must.
pub fn as_root(program: &Path) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("sudo");
    command.arg("env").args(kept_assignments()).arg(program);
    command
}

fn kept_assignments() -> impl Iterator<Item = OsString> {
    env::vars_os().filter_map(|(name, value)| {
        let text = name.to_str()?;
        let kept = KEPT_VARIABLES.contains(&text) || text.starts_with(KEPT_PREFIX);
        kept.then(|| [name, value].join("=".as_ref()))
    })
}
