//! Undoes a splice, so that the client and the server go on directly.
//!
//! No byte may be left between them: the relay stops reading from the client, the server reads what
//! it has been sent, and only then is it seized and its output drained.

use std::{
    os::fd::{AsFd, OwnedFd},
    thread,
    time::{Duration, Instant},
};

use guard_common::{Flow, Process, State};
use guard_host::messages::{Coverage, Presumption, Reply, Request, Tapping};
use nix::unistd::Pid;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{OFlags, fcntl_getfl, fcntl_setfl},
    io::retry_on_intr,
    pipe::PIPE_BUF,
};

use crate::{
    jobs::Jobs,
    policy::PolicyInForce,
    probes::Probes,
    sessions,
    sessions::{Interception, Session, Sessions},
    splice,
    splice::{Descriptors, Error, Result, Seized, Swap},
    target::Target,
    worker_link::WorkerLink,
};

const DEADLINE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// What the probes do with a process once its splice is undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterUnsplice {
    Tap,
    Ignore,
}

/// A stream of the relay's, and the original that goes back in its place.
struct OriginalStream {
    flow: Flow,
    inode: u64,
    original: OwnedFd,
}

/// A process that has the relay's streams: the server, or a child that inherited them.
struct Holder {
    target: Target,
    table: Descriptors,
    seized: Seized,
}

/// Gives servers their own streams back.
pub struct Unsplicer {
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub sessions: &'static Sessions,
}

impl Unsplicer {
    pub fn release(&self, id: u64, after: AfterUnsplice) {
        // A session whose server has gone ends by itself, and its last output is still judged.
        if self.holders(id).is_empty() {
            return;
        }
        if let Err(error) = self.undo_splice(id, after)
            && self.worker.ask(id, Request::Resume, DEADLINE) == Some(Reply::Done)
        {
            log::warn!("a splice could not be undone, so its session stays on the relay: {error}");
        }
    }

    fn undo_splice(&self, id: u64, after: AfterUnsplice) -> Result<()> {
        if self.holders(id).into_iter().any(splice::is_frozen) {
            return Err(Error::Frozen);
        }
        let deadline = Instant::now() + DEADLINE;
        self.expect_done(id, Request::Quiesce, deadline)?;
        let holders = loop {
            if let Some(holders) = self.seize_if_idle(id)? {
                break holders;
            }
            if Instant::now() > deadline {
                return Err(Error::Busy);
            }
            thread::sleep(RETRY_INTERVAL);
        };
        self.expect_done(id, Request::Drain, deadline)?;
        let originals = self.originals(id)?;
        // Taken now, because the relay ends the session as soon as its streams are swapped out.
        let tapped = self.as_tapped(id).ok_or(Error::Gone)?;
        let mut released = Vec::new();
        for mut holder in holders {
            match hand_back(&mut holder, &originals) {
                Ok(()) => released.push(holder),
                Err(Error::Gone) => {}
                Err(error) if released.is_empty() => return Err(error),
                Err(error) => log::warn!(
                    "process {} loses its server's streams: {error}",
                    holder.target.pid
                ),
            }
        }
        self.sessions.forget(id);
        self.follow_up(tapped, &released, after);
        Ok(())
    }

    fn expect_done(&self, id: u64, request: Request, deadline: Instant) -> Result<()> {
        match self.worker.ask(
            id,
            request,
            deadline.saturating_duration_since(Instant::now()),
        ) {
            Some(Reply::Done) => Ok(()),
            Some(_) => Err(Error::Gone),
            None => Err(Error::Busy),
        }
    }

    fn holders(&self, id: u64) -> Vec<Pid> {
        let entries = self.probes.processes().into_iter();
        let relayed =
            entries.filter(|(_, entry)| entry.state == State::RELAYED && entry.stream == id);
        relayed.map(|(pid, _)| pid).collect()
    }

    fn originals(&self, id: u64) -> Result<Vec<OriginalStream>> {
        let sessions = self.sessions.lock();
        let Some(Interception::Relay { input, output, .. }) =
            sessions.get(&id).map(|session| &session.interception)
        else {
            return Err(Error::Gone);
        };
        let directions = [(Flow::READ, input), (Flow::WRITE, output)].into_iter();
        let open = directions.filter_map(|(flow, direction)| Some((flow, direction.as_ref()?)));
        let mut originals = open
            .map(|(flow, direction)| {
                Ok(OriginalStream {
                    flow,
                    inode: direction.inode,
                    original: direction.original.try_clone()?,
                })
            })
            .collect::<Result<Vec<_>>>()?;
        originals.dedup_by_key(|stream| stream.inode);
        Ok(originals)
    }

