//! Makes a command's own standard streams usable by the relay, whatever they are.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    thread::{self, JoinHandle},
    time::Instant,
};

use guard_common::Flow;
use guard_engine::{Refusal, StartAnswers};
use guard_host::{descriptor::reopen, first_request};
use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags, poll},
    fs::{OFlags, fcntl_setfl},
};

/// A descriptor that never blocks and, for a file or a terminal, the thread that copies to it.
pub fn open(stream: BorrowedFd<'_>, flow: Flow) -> io::Result<(OwnedFd, Option<JoinHandle<()>>)> {
    if let Ok(direct) = reopen(stream, flow) {
        return Ok((direct, None));
    }
    through_pipe(stream, flow).map(|(ours, copier)| (ours, Some(copier)))
}

/// A pipe that never blocks, and the thread that copies between it and the stream.
pub fn through_pipe(stream: BorrowedFd<'_>, flow: Flow) -> io::Result<(OwnedFd, JoinHandle<()>)> {
    let (outside, (reader, writer)) = (stream.try_clone_to_owned()?, io::pipe()?);
    let (ours, from, to): (OwnedFd, OwnedFd, OwnedFd) = if flow == Flow::READ {
        (reader.into(), outside, writer.into())
    } else {
        (writer.into(), reader.into(), outside)
    };
    fcntl_setfl(&ours, OFlags::NONBLOCK)?;
    // An error ends the copy, which the relay sees as the end of the stream.
    let copier = thread::spawn(move || drop(copy(&from.into(), &to.into())));
    Ok((ours, copier))
}

/// Unlike `io::copy`, it waits on a descriptor that someone else has made non-blocking.
fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let len = patiently(from, PollFlags::IN, || from.read(&mut buffer))?;
        let Some(mut rest @ [_, ..]) = buffer.get(..len) else {
            return Ok(());
        };
        while !rest.is_empty() {
            let written = patiently(to, PollFlags::OUT, || to.write(rest))?;
            rest = rest.get(written..).unwrap_or_default();
        }
    }
}

fn patiently(
    file: impl AsFd,
    ready: PollFlags,
    mut attempt: impl FnMut() -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&file, ready)], None))?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            other => return other,
        }
    }
}

/// Answers the client of a server that is not let start, so that it can show the reason.
pub fn refuse_first_requests(refusal: &Refusal) -> io::Result<()> {
    const MAX_INPUT_BYTES: usize = 64 * 1024;
    let (stdin, mut stdout) = (io::stdin(), io::stdout());
    if stdin.is_terminal() {
        return Ok(());
    }
    let deadline = Instant::now() + first_request::TIMEOUT;
    let (mut input, mut written_bytes) = (Vec::with_capacity(MAX_INPUT_BYTES), 0);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let left = left.try_into().map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&left))? == 0
            || rustix::io::read(&stdin, spare_capacity(&mut input))? == 0
        {
            break;
        }
        let StartAnswers { lines, are_final } = refusal.answer_start(&input);
        stdout.write_all(lines.get(written_bytes..).unwrap_or_default())?;
        written_bytes = lines.len();
        if are_final || input.len() >= MAX_INPUT_BYTES {
            break;
        }
    }
    stdout.flush()
}
