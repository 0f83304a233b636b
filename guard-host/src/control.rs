//! The control socket: where it is, and what is said over it.
//!
//! Several agents may share a state directory, so the socket has numbered slots.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::receipts::own;

const SLOTS: usize = 64;
const DEADLINE: Duration = Duration::from_secs(10);

/// What a command asks an agent over the control socket.
#[derive(Serialize, Deserialize)]
#[serde(tag = "query", rename_all = "snake_case")]
pub enum Query {
    Status,
    Holds,
    Show {
        id: String,
    },
    Grant {
        id: String,
    },
    Deny {
        id: String,
    },
    /// The caller's own. The answer is the stream that [`own`] describes.
    Receipts(own::Wanted),
}

/// The answer to a query about holds: the held messages that it was about.
pub type Holds = Result<Vec<HeldMessage>, String>;

/// A message that waits for approval, as `approve` shows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeldMessage {
    pub id: String,
    pub user: String,
    pub server: String,
    pub client: Option<String>,
    pub from: guard_engine::Side,
    pub method: String,
    pub tool: Option<String>,
    pub bytes: usize,
    pub rules: Vec<HoldingRule>,
    pub age_seconds: u64,
    pub seconds_left: u64,
    /// Only in the answer to `Show`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Vec<String>>,
}

/// A rule that has asked for a message's approval.
#[derive(Clone, Serialize, Deserialize)]
pub struct HoldingRule {
    pub id: String,
    pub reason: String,
}

/// An agent's answer to `status`.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub mode: String,
    pub sessions: Vec<SessionStatus>,
}

impl Status {
    pub const VERSION: u32 = 1;
}

/// One session, as `status` shows it. Every string in it is safe to print.
#[derive(Serialize, Deserialize)]
pub struct SessionStatus {
    pub server: String,
    /// The policy's mode for this server and user. `coverage` says whether it is achieved.
    #[serde(default)]
    pub mode: Option<String>,
    /// `stdio`, `http` or `https`.
    #[serde(default)]
    pub transport: Option<String>,
    /// For a bridge, that of the server behind it.
    #[serde(default)]
    pub url: Option<String>,
    pub coverage: String,
    pub reason: Option<String>,
    pub pid: i32,
    pub uid: u32,
    pub user: String,
    pub client: Option<String>,
    pub client_pid: Option<i32>,
    pub package: Option<String>,
    pub package_version: Option<String>,
    pub container: Option<String>,
    #[serde(default)]
    pub pod: Option<String>,
    #[serde(default)]
    pub namespace: Option<String>,
    pub command: String,
    pub server_info: Option<String>,
    pub age_seconds: u64,
    pub messages: u64,
    pub blocked: u64,
    pub lost_bytes: u64,
    /// Why the user's own policy is not in force as it stands.
    #[serde(default)]
    pub policy_error: Option<String>,
    #[serde(default)]
    pub files_confined: bool,
    /// Why its files are not confined, though the policy says that they should be.
    #[serde(default)]
    pub unconfined: Option<String>,
    /// The latest paths that the kernel has refused it, oldest first.
    #[serde(default)]
    pub refused_files: Vec<RefusedFile>,
}

/// A path that a confined server could not use, and what would let it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RefusedFile {
    /// A verb, such as `read` or `create`.
    pub action: String,
    pub path: String,
    /// `confine.read` or `confine.write`.
    pub key: String,
    /// What to list under that key. None for a place that holds credentials.
    pub grant: Option<String>,
}

impl std::fmt::Display for RefusedFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "could not {} {}", self.action, self.path)?;
        match &self.grant {
            Some(grant) if *grant == self.path => {
                write!(formatter, ": list it under {} to allow that", self.key)
            }
            Some(grant) => write!(formatter, ": list {grant} under {} to allow that", self.key),
            None => write!(formatter, ", where credentials are kept"),
        }
    }
}

/// Goes through a descriptor, since a socket's path may have only 107 bytes.
fn slot_path(directory: &impl AsRawFd, slot: usize) -> PathBuf {
    slot_file(directory, slot, "control", "sock")
}

fn slot_file(directory: &impl AsRawFd, slot: usize, stem: &str, ending: &str) -> PathBuf {
    let number = if slot == 0 {
        String::new()
    } else {
        format!(".{slot}")
    };
    format!(
        "/proc/self/fd/{}/{stem}{number}.{ending}",
        directory.as_raw_fd()
    )
    .into()
}

/// One agent's control socket. It takes the first free slot of the state directory.
pub struct ControlSocket {
    pub socket: UnixListener,
    directory: File,
    pub slot: usize,
}