    /// `None` if the server has input left to read, or is in the middle of a write.
    fn seize_if_idle(&self, id: u64) -> Result<Option<Vec<Holder>>> {
        let (pids, originals) = (self.holders(id), self.originals(id)?);
        if pids.iter().any(|pid| Seized::is_writing(*pid)) {
            return Ok(None);
        }
        let mut holders = Vec::new();
        for &pid in &pids {
            let seize = || {
                let (target, seized) = (Target::bare(pid)?, Seized::running(pid)?);
                let holder = Holder {
                    target,
                    seized,
                    table: Descriptors::of(pid)?,
                };
                complete_cut_writes(&holder, &originals).map(|()| holder)
            };
            match seize() {
                Ok(holder) => holders.push(holder),
                Err(Error::Gone) => {}
                Err(error) => return Err(error),
            }
        }
        let has_unread_input = |holder: &Holder| {
            let inputs = originals.iter().filter(|stream| stream.flow == Flow::READ);
            let mut ends = inputs.filter_map(|stream| {
                holder
                    .target
                    .take(&holder.table, stream.inode, Flow::READ)
                    .ok()
            });
            ends.any(|end| rustix::io::ioctl_fionread(end) != Ok(0))
        };
        let has_forked = self.holders(id).iter().any(|pid| !pids.contains(pid));
        Ok((!has_forked && !holders.iter().any(has_unread_input)).then_some(holders))
    }

    /// The session as it would be under the tap.
    fn as_tapped(&self, id: u64) -> Option<Session> {
        let sessions = self.sessions.lock();
        let session = sessions.get(&id)?;
        let presumption = match &session.interception {
            Interception::Relay { handover, .. } if !session.recognised => handover.presumption,
            _ => Presumption::Known,
        };
        Some(Session {
            target: session.target.clone(),
            identity: session.identity.clone(),
            interception: Interception::Tap(Tapping::new(Coverage::observe_mode(), presumption)),
            recognised: session.recognised,
        })
    }

    /// Tells the probes what to do with the processes, which are still seized.
    fn follow_up(&self, tapped: Session, holders: &[Holder], after: AfterUnsplice) {
        let Some(target) = &tapped.target else { return };
        let stream = sessions::new_id(target.pid);
        let state = if after == AfterUnsplice::Tap {
            State::TAPPED
        } else {
            State::IGNORED
        };
        for holder in holders {
            self.probes.update(
                holder.target.pid,
                Process {
                    state,
                    stream,
                    ..target.watched(true)
                },
            );
        }
        if after == AfterUnsplice::Tap {
            self.sessions.open_session(stream, tapped);
        }
    }

    /// Moves the spliced sessions whose mode is now observe to the tap.
    pub fn release_observed(&'static self) {
        let is_due = |session: &Session, needs_relay: bool| session.is_spliced() && !needs_relay;
        let observed = self.sessions.sessions_under(&self.policy.get(), is_due);
        self.release_each(observed, AfterUnsplice::Tap);
    }

    pub fn release_all(&'static self, after: AfterUnsplice) {
        self.release_each(self.sessions.sessions_where(Session::is_spliced), after);
    }

    fn release_each(&'static self, sessions: Vec<(u64, Pid)>, after: AfterUnsplice) {
        for (id, pid) in sessions {
            self.jobs.run(Some(pid), move || self.release(id, after));
        }
    }
}

/// A write that is making progress does not show as blocked, so the seize may have cut one short.
fn complete_cut_writes(holder: &Holder, originals: &[OriginalStream]) -> Result<()> {
    for &OriginalStream { inode, .. } in originals {
        holder
            .seized
            .extend_cut_writes(&holder.table, inode, |rest| {
                let end = holder.target.take(&holder.table, inode, Flow::WRITE);
                end.map_or(0, |end| write_until_deadline(&end, rest))
            })?;
    }
    Ok(())
}

/// Says how many bytes were written. `end` blocks, so each write is one that is sure to fit.
fn write_until_deadline(end: &OwnedFd, bytes: &[u8]) -> usize {
    let deadline = Instant::now() + DEADLINE;
    let write = |piece| {
        let left = deadline
            .checked_duration_since(Instant::now())?
            .try_into()
            .ok()?;
        let mut room = [PollFd::new(end, PollFlags::OUT)];
        let ready = retry_on_intr(|| poll(&mut room, Some(&left))).ok()?;
        (ready > 0).then(|| retry_on_intr(|| rustix::io::write(end, piece)).ok())?
    };
    bytes.chunks(PIPE_BUF).map_while(write).sum()
}

fn hand_back(
    Holder {
        target,
        table,
        seized,
    }: &mut Holder,
    originals: &[OriginalStream],
) -> Result<()> {
    let mut swaps = Vec::new();
    for stream in originals {
        let Some(current) = table.with_inode(stream.inode).next() else {
            continue;
        };
        // If the server has changed the flag, it would have done so on the original.
        let flags = fcntl_getfl(&stream.original)?;
        let wanted = (flags - OFlags::NONBLOCK) | (current.flags & OFlags::NONBLOCK);
        if wanted != flags {
            fcntl_setfl(&stream.original, wanted)?;
        }
        swaps.push(Swap {
            inode: stream.inode,
            replacement: stream.original.as_fd(),
        });
    }
    if swaps.is_empty() {
        Ok(())
    } else {
        splice::swap(seized, &*target.pidfd, table, &swaps)
    }
}
