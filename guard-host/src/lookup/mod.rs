//! Looks at files as a server sees them: in a child with its root, its folder and its user's ids.
//!
//! So root never opens a path that a user controls, and a file system that hangs costs one child.

pub mod name_servers;
pub mod real_path;

use std::{
    env,
    ffi::OsStr,
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use guard_engine::{Answer, Question};
use name_servers::NameServers;
use nix::{
    sys::signal::kill,
    unistd::{Gid, Pid, Uid},
};
use rustix::{
    fs::{Mode, OFlags},
    thread::{CapabilitySet, CapabilitySets},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    confine::{Plan, Rulesets},
    ipc, process,
    program::{
        WorkingFolder,
        invocation::Code,
        package_files,
        package_files::{Environment, Installed},
    },
    quota::ChildPermit,
    sys::Credentials,
};

pub const DEADLINE: Duration = Duration::from_secs(2);
/// A server that misses this is not confined, which is worse than a late start.
const RULESETS_DEADLINE: Duration = Duration::from_secs(10);
/// For all attempts together. A server that misses this may miss its own rules.
const PACKAGE_DEADLINE: Duration = Duration::from_secs(5);
const PACKAGE_ATTEMPTS: u32 = 3;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const TASK_VARIABLE: &str = "GUARD_AGENT_LOOKUP";
const MAX_ANSWER_BYTES: u64 = 64 * 1024;

#[derive(Serialize, Deserialize)]
struct Task {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    query: Query,
}

#[derive(Serialize, Deserialize)]
enum Query {
    Package(Code, Environment),
    /// A path, and the home that a `~` in it stands for.
    RealPath(String, Option<PathBuf>),
    Rulesets(Plan),
    /// An [`Inotify`] follows.
    NameServers,
}

/// Carries the inotify instance that is to watch the file, if there is one.
#[derive(Serialize, Deserialize)]
struct Inotify;

impl ipc::Message for Inotify {
    const MAX_BYTES: usize = 0;
}

/// The answer to [`Query::Rulesets`].
#[derive(Serialize, Deserialize)]
enum Built {
    /// It comes with the ruleset.
    Layer,
    End {
        left_out: Vec<String>,
    },
}

impl ipc::Message for Built {
    const MAX_BYTES: usize = 16 * MAX_ANSWER_BYTES as usize;
}

/// Builds the plan's rulesets in the view of process `pid`.
pub fn rulesets(pid: Pid, plan: Plan) -> anyhow::Result<Rulesets> {
    run_child(pid, Query::Rulesets(plan), RULESETS_DEADLINE, |answers| {
        let mut layers = Vec::new();
        loop {
            match ipc::receive(answers)?.context("the look-up ended early")? {
                (Built::Layer, ruleset) => layers.extend(ruleset),
                (Built::End { left_out }, _) => return Ok(Rulesets { layers, left_out }),
            }
        }
    })
}

fn send_rulesets(plan: &Plan) -> anyhow::Result<()> {
    let Rulesets { layers, left_out } = plan.rulesets()?;
    let socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    for layer in layers {
        ipc::send(&socket, &Built::Layer, &[layer.as_fd()])?;
    }
    Ok(ipc::send(&socket, &Built::End { left_out }, &[])?)
}

/// `None` if the code belongs to no package, and an error if that could not be found out.
pub(crate) fn package(pid: Pid, code: &Code) -> anyhow::Result<Option<Installed>> {
    let (deadline, mut attempts) = (Instant::now() + PACKAGE_DEADLINE, 1);
    loop {
        // A slow attempt gets all the time that is left, since a new one would be no faster.
        let left = deadline.saturating_duration_since(Instant::now());
        let found = ask_for_package(pid, code, left.max(RETRY_INTERVAL));
        let is_late = Instant::now() + RETRY_INTERVAL >= deadline;
        let has_gone =
            || process::stat(pid).is_ok_and(|it| it.state == 'Z') || kill(pid, None).is_err();
        if found.is_ok() || attempts == PACKAGE_ATTEMPTS || is_late || has_gone() {
            return found;
        }
        thread::sleep(RETRY_INTERVAL);
        attempts += 1;
    }
}

fn ask_for_package(pid: Pid, code: &Code, timeout: Duration) -> anyhow::Result<Option<Installed>> {
    const NAMES: [&str; 3] = ["PATH", "PYTHONPATH", "HOME"];
    let variables = match code {
        Code::PythonModule { .. } => process::environment(pid, |name| NAMES.contains(&name))?,
        _ => Default::default(),
    };
    let [path, python_path, home] = NAMES.map(|name| {
        let value = variables.get(OsStr::new(name));
        value.map_or_else(String::new, |it| it.to_string_lossy().into_owned())
    });
    let environment = Environment {
        path,
        python_path,
        home,
    };
    let found: Result<_, String> = ask(pid, Query::Package(code.clone(), environment), timeout)?;
    found.map_err(anyhow::Error::msg)
}

/// Answers one of the engine's questions in the view of process `pid`.
pub fn answer_for(pid: Pid, question: Question) -> Answer {
    // Names are resolved by the worker. In the child, libc would load code from the server's root.
    let Question::RealPath(path) = question else {
        return Answer::Failed;
    };
    let home = path.starts_with('~').then(|| {
        let variables = process::environment(pid, |name| name == "HOME").ok()?;
        variables.into_values().next().map(PathBuf::from)
    });
    ask(pid, Query::RealPath(path, home.flatten()), DEADLINE)
        .inspect_err(|error| log::debug!("a look-up for process {pid} failed: {error:#}"))
        .unwrap_or(Answer::Failed)
}

pub fn name_servers(pid: Pid, inotify: Option<BorrowedFd<'_>>) -> anyhow::Result<NameServers> {
    run_child(pid, Query::NameServers, DEADLINE, |answers| {
        ipc::send(answers, &Inotify, inotify.as_slice())?;
        read_answer(answers)
    })
}

fn ask<T: DeserializeOwned>(pid: Pid, query: Query, timeout: Duration) -> anyhow::Result<T> {
    run_child(pid, query, timeout, read_answer)
}

fn read_answer<T: DeserializeOwned>(mut answers: &UnixStream) -> anyhow::Result<T> {
    // One read, so that a child which its user slows down cannot stretch the deadline.
    let mut answer = vec![0; MAX_ANSWER_BYTES as usize];
    match answers.read(&mut answer) {
        Ok(0) => bail!("the look-up ended early"),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            bail!("the file system did not answer in time")
        }
        len => answer.truncate(len?),
    }
    Ok(serde_json::from_slice(&answer)?)
}

