//! Says which paths a confined server lacked, and what would grant them.

mod arguments;
mod reported;

use std::{
    collections::VecDeque,
    ffi::OsStr,
    mem::offset_of,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

pub use arguments::NamedFiles;
use bytemuck::Zeroable;
use guard_common::{FileAction, FileEvent};
use guard_engine::{sanitised, scrub};
use guard_host::{confine::is_for_credentials, control::RefusedFile};
pub use reported::ReportedFiles;

const READ_KEY: &str = "confine.read";
const WRITE_KEY: &str = "confine.write";
/// For each server, in `status`.
const MAX_LISTED: usize = 16;
const MAX_SHOWN_CHARS: usize = 512;
/// Runtimes try these as they start, and do as well without them.
const ROUTINE: [&str; 4] = [
    "/proc/self/maps",
    "/proc/self/cgroup",
    "/dev/tty",
    "openssl.cnf",
];

/// A path that the kernel has refused, as the probes report it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Refusal {
    action: FileAction,
    path: PathBuf,
}

impl Refusal {
    /// `None` for a record that is cut short, and for Python's attempts to cache a module.
    pub fn parse(record: &[u8]) -> Option<Self> {
        let mut event = FileEvent::zeroed();
        let start = bytemuck::bytes_of_mut(&mut event).get_mut(..record.len())?;
        start.copy_from_slice(record);
        let text = record
            .get(offset_of!(FileEvent, text)..)?
            .strip_suffix(&[0])?;
        // The given path comes first, and its folders follow from the inside out.
        let names = text.rsplit(|byte| *byte == 0).map(OsStr::from_bytes);
        let mut whole = PathBuf::from(if event.is_rooted == 0 { "…" } else { "/" });
        whole.extend(names);
        let path = PathBuf::from_iter(whole.components());
        let is_cache = path.iter().any(|name| name == "__pycache__");
        let action = event.action;
        (!is_cache).then_some(Self { action, path })
    }

    /// Whether it is too ordinary for a receipt, or to be blamed for a failure.
    pub fn is_routine(&self) -> bool {
        ROUTINE.iter().any(|ending| self.path.ends_with(ending))
    }

    pub fn key(&self) -> &'static str {
        match self.action {
            FileAction::READ | FileAction::RUN => READ_KEY,
            _ => WRITE_KEY,
        }
    }

    fn verb(&self) -> &'static str {
        match self.action {
            FileAction::READ => "read",
            FileAction::RUN => "run",
            FileAction::CREATE => "create",
            FileAction::REMOVE => "remove",
            FileAction::CONNECT => "connect to",
            FileAction::MOVE => "move a file to",
            _ => "write",
        }
    }

    fn describe(&self) -> RefusedFile {
        let grant = match self.action {
            // A rule for `/proc/self` would be for one process only.
            _ if self.path.starts_with("/proc/self") => Some(Path::new("/proc")),
            FileAction::CREATE | FileAction::REMOVE | FileAction::MOVE
                if !self.path.starts_with("/dev") || self.path.starts_with("/dev/shm") =>
            {
                self.path.parent()
            }
            _ => Some(&*self.path),
        };
        RefusedFile {
            action: self.verb().into(),
            path: shown(&self.path.to_string_lossy()),
            key: self.key().into(),
            grant: (grant.filter(|_| !is_for_credentials(&self.path)))
                .map(|grant| shown(&grant.to_string_lossy())),
        }
    }

    /// The words of its receipt, which must not hold an argument of any of these calls.
    pub fn detail(&self, mut is_argument: impl FnMut(&Path) -> bool) -> String {
        if is_argument(&self.path) {
            format!("could not {} a path that a call named", self.verb())
        } else {
            self.describe().to_string()
        }
    }
}

/// A path as it may stand in a log or a receipt. A key may span names, so the whole is scrubbed too.
fn shown(path: &str) -> String {
    let whole = Vec::from_iter(scrub(path).split('/').map(sanitised)).join("/");
    match whole.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", whole.get(..end).unwrap_or_default()),
        None => whole,
    }
}

/// What one server has been refused.
#[derive(Default)]
pub struct RefusedFiles {
    /// Oldest first. They are scrubbed only when shown, so that a flood costs little.
    latest: VecDeque<Refusal>,
}

impl RefusedFiles {
    pub fn note(&mut self, refusal: &Refusal) {
        self.latest.retain(|known| known != refusal);
        if self.latest.len() == MAX_LISTED {
            self.latest.pop_front();
        }
        self.latest.push_back(refusal.clone());
    }

    pub fn list(&self) -> Vec<RefusedFile> {
        self.latest.iter().map(Refusal::describe).collect()
    }
}
