//! Tells a client why its server is about to be killed.
//!
//! The process stays seized, so none of its code runs. Root copies its input unread to the worker,
//! and has the process write what the worker answers.

use std::{
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use guard_common::Flow;
use guard_engine::{Refusal, StartAnswers};
use guard_host::{
    first_request,
    messages::{Reply, Request},
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    sessions,
    splice::{self, Descriptors, Result, Seized},
    target::Target,
    worker_link::WorkerLink,
};

const WORKER_TIMEOUT: Duration = Duration::from_secs(1);
/// Input that has been copied stays readable, so no event tells of more.
const PEEK_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

/// A process that is seized, with what it has already read of its input.
pub struct Stopped<'a> {
    pub seized: &'a mut Seized,
    pub first_read: &'a [u8],
}

impl<'a> Stopped<'a> {
    pub fn at_exec(seized: &'a mut Seized) -> Self {
        let first_read = &[];
        Self { seized, first_read }
    }
}

/// Writes the refusal to the process's standard error, and in answer to its client's requests.
pub fn explain(
    worker: &WorkerLink,
    target: &Target,
    Stopped { seized, first_read }: Stopped<'_>,
    refusal: &Refusal,
) -> Result<()> {
    // If the agent dies during the wait, the process must not run on.
    seized.make_fragile();
    if let Err(error) = splice::tell(seized, 2, (refusal.text() + "\n").as_bytes()) {
        log::debug!(
            "process {} has no usable standard error: {error}",
            target.pid
        );
    }
    let table = Descriptors::of(target.pid)?;
    let mut outputs = table.with_inode(target.stdout);
    let Some(output) = outputs.find(|open| open.is_stream() && open.writes()) else {
        return Ok(());
    };
    let stream = target.take(&table, target.stdin, Flow::READ).ok();
    let deadline = Instant::now() + first_request::TIMEOUT;
    let (mut input_bytes, mut written_bytes, mut has_ended) = (0, 0, stream.is_none());
    loop {
        let waiting = stream.as_ref().map(|stream| splice::peek(stream.as_fd()));
        let input = [first_read, &waiting.transpose()?.unwrap_or_default()].concat();
        if input.len() > input_bytes {
            input_bytes = input.len();
            let Some(StartAnswers { lines, are_final }) = ask(worker, target, input, refusal)
            else {
                return Ok(());
            };
            let unwritten = lines.get(written_bytes..).unwrap_or_default();
            for line in unwritten.split_inclusive(|byte| *byte == b'\n') {
                splice::tell(seized, output.number, line)?;
            }
            written_bytes = lines.len();
            has_ended |= are_final;
        }
        if has_ended {
            return Ok(());
        }
        has_ended = stream.as_ref().is_none_or(closes_soon) || Instant::now() > deadline;
    }
}

fn ask(
    worker: &WorkerLink,
    target: &Target,
    input: Vec<u8>,
    refusal: &Refusal,
) -> Option<StartAnswers> {
    let refusal = refusal.clone();
    let request = Request::Refusal { input, refusal };
    match worker.ask(sessions::new_id(target.pid), request, WORKER_TIMEOUT)? {
        Reply::Refusal(answers) => Some(answers),
        _ => None,
    }
}

/// Waits for one interval, and says whether the writer has closed the stream.
fn closes_soon(stream: &OwnedFd) -> bool {
    let mut watched = [PollFd::new(stream, PollFlags::RDHUP)];
    poll(&mut watched, Some(&PEEK_INTERVAL)).is_ok_and(|ready| ready > 0)
}
