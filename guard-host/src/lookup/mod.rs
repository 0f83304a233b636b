//! Looks at files as a server sees them: in a child with its root, its folder and its user's ids.
//!
//! So root never opens a path that a user controls, and a file system that hangs costs one child.

mod child;
pub mod name_servers;
pub mod real_path;

use std::{
    ffi::OsStr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{anyhow, bail};
pub use child::serve;
use guard_engine::{Answer, Question};
use name_servers::NameServers;
use nix::{sys::signal::kill, unistd::Pid};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::{
    child::{Helper, Spare, TimedOut, receive},
    confine::{Plan, Rulesets},
    ipc, process,
    program::{
        invocation::Code,
        package_files::{Environment, Installed},
    },
    quota::ChildPermit,
};

pub const DEADLINE: Duration = Duration::from_secs(2);
/// A server that misses this is not confined, which is worse than a late start.
const RULESETS_DEADLINE: Duration = Duration::from_secs(10);
/// For all attempts together. A server that misses this may miss its own rules.
const PACKAGE_DEADLINE: Duration = Duration::from_secs(5);
const PACKAGE_ATTEMPTS: u32 = 3;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const SUBCOMMAND: &str = "__lookup";
const WRONG_ANSWER: &str = "the look-up answered another question";

/// With it come the server's root, its working folder and any descriptor that the query needs.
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
    /// It may come with an inotify instance that is to watch the file.
    NameServers,
    FileWithText(PathBuf, String),
}

#[derive(Serialize, Deserialize)]
enum Found {
    Package(Result<Option<Installed>, String>),
    RealPath(Answer),
    /// It comes with one ruleset, and another answer follows.
    Ruleset,
    RulesetsEnd {
        left_out: Vec<String>,
        variables: Vec<(String, String)>,
    },
    NameServers(NameServers),
    FileWithText(Option<SystemTime>),
}

impl ipc::Message for Task {
    /// A plan has the server's command line.
    const MAX_BYTES: usize = 16 << 20;
}

impl ipc::Message for Found {
    const MAX_BYTES: usize = 1 << 20;
}

/// Builds the plan's rulesets in the view of process `pid`.
pub fn rulesets(pid: Pid, plan: Plan) -> anyhow::Result<Rulesets> {
    match ask(pid, Query::Rulesets(plan), RULESETS_DEADLINE, None)? {
        (
            Found::RulesetsEnd {
                left_out,
                variables,
            },
            layers,
        ) => Ok(Rulesets {
            layers,
            left_out,
            variables,
        }),
        _ => bail!(WRONG_ANSWER),
    }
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
    match ask(
        pid,
        Query::Package(code.clone(), environment),
        timeout,
        None,
    )?
    .0
    {
        Found::Package(found) => found.map_err(anyhow::Error::msg),
        _ => bail!(WRONG_ANSWER),
    }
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
    match ask(pid, Query::RealPath(path, home.flatten()), DEADLINE, None) {
        Ok((Found::RealPath(answer), _)) => answer,
        Ok(_) => Answer::Failed,
        Err(error) => {
            log::debug!("a look-up for process {pid} failed: {error:#}");
            Answer::Failed
        }
    }
}

pub fn name_servers(pid: Pid, inotify: Option<BorrowedFd<'_>>) -> anyhow::Result<NameServers> {
    match ask(pid, Query::NameServers, DEADLINE, inotify)?.0 {
        Found::NameServers(found) => Ok(found),
        _ => bail!(WRONG_ANSWER),
    }
}

/// When the file that process `pid` has at `path` last changed, if it holds `text`. White space
/// does not count.
pub(crate) fn file_with_text(
    pid: Pid,
    path: &Path,
    text: &str,
) -> anyhow::Result<Option<SystemTime>> {
    let query = Query::FileWithText(path.into(), text.into());
    match ask(pid, query, PACKAGE_DEADLINE, None)?.0 {
        Found::FileWithText(changed) => Ok(changed),
        _ => bail!(WRONG_ANSWER),
    }
}

/// The child's last answer, and the rulesets that came before it.
fn ask(
    pid: Pid,
    query: Query,
    timeout: Duration,
    inotify: Option<BorrowedFd<'_>>,
) -> anyhow::Result<(Found, Vec<OwnedFd>)> {
    static SPARE: Spare = Spare::new(SUBCOMMAND);
    let status = process::status(pid)?;
    let permit = ChildPermit::wait(status.ruid, timeout.min(DEADLINE));
    let permit = permit.inspect_err(|error| log::warn!("{error}"))?;
    let task = Task {
        uid: status.ruid,
        gid: status.rgid,
        groups: status.groups,
        query,
    };
    let open = |name| {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        rustix::fs::open(format!("/proc/{pid}/{name}"), flags, Mode::empty())
    };
    let folders = [open("root")?, open("cwd")?];
    let descriptors = Vec::from_iter(folders.iter().map(AsFd::as_fd).chain(inotify));
    let answer = Helper::new(SUBCOMMAND, timeout)
        .counted_by(permit)
        .or_spare(&SPARE)
        .run(|socket| {
            ipc::send(socket, &task, &descriptors)?;
            let mut rulesets = Vec::new();
            loop {
                match receive(socket)? {
                    (Found::Ruleset, ruleset) => rulesets.extend(ruleset),
                    (last, _) => return Ok((last, rulesets)),
                }
            }
        });
    answer.map_err(|error| match error.downcast::<TimedOut>() {
        Ok(_) => anyhow!("the file system did not answer in time"),
        Err(other) => other,
    })
}
