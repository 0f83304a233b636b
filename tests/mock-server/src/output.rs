//! Writing with a chosen system call.

use std::io::{IoSlice, Write, pipe, stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, anyhow, ensure};
use mock_server::WriteStyle;
use nix::sys::socket::{MsgFlags, MultiHeaders, sendmmsg};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{self, Errno, ReadWriteFlags};
use rustix::net::{self, SendAncillaryBuffer, SendFlags};
use rustix::pipe::{SpliceFlags, splice};

use crate::input::CURRENT_POSITION;

pub static STYLE: OnceLock<WriteStyle> = OnceLock::new();
static TURN: Mutex<()> = Mutex::new(());

pub fn write_all(bytes: &[u8]) -> Result<()> {
    write_to(stdout().as_fd(), bytes)
}

/// A blocking write is never continued: no signal cuts it here, so a short one is the guard's fault.
pub fn write_to(fd: BorrowedFd, bytes: &[u8]) -> Result<()> {
    let _turn = TURN.lock().map_err(|_| anyhow!("a writer panicked"))?;
    let (head, tail) = bytes.split_at(bytes.len() / 3);
    let vectors = [head, &[], tail].map(IoSlice::new);
    let written = match STYLE.get().copied().unwrap_or_default() {
        WriteStyle::Write => io::write(fd, bytes)?,
        WriteStyle::Writev => io::writev(fd, &vectors)?,
        WriteStyle::Pwritev2 => {
            io::pwritev2(fd, &vectors, CURRENT_POSITION, ReadWriteFlags::empty())?
        }
        WriteStyle::Send => net::send(fd, bytes, SendFlags::empty())?,
        WriteStyle::Sendmsg => net::sendmsg(
            fd,
            &vectors,
            &mut SendAncillaryBuffer::default(),
            SendFlags::empty(),
        )?,
        WriteStyle::Sendmmsg => {
            let mut headers = MultiHeaders::<()>::preallocate(2, None);
            let messages = [[IoSlice::new(head)], [IoSlice::new(tail)]];
            let sent = sendmmsg(
                fd.as_raw_fd(),
                &mut headers,
                &messages,
                [None, None],
                [],
                MsgFlags::empty(),
            )?;
            sent.map(|message| message.bytes).sum()
        }
        WriteStyle::NonBlocking => return write_in_pieces(fd, bytes),
        WriteStyle::Splice => {
            let (reader, mut writer) = pipe()?;
            writer.write_all(bytes)?;
            splice(reader, None, fd, None, bytes.len(), SpliceFlags::empty())?
        }
    };
    ensure!(written == bytes.len(), "a write was cut short");
    Ok(())
}

fn write_in_pieces(fd: BorrowedFd, mut rest: &[u8]) -> Result<()> {
    io::ioctl_fionbio(fd, true)?;
    while !rest.is_empty() {
        match io::write(fd, rest) {
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None)?),
            written => rest = rest.split_at(written?).1,
        }
    }
    Ok(())
}
