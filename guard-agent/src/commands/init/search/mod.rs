//! Has each user's configurations read by a child with that user's rights, and a deadline.
//!
//! Only names and fingerprints come back, so the parent never holds a secret of theirs.

mod reader;
pub mod remote_hosts;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use guard_engine::OAuth;
use guard_host::{child, client_configs, ipc, ipc::Message, program::package_files::children};
use guard_supervisor::command::sudo_id;
use nix::unistd::{Uid, User, geteuid};
pub use reader::serve;
use serde::{Deserialize, Serialize};

use super::{
    config::Reach,
    fingerprint::{Disk, Fingerprint},
    glob, show,
};
use crate::cli::Init;

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Default, Serialize, Deserialize)]
struct Task {
    /// Whom root is to become.
    uid: Option<u32>,
    home: Option<PathBuf>,
    variables: BTreeMap<String, String>,
    projects: Vec<PathBuf>,
    configs: Vec<PathBuf>,
    reads_host: bool,
}

/// Where a configured server runs.
#[derive(Clone, Serialize, Deserialize)]
pub enum Kind {
    /// With no fingerprint, nothing in its command line names it.
    Process(Option<Fingerprint>),
    /// Each has its URL's origin, if that can be told and shown.
    Loopback(Option<String>),
    Remote(Option<String>),
}

impl Kind {
    pub fn of(reach: Reach, known: impl Fn(&str) -> Option<String>, disk: Option<&Disk>) -> Self {
        let url = match reach {
            Reach::Command(words) => return Self::Process(Fingerprint::of(words, known, disk)),
            Reach::Url(url) => glob::expand(&url, known),
        };
        let origin = glob::origin(&url).map(|(scheme, host, _)| format!("{scheme}://{host}"));
        let parsed = origin.as_ref().and_then(|it| reqwest::Url::parse(it).ok());
        let origin = origin.filter(|it| it.len() < 300);
        match parsed.is_some_and(|it| it.scheme() == "http" && OAuth::is_on_loopback(&it)) {
            true => Self::Loopback(origin),
            false => Self::Remote(origin),
        }
    }
}

/// One entry of one configuration.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sighting {
    pub name: String,
    pub client: String,
    pub file: String,
    pub kind: Kind,
}

/// A file, or a line of it, that had to be left out.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub file: String,
    pub line: Option<usize>,
    pub cause: String,
}

#[derive(Serialize, Deserialize)]
enum News {
    Looking(String),
    Read(String),
    Saw(Sighting),
    Met(Problem),
    /// A file that was asked for by name cannot be used.
    Failed(Problem),
    Done,
}

impl Message for Task {
    const MAX_BYTES: usize = 4 << 20;
}

impl Message for News {
    const MAX_BYTES: usize = 64 << 10;
}

/// All that the search of the clients' configurations has found.
#[derive(Default)]
pub struct Findings {
    pub files: Vec<String>,
    pub sightings: Vec<Sighting>,
    pub problems: Vec<Problem>,
}

impl std::fmt::Display for Problem {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = self.line.map(|it| format!(":{it}")).unwrap_or_default();
        write!(out, "{}{line}: {}", show(self.file.as_ref()), self.cause)
    }
}

pub fn find(options: &Init) -> anyhow::Result<Findings> {
    let mut tasks = vec![callers_task(options)?];
    if options.all_users {
        ensure!(geteuid().is_root(), "--all-users needs root");
        let path = env::var("PATH").unwrap_or_default();
        tasks.extend(accounts().into_iter().map(|account| {
            Task {
                uid: Some(account.uid.as_raw()),
                variables: [(
                    "PATH".into(),
                    format!("{}/.local/bin:{path}", account.dir.display()),
                )]
                .into(),
                home: Some(account.dir),
                reads_host: account.uid.is_root(),
                ..Task::default()
            }
        }));
    }
    let mut findings = Findings::default();
    for task in tasks {
        findings.gather(&task)?;
    }
    Ok(findings)
}

fn callers_task(options: &Init) -> anyhow::Result<Task> {
    let uid = match geteuid().is_root() {
        true => sudo_id("SUDO_UID")?,
        false => None,
    };
    let home_of = |uid| Some(User::from_uid(Uid::from_raw(uid)).ok()??.dir);
    let home = match (uid, env::home_dir()) {
        // Unless it is told otherwise, sudo sets HOME to root's.
        (Some(uid), home) if home.is_none() || home == home_of(0) => home_of(uid),
        (_, home) => home,
    };
    let absolute = |paths: &[PathBuf]| {
        paths
            .iter()
            .map(path::absolute)
            .collect::<Result<Vec<_>, _>>()
    };
    let mut projects = absolute(&options.projects)?;
    if let Some(other) = projects.iter().find(|it| !it.is_dir()) {
        bail!("{} is not a folder", show(other));
    }
    if projects.is_empty() {
        projects.push(env::current_dir().context("cannot find the working folder")?);
    }
    let variables = client_configs::VARIABLES.iter().chain(&["PATH"]);
    let variables = variables.filter_map(|it| Some((it.to_string(), env::var(it).ok()?)));
    Ok(Task {
        uid,
        home: home.map(path::absolute).transpose()?,
        variables: variables.collect(),
        projects,
        configs: absolute(&options.configs)?,
        reads_host: false,
    })
}

/// Those who can log in. A directory service may not list its own, so the homes' owners count too.
fn accounts() -> Vec<User> {
    let listed = Command::new("getent")
        .arg("passwd")
        .output()
        .map(|it| it.stdout);
    let listed = listed
        .or_else(|_| std::fs::read("/etc/passwd"))
        .unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let listed = listed
        .lines()
        .filter_map(|it| it.split(':').nth(2)?.parse().ok());
    let owners =
        children(Path::new("/home")).filter_map(|it| Some(it.symlink_metadata().ok()?.uid()));
    let ids: BTreeSet<u32> = listed.chain(owners).collect();
    let can_log_in = |it: &User| {
        !["nologin", "false", "sync"]
            .iter()
            .any(|end| it.shell.ends_with(end))
    };
    let accounts = ids
        .into_iter()
        .filter_map(|it| User::from_uid(Uid::from_raw(it)).ok()?);
    accounts
        .filter(|it| it.uid.is_root() || can_log_in(it))
        .collect()
}

impl Findings {
    fn gather(&mut self, task: &Task) -> anyhow::Result<()> {
        let home = task.home.clone().unwrap_or_default();
        let mut current = home.to_string_lossy().into_owned();
        // With --all-users the caller comes up twice.
        let known: BTreeSet<_> = self.files.iter().cloned().collect();
        let mut helper = child::Helper::new("__client-configs", DEADLINE);
        helper
            .command
            .current_dir(env::current_dir().unwrap_or("/".into()));
        let talked = helper.run(|socket| {
            ipc::send(socket, task, &[])?;
            loop {
                match child::receive(socket)?.0 {
                    News::Looking(file) => current = file,
                    News::Read(file) if !known.contains(&file) => self.files.push(file),
                    News::Saw(it) if !known.contains(&it.file) => self.sightings.push(it),
                    News::Met(it) if !known.contains(&it.file) => self.problems.push(it),
                    News::Failed(problem) => return Ok(Some(problem)),
                    News::Done => return Ok(None),
                    _ => {}
                }
            }
        });
        match talked {
            Ok(Some(problem)) => bail!("{problem}"),
            Ok(None) => {}
            Err(error) => self.problems.push(Problem {
                file: current,
                line: None,
                cause: format!("this user's remaining files were not read: {error:#}"),
            }),
        }
        Ok(())
    }
}
