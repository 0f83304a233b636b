//! The installation: the policy, the state directory, the worker's account and a running agent.

use std::{io, os::unix::fs::MetadataExt, path::Path, process::Stdio};

use anyhow::{Context, ensure};
use guard_host::{
    account::ACCOUNT,
    control,
    control::Query,
    policy_file::{Loaded, PolicySource, is_absent},
    state::StateDir,
};
use nix::unistd::{User, geteuid};
use rustix::{
    fs::{self, Access, Mode, OFlags},
    io::Errno,
};

use super::{Check, is_root, stand_in::StandIn};
use crate::cli::Doctor;

/// One file of receipts at its usual size, and its compressed copy.
const LITTLE_ROOM: u64 = 128 << 20;

pub fn policy(options: &Doctor) -> (Vec<Check>, Option<Loaded>) {
    let state = StateDir::of_caller(options.state.state_dir.as_deref()).ok();
    let examined = PolicySource::examine(options.policy.path.as_deref(), state);
    let (loaded, base) = match examined
        .and_then(|(it, base)| Ok((Loaded::<guard_engine::Policy>::compile(it)?, base)))
    {
        Ok(found) => found,
        Err(error) => {
            let fix = "mend that, and try it with `guard-agent validate`";
            let upstreams = Check::skipped("upstreams", "they need the policy");
            return (vec![Check::failed("policy", error, fix), upstreams], None);
        }
    };
    let (name, mode) = (&loaded.source.name, loaded.policy.mode().as_str());
    let detail = format!("{name} is valid: mode {mode}, {}", loaded.source.digest());
    let mut checks = vec![
        match loaded.policy.notes(guard_host::clock::unix_ms()).len() {
            0 => Check::ok("policy", detail),
            count => Check::warning(
                "policy",
                format!("{detail}, notes: {count}"),
                "`guard-agent validate` shows them",
            ),
        },
    ];
    checks.extend(base.map(|base| {
        Check::of(
            "policy_base",
            base.map(|()| "it was fetched and verified"),
            "the kept copy is in force, and no change arrives: check the server, HTTPS_PROXY and the pin under `extends`",
        )
    }));
    (checks, Some(loaded))
}

pub fn state(options: &Doctor) -> Check {
    const NAME: &str = "state_dir";
    let state = match StateDir::of_caller(options.state.state_dir.as_deref()) {
        Ok(state) => state,
        Err(error) => return Check::failed(NAME, error, "set HOME"),
    };
    let (path, shown) = (state.path(), state.path().display());
    let found = path.metadata().ok().filter(|it| it.is_dir());
    if !is_root()
        && found
            .as_ref()
            .is_some_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0)
    {
        return Check::skipped(NAME, format!("it needs root, who owns {shown}"));
    }
    let room = match room_for(path) {
        Ok(room) => room,
        Err(error) => {
            let fix = "make it writable and free some space, or give another with --state-dir";
            return Check::failed(NAME, error, fix);
        }
    };
    if (found.as_ref()).is_some_and(|it| it.uid() != geteuid().as_raw() || it.mode() & 0o022 != 0) {
        let detail = format!("another user can replace the key and the receipts in {shown}");
        let fix = format!("give it to uid {} with chown, and chmod 711 it", geteuid());
        return Check::warning(NAME, detail, &fix);
    }
    let verb = found.map_or("can be made", |_| "is writable");
    let detail = format!("{shown} {verb}, with {} MiB free", room >> 20);
    match room < LITTLE_ROOM {
        true => Check::warning(NAME, detail, "free some space for the receipts"),
        false => Check::ok(NAME, detail),
    }
}

/// Writes a file with no name in the folder, or in the nearest one above it that exists.
fn room_for(path: &Path) -> anyhow::Result<u64> {
    let path = std::path::absolute(path)?;
    let folder = path.ancestors().find(|it| !is_absent(it)).unwrap_or(&path);
    let written = match fs::open(
        folder,
        OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC,
        Mode::RUSR,
    ) {
        Ok(file) => rustix::io::write(file, b"\n").map(drop),
        Err(Errno::OPNOTSUPP) => fs::access(folder, Access::WRITE_OK),
        Err(errno) => Err(errno),
    };
    written.with_context(|| format!("cannot write in {}", folder.display()))?;
    let space = fs::statvfs(folder)?;
    Ok(space.f_bavail.saturating_mul(space.f_frsize))
}

pub fn account() -> Check {
    const NAME: &str = "worker_account";
    let create = format!("useradd --system --no-create-home --shell /usr/sbin/nologin {ACCOUNT}");
    if is_root()
        && let Err(error) = give_up_root()
    {
        let fix = "it needs CAP_SETUID and CAP_SETGID, and a user namespace that maps the account";
        return Check::failed(NAME, error, fix);
    }
    match User::from_name(ACCOUNT) {
        Ok(Some(user)) if user.uid.is_root() || user.gid.as_raw() == 0 => Check::failed(
            NAME,
            format!("{ACCOUNT} has root's user or group id"),
            &format!("delete it, then: {create}"),
        ),
        Ok(Some(user)) => Check::ok(NAME, format!("{ACCOUNT}, uid {}", user.uid)),
        Ok(None) => {
            let detail = format!("there is no {ACCOUNT}, so the worker shares nobody with others");
            Check::warning(NAME, detail, &create)
        }
        Err(error) => Check::failed(NAME, error, "mend the look-up: getent passwd guard-agent"),
    }
}

fn give_up_root() -> anyhow::Result<()> {
    let child = StandIn::command().stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&child.stderr);
    let cause = said.trim_start_matches("guard-agent: error: ");
    ensure!(child.status.success(), "{cause}");
    Ok(())
}

pub fn agent(options: &Doctor) -> Check {
    const NAME: &str = "agent";
    let state = StateDir::of_agent(options.state.state_dir.as_deref());
    let answers: Vec<control::Status> = match control::ask_all(state.path(), &Query::Status) {
        Ok(answers) => answers,
        Err(error) if !is_root() && is_denied(&error) => {
            return Check::skipped(NAME, error.context("it needs root"));
        }
        Err(error) => {
            let fix = "read its log with `journalctl -u guard-agent`, and restart it";
            return Check::failed(NAME, error, fix);
        }
    };
    let Some(first) = answers.first() else {
        let detail = format!("none is running with {}", state.path().display());
        return Check::warning(NAME, detail, "systemctl enable --now guard-agent");
    };
    let sessions = answers.iter().flat_map(|it| &it.sessions);
    let detail = format!(
        "running: mode {}, sessions: {}",
        first.mode,
        sessions.clone().count()
    );
    match sessions.filter(|it| it.coverage == "missed").count() {
        0 => Check::ok(NAME, detail),
        missed => Check::warning(
            NAME,
            format!("{detail}, missed: {missed}"),
            "`guard-agent status` gives the reason for each",
        ),
    }
}

pub fn is_denied(error: &anyhow::Error) -> bool {
    let cause = error.root_cause();
    let kind = (cause.downcast_ref().map(io::Error::kind))
        .or(cause.downcast_ref().map(|it: &Errno| it.kind()));
    kind == Some(io::ErrorKind::PermissionDenied)
}