fn run_child<T>(
    pid: Pid,
    query: Query,
    timeout: Duration,
    read: impl FnOnce(&UnixStream) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let status = process::status(pid)?;
    let permit = ChildPermit::wait(status.ruid, timeout.min(DEADLINE));
    let permit = permit.inspect_err(|it| log::warn!("{it}"))?;
    let task = Task {
        uid: status.ruid,
        gid: status.rgid,
        groups: status.groups,
        query,
    };
    let folder = |name| {
        rustix::fs::open(
            format!("/proc/{pid}/{name}"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    let (answers, their_end) = UnixStream::pair()?;
    answers.set_read_timeout(Some(timeout))?;
    let mut child = Command::new("/proc/self/exe")
        .arg("__lookup")
        .env_clear()
        .env(TASK_VARIABLE, serde_json::to_string(&task)?)
        .stdin(folder("root")?)
        .stderr(folder("cwd")?)
        .stdout(OwnedFd::from(their_end))
        .spawn()?;
    let answer = read(&answers);
    child.kill()?;
    // A child that is stuck in a file system may take any time to die.
    thread::Builder::new().spawn(move || drop((child.wait(), permit)))?;
    answer
}

/// The child. Its standard input is the server's root, and its standard error the server's folder.
pub fn serve() -> anyhow::Result<()> {
    let task = env::var(TASK_VARIABLE).context("this is started only by `guard-agent run`")?;
    let Task {
        uid,
        gid,
        groups,
        query,
    } = serde_json::from_str(&task)?;
    rustix::process::fchdir(io::stdin())?;
    rustix::process::chroot(".")?;
    // Only root can enter the folder that `sudo -u` leaves a server in, and only its user can enter
    // one on their own FUSE mount, or on NFS with `root_squash`.
    let enter = || rustix::process::fchdir(io::stderr());
    let entered_as_root = enter();
    let groups = groups.into_iter().map(Gid::from_raw).collect();
    Credentials {
        uid: Uid::from_raw(uid),
        gid: Gid::from_raw(gid),
        groups,
    }
    .assume()?;
    if uid == 0 {
        // It must see what a server that runs as root sees, and needs no other power.
        let (search, inheritable) = (CapabilitySet::DAC_READ_SEARCH, CapabilitySet::empty());
        let kept =
            rustix::thread::capabilities(None)?.permitted & (search | CapabilitySet::DAC_OVERRIDE);
        rustix::thread::set_capabilities(
            None,
            CapabilitySets {
                effective: kept,
                permitted: kept,
                inheritable,
            },
        )?;
    }
    let folder = match entered_as_root.or_else(|_| enter()) {
        Ok(()) => WorkingFolder::Entered,
        Err(_) => WorkingFolder::Unreachable,
    };
    let answer = match query {
        Query::Package(code, environment) => {
            let found = package_files::search(&code, &environment, folder);
            serde_json::to_vec(&found.map_err(|error| error.to_string()))
        }
        Query::RealPath(path, home) => serde_json::to_vec(&real_path::answer(&path, home, folder)),
        Query::NameServers => {
            let socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
            let (Inotify, inotify) = ipc::receive(&socket)?.context("the agent has gone")?;
            serde_json::to_vec(&name_servers::read(inotify.first().map(AsFd::as_fd)))
        }
        Query::Rulesets(mut plan) => {
            plan.working_folder = folder;
            return send_rulesets(&plan);
        }
    };
    rustix::io::write(io::stdout(), &answer?)?;
    Ok(())
}
