//! Root reads each user's files with that user's rights, among accounts that the test makes up.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::process::Command;

use serde_json::Value;

use super::{config, names, parsed};
use crate::cli::prerequisites::{Installation, with_private_mounts};
use crate::harness::{Launcher, run_to_end};

const ADA: u32 = 61001;

fn host() -> Installation {
    let host = Installation::new();
    let (files, mut accounts) = (&host.0, String::new());
    for (name, uid) in [("root", 0), ("ada", ADA), ("bob", ADA + 1)] {
        let file = files.write(
            &format!("{name}/.claude.json"),
            config(&[(name, &format!("npx {name}"))]),
        );
        chown(&file, Some(uid), None).unwrap();
        fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap();
        accounts += &format!(
            "{name}:x:{uid}:{uid}::{}:/bin/sh\n",
            files.path(name).display()
        );
    }
    files.write("etc/passwd", accounts);
    files.write(
        "etc/claude-code/managed-mcp.json",
        config(&[("managed", "npx managed")]),
    );
    fs::create_dir(files.path("ada/.cursor")).unwrap();
    symlink(
        files.path("root/.claude.json"),
        files.path("ada/.cursor/mcp.json"),
    )
    .unwrap();
    host
}

fn under_sudo(host: &Installation, flags: &[&str]) -> Value {
    let mut init = Command::new("env");
    init.args(["-i", "PATH=/usr/bin", &format!("SUDO_UID={ADA}")]);
    init.arg(format!("HOME={}", host.0.path("root").display()));
    init.arg(host.0.path("guard-agent"))
        .args(["init", "--json", "--out", "-"])
        .args(flags);
    let mut hidden =
        with_private_mounts("mount -n --bind etc /etc && mount -n -t tmpfs none /home");
    hidden.current_dir(host.0.root());
    parsed(run_to_end(hidden.launching(&init), ""))
}

#[test]
fn sudo_reads_the_callers_files_and_follows_no_link_to_roots() {
    require!(Kernel);
    let found = under_sudo(&host(), &[]);
    assert_eq!(names(&found["servers"]), ["ada"]);
    let problem = found["problems"][0].to_string();
    assert!(
        problem.contains("ada/.cursor") && problem.contains("Permission denied"),
        "{found}"
    );
}

#[test]
fn all_users_are_read_once_each() {
    require!(Kernel);
    let found = under_sudo(&host(), &["--all-users"]);
    assert_eq!(names(&found["servers"]), ["ada", "bob", "managed", "root"]);
    assert_eq!(names(&found["servers"][0]["sources"]), ["ada"]);
    assert_eq!(found["problems"].as_array().unwrap().len(), 1, "{found}");
}
