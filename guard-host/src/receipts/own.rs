//! Sends a user their own receipts and evidence, over their connection to the control socket.
//!
//! Only root can open the files, so the worker passes the connection to the supervisor, and that to
//! a child with no capabilities. The kernel says whose connection it is.
//!
//! The stream is lines. One of evidence comes before its receipt, and starts with [`EVIDENCE`].
//! An empty one says that there are no more for now, and one that starts with [`ERROR`] ends it.

use std::{
    io::{self, BufWriter, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use nix::unistd::{Uid, User};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use serde::{Deserialize, Serialize};

use super::{EvidenceReader, ReceiptReader};
use crate::{
    child::{self, Helper},
    ipc::{self, Message},
};

pub const EVIDENCE: u8 = b'+';
pub const ERROR: u8 = b'!';
pub const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// What a user asks for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wanted {
    pub evidence: bool,
    /// New receipts too, until the user hangs up.
    pub follow: bool,
}

#[derive(Serialize, Deserialize)]
struct Task {
    directory: PathBuf,
    user: String,
    wanted: Wanted,
}

impl Message for Task {
    const MAX_BYTES: usize = 16 << 10;
}

/// Returns once the child has finished with the connection.
pub fn send(
    directory: &Path,
    connection: &UnixStream,
    uid: u32,
    wanted: Wanted,
) -> anyhow::Result<()> {
    // The worker has sockets whose peer is root, and must not learn through one.
    ensure!(uid != 0, "root reads the files itself");
    let account = User::from_uid(Uid::from_raw(uid)).context("cannot look up your account")?;
    let task = Task {
        directory: std::path::absolute(directory)?,
        user: guard_engine::printable(&account.map_or_else(|| uid.to_string(), |own| own.name)),
        wanted,
    };
    Helper::new("__receipts", TIMEOUT).run(|socket| {
        ipc::send(socket, &task, &[connection.as_fd()])?;
        // It says nothing, so this waits for it to end.
        Ok(ipc::receive::<Task>(socket).map(drop)?)
    })
}

pub fn send_error(mut connection: &UnixStream, error: &anyhow::Error) {
    let _ = connection.set_nonblocking(true);
    let _ = writeln!(connection, "{}{error:#}", char::from(ERROR));
}

/// The child's side.
pub fn serve() -> anyhow::Result<()> {
    let (task, mut descriptors) = child::receive::<Task>(&child::parent()?)?;
    let connection = UnixStream::from(descriptors.pop().context("no connection came")?);
    let none = CapabilitySet::empty();
    let no_capabilities = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    set_capabilities(None, no_capabilities)?;
    rustix::process::setpriority_process(None, 19)?;
    connection.set_nonblocking(false)?;
    if let Err(error) = copy(&task, &mut BufWriter::new(&connection)) {
        send_error(&connection, &error.into());
    }
    Ok(())
}

fn copy(task: &Task, out: &mut impl Write) -> io::Result<()> {
    let mut receipts = ReceiptReader::open(&task.directory)?;
    let mut evidence = EvidenceReader::new(&task.directory);
    loop {
        receipts.read(&|file| Box::new(file), &mut |line, receipt| {
            if receipt.user.as_deref() != Some(&task.user) {
                return Ok(());
            }
            if let Some(evidence) = task
                .wanted
                .evidence
                .then(|| evidence.line_of(receipt))
                .flatten()
            {
                out.write_all(&[&[EVIDENCE], evidence, b"\n"].concat())?;
            }
            out.write_all(&[line, b"\n"].concat())
        })?;
        writeln!(out)?;
        out.flush()?;
        if !task.wanted.follow {
            return Ok(());
        }
        thread::sleep(FOLLOW_INTERVAL);
    }
}
