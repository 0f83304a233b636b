//! On a machine that lacks something, `run` says what in one line, and `wrap` works.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::harness::message::{self, assert_refused};
use crate::harness::needs::is_root;
use crate::harness::{Client, Launcher, POLICY, Scratch, Wire, copy_program, run_to_end, shell};

/// A copy of the agent in a folder that any user can use, as the checkout may be closed to them.
pub struct Installation(pub Scratch);

impl Installation {
    pub fn new() -> Self {
        let files = Scratch::new();
        fs::set_permissions(files.root(), Permissions::from_mode(0o777)).unwrap();
        copy_program(env!("CARGO_BIN_EXE_guard-agent"), files.root());
        files.write("policy.yaml", POLICY);
        Self(files)
    }

    pub fn agent(&self, subcommand: &str) -> Command {
        let mut command = Command::new(self.0.path("guard-agent"));
        command.arg(subcommand);
        command.arg("--policy").arg(self.0.path("policy.yaml"));
        command.arg("--state-dir").arg(self.0.path("state"));
        command
    }
}

/// `lacking` is a launcher that takes `missing` away from what it starts.
fn assert_only_wrap_works(lacking: impl Fn() -> Command, missing: &str) {
    let installation = Installation::new();
    let mut run = installation.agent("run");
    run.args(["--metrics", "127.0.0.1:0", "--", "echo", "started"]);
    let run = run_to_end(lacking().launching(&run), "");
    assert_eq!((run.code, run.stdout.as_str()), (Some(2), ""), "{run:?}");
    assert_eq!(run.stderr.lines().count(), 1, "{run:?}");
    assert!(run.stderr.contains(missing), "{run:?}");
    assert!(run.stderr.contains("wrap"), "{run:?}");

    let mut wrap = installation.agent("wrap");
    wrap.args(["--server", "cat", "--", "cat"]);
    let (_wrap, mut client) = Client::spawn(lacking().launching(&wrap), Wire::Pipes);
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
}

/// Runs `script` first, in a mount namespace from which nothing spreads to the machine.
pub fn with_private_mounts(script: &str) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "--propagation", "private"]);
    unshare.launching(&shell(&format!(r#"{script} && exec "$@""#)))
}

pub fn as_a_user() -> Command {
    let mut setpriv = Command::new("setpriv");
    if is_root() {
        setpriv.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    }
    setpriv.arg("--no-new-privs");
    setpriv
}

#[test]
fn without_root() {
    assert_only_wrap_works(as_a_user, "root");
}

/// Never as root: if there were a default scope, it might be the whole machine.
#[test]
fn run_has_no_default_scope() {
    let installation = Installation::new();
    let run = run_to_end(as_a_user().launching(&installation.agent("run")), "");
    assert_eq!(run.code, Some(2), "{run:?}");
    assert!(run.stderr.contains("--cgroup"), "{run:?}");
}

#[test]
fn without_btf() {
    require!(Kernel);
    let hide_btf = || with_private_mounts("mount -t tmpfs none /sys/kernel/btf");
    assert_only_wrap_works(hide_btf, "BTF");
}

#[test]
fn without_cgroup2() {
    require!(Kernel);
    let unmount = || with_private_mounts("umount --all --lazy --types cgroup2");
    assert_only_wrap_works(unmount, "cgroup2");
}