impl ControlSocket {
    pub fn bind(state_dir: &Path) -> anyhow::Result<Self> {
        Self::bind_free_slot(state_dir)
            .with_context(|| format!("cannot use the state directory {}", state_dir.display()))
    }

    /// Goes on with the last supervisor's socket, unless that has been removed.
    pub fn resume(state_dir: &Path, slot: usize, socket: &OwnedFd) -> Option<Self> {
        let directory = File::open(state_dir).ok()?;
        let socket = socket.try_clone().ok()?.into();
        slot_path(&directory, slot).exists().then_some(Self {
            socket,
            directory,
            slot,
        })
    }

    /// For scripts, which cannot otherwise know a replacement's pid.
    pub fn write_pid(&self) {
        let [draft, path] =
            ["new", "pid"].map(|it| slot_file(&self.directory, self.slot, "agent", it));
        let _ = fs::remove_file(&draft);
        let written = File::create_new(&draft)
            .and_then(|mut file| writeln!(file, "{}", std::process::id()))
            .and_then(|()| fs::rename(draft, path));
        written.unwrap_or_else(|error| log::warn!("cannot write the pid file: {error}"));
    }

    fn bind_free_slot(state_dir: &Path) -> anyhow::Result<Self> {
        let directory = File::open(state_dir)?;
        let _turn = crate::state::lock(&directory)?;
        for slot in 0..SLOTS {
            let path = slot_path(&directory, slot);
            match UnixStream::connect(&path) {
                Ok(_) => continue,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(_) => fs::remove_file(&path)?,
            }
            // The mode comes from the umask: a chmod by path could be made to follow a link.
            let umask = rustix::process::umask(Mode::from_raw_mode(0o111));
            let socket = UnixListener::bind(&path);
            rustix::process::umask(umask);
            return Ok(Self {
                socket: socket?,
                directory,
                slot,
            });
        }
        bail!("{SLOTS} agents are using it already")
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(slot_file(&self.directory, self.slot, "agent", "pid"));
        // A socket that is left behind is replaced by the next agent.
        let _ = fs::remove_file(slot_path(&self.directory, self.slot));
    }
}

pub fn ask_status(state_dir: &Path) -> anyhow::Result<Status> {
    let merged = ask_all(state_dir, &Query::Status)?.into_iter();
    let merged = merged.reduce(|mut merged: Status, status| {
        merged.sessions.extend(status.sessions);
        merged
    });
    merged.with_context(|| {
        let shown = state_dir.display();
        format!("no agent is running with the state directory {shown}")
    })
}

/// The answer of each agent that uses the state directory.
pub fn ask_all<T: DeserializeOwned>(state_dir: &Path, query: &Query) -> anyhow::Result<Vec<T>> {
    let unreachable = || format!("cannot reach the control socket in {}", state_dir.display());
    let directory: OwnedFd =
        match rustix::fs::open(state_dir, OFlags::PATH | OFlags::DIRECTORY, Mode::empty()) {
            Err(rustix::io::Errno::NOENT) => return Ok(Vec::new()),
            opened => opened.with_context(unreachable)?,
        };
    let mut answers = Vec::new();
    for slot in 0..SLOTS {
        match UnixStream::connect(slot_path(&directory, slot)) {
            Ok(stream) => answers.push(ask(stream, query).context("the agent did not answer")?),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(error).with_context(unreachable);
            }
            Err(_) => {}
        }
    }
    Ok(answers)
}

/// A connection on which the caller's own receipts come.
pub fn ask_receipts(
    state_dir: &Path,
    wanted: own::Wanted,
) -> anyhow::Result<BufReader<UnixStream>> {
    let directory = rustix::fs::open(state_dir, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
    for mut stream in (0..SLOTS).flat_map(|slot| UnixStream::connect(slot_path(&directory, slot))) {
        writeln!(
            stream,
            "{}",
            serde_json::to_string(&Query::Receipts(wanted))?
        )?;
        let mut answer = BufReader::new(stream);
        // `wrap` and `gateway` hang up.
        if !answer.fill_buf()?.is_empty() {
            return Ok(answer);
        }
    }
    bail!("they are not yours to open, and no `guard-agent run` is there to show you your own")
}

fn ask<T: DeserializeOwned>(mut stream: UnixStream, query: &Query) -> io::Result<T> {
    stream.set_read_timeout(Some(DEADLINE))?;
    writeln!(stream, "{}", serde_json::to_string(query)?)?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}
