//! Starts the command of `run -- CMD` in its cgroup, as the user who called sudo.

use std::{env, ffi::OsString, net::SocketAddr, process::Command};

use anyhow::Context;
use guard_host::{
    sys,
    sys::{Credentials, Placement},
};
use nix::unistd::{Gid, Uid, User};
use rustix::process::Rlimit;

use crate::{scope::Scope, sentinel, systemd};

pub fn prepare(
    words: &[OsString],
    scope: &Scope,
    metrics: SocketAddr,
    open_files: Rlimit,
) -> anyhow::Result<Command> {
    let (program, args) = words.split_first().context("no command was given")?;
    let mut command = Command::new(program);
    command
        .args(args)
        .env("GUARD_AGENT_METRICS", metrics.to_string());
    let own = [sentinel::CHANNEL_VARIABLE, sentinel::INIT_VARIABLE];
    for name in own.into_iter().chain(systemd::VARIABLES) {
        command.env_remove(name);
    }
    let credentials = sudo_id("SUDO_UID")?.map(|uid| as_user(&mut command, Uid::from_raw(uid)));
    let (cgroup, credentials) = (scope.open_for_joining()?, credentials.transpose()?);
    sys::place_before_exec(
        &mut command,
        Placement {
            cgroup,
            credentials,
            open_files,
        },
    );
    Ok(command)
}

fn as_user(command: &mut Command, uid: Uid) -> anyhow::Result<Credentials> {
    let account = User::from_uid(uid)?;
    let usual_gid = account
        .as_ref()
        .map_or(Gid::from_raw(uid.as_raw()), |account| account.gid);
    let gid = sudo_id("SUDO_GID")?.map_or(usual_gid, Gid::from_raw);
    let Some(account) = account else {
        return Ok(Credentials {
            uid,
            gid,
            groups: vec![gid],
        });
    };
    // sudo has set them to root's.
    if !uid.is_root() {
        command
            .env("HOME", &account.dir)
            .env("USER", &account.name)
            .env("LOGNAME", &account.name);
    }
    Ok(Credentials {
        uid,
        gid,
        groups: guard_host::identity::groups::listed(&account, gid)?,
    })
}

pub fn sudo_id(variable: &str) -> anyhow::Result<Option<u32>> {
    let Some(value) = env::var_os(variable) else {
        return Ok(None);
    };
    // To the kernel, the largest id means "leave it as it is", which here is root.
    let id = value
        .to_str()
        .and_then(|text| text.parse().ok())
        .filter(|id| *id != u32::MAX);
    id.map(Some)
        .with_context(|| format!("{variable} is not a valid id"))
}
