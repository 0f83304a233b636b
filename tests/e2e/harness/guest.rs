//! For the tests that have a whole guest to themselves.

use procfs::Current;

use super::{run_to_end, shell};

pub fn stage(name: &str) {
    let uptime = procfs::Uptime::current().unwrap().uptime;
    println!("{uptime:4.0} s: {name}");
}

/// Runs a script that must succeed, and returns all that it prints.
#[track_caller]
pub fn sh(script: &str) -> String {
    let outcome = run_to_end(shell(&format!("exec 2>&1; {script}")), "");
    assert_eq!(outcome.code, Some(0), "{script}\n{}", outcome.stdout);
    outcome.stdout.trim().into()
}
