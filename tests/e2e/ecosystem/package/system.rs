//! What an administrator types in the guest.

use std::fs;
use std::process::Command;

use crate::harness::guest::sh;
use crate::harness::{Launcher, Mock, eventually};

pub const ALICE: &str = "alice";
pub const BOB: &str = "bob";
pub const POLICY_FILE: &str = "/etc/guard-agent/policy.yaml";

pub fn property(name: &str) -> String {
    sh(&format!("systemctl show --value -p {name} guard-agent"))
}

fn log() -> String {
    sh("journalctl --output cat --unit guard-agent")
}

#[track_caller]
pub fn await_log(text: &str) {
    eventually(|| {
        let log = log();
        log.contains(text).then_some(()).ok_or(log)
    });
}

pub fn write_policy(policy: &str) {
    let draft = format!("{POLICY_FILE}~");
    fs::write(&draft, policy).unwrap();
    fs::rename(draft, POLICY_FILE).unwrap();
}

/// Returns once `change` is in force.
pub fn await_reload(change: impl FnOnce()) {
    let reloads = || log().matches("reloaded /").count();
    let before = reloads();
    change();
    eventually(|| (reloads() > before).then_some(()).ok_or_else(log));
}

/// `command` as `user`, who is given the mock's folder.
pub fn as_user(user: &str, mock: &Mock, command: &Command) -> Command {
    sh(&format!("chown -R {user} {}", mock.files.root().display()));
    let mut setpriv = Command::new("setpriv");
    setpriv.args(["--reuid", user, "--regid", user, "--init-groups"]);
    setpriv.env("HOME", format!("/home/{user}"));
    setpriv.launching(command)
}
