//! Puts the relay between a server and its client, or has the probes copy its traffic.

mod retries;

use std::os::fd::AsFd;

use guard_common::{Flow, Process, State};
use guard_host::messages::{Handover, Tapping};
use rustix::process::Signal;

use crate::{
    candidate::{Candidate, Examiner},
    jobs::Jobs,
    policy::PolicyInForce,
    probes::Probes,
    sessions::{Interception, Session, Sessions, Spliced},
    splice,
    splice::{Descriptors, Error, Result, Seized, Swap, UnseenRead},
};

/// Starts the interception of a session.
pub struct Splicer {
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub policy: &'static PolicyInForce,
    pub sessions: &'static Sessions,
    pub examiner: &'static Examiner,
    pub retries: retries::Retries,
}

impl Splicer {
    /// The checks that need no seize.
    pub fn check_spliceable(&self, candidate: &Candidate) -> Result<()> {
        // The agent runs no syscalls with ids that the user lacks.
        if candidate.identity.is_setuid {
            return Err(Error::Setuid);
        }
        self.examiner.check_identified(candidate)?;
        self.sessions.admit_splice(&candidate.identity)
    }

    /// Puts the relay between a seized process and its client.
    pub fn relay(
        &self,
        id: u64,
        candidate: &Candidate,
        seized: &mut Seized,
        handover: Handover,
    ) -> Result<()> {
        let table = Descriptors::of(candidate.target.pid)?;
        self.relay_from(id, candidate, seized, &table, None, handover)
    }

    /// The same with a `table` that was read since the seize, and a `read` that is to be undone.
    pub fn relay_from(
        &self,
        id: u64,
        candidate: &Candidate,
        seized: &mut Seized,
        table: &Descriptors,
        read: Option<UnseenRead>,
        mut handover: Handover,
    ) -> Result<()> {
        self.check_spliceable(candidate)?;
        let target = &candidate.target;
        let journal = guard_host::memory_files::create_journal()?;
        let original_input = target.take(table, target.stdin, Flow::READ)?;
        let original_output = target.take(table, target.stdout, Flow::WRITE)?;
        let input = splice::lookalike(original_input.as_fd(), Flow::READ)?;
        let output = if target.stdin != target.stdout {
            splice::lookalike(original_output.as_fd(), Flow::WRITE)?
        } else if guard_host::sys::peer_pid(&original_input).is_some() {
            splice::Pair {
                near: input.near.try_clone()?,
                far: input.far.try_clone()?,
            }
        } else {
            return Err(Error::UnsupportedStream);
        };
        let (stdin, stdout) = (
            rustix::fs::fstat(&input.near)?.st_ino,
            rustix::fs::fstat(&output.near)?.st_ino,
        );
        let mut swaps = vec![
            Swap {
                inode: target.stdin,
                replacement: input.near.as_fd(),
            },
            Swap {
                inode: target.stdout,
                replacement: output.near.as_fd(),
            },
        ];
        swaps.dedup_by_key(|swap| swap.inode);
        // Half spliced, it would act on a message that nobody has judged.
        seized.make_fragile();
        splice::swap(seized, &*target.pidfd, table, &swaps)?;

        // Its streams are the relay's now, and it must not act on its own copy of the message.
        let cut_write = read
            .map_or(Ok(()), |read| seized.rewind(read))
            .and_then(|()| seized.finish_cut_writes(table, target.stdout));
        handover.from_server = cut_write.inspect_err(|_| target.signal(Signal::KILL))?;
        handover.joined_late |= !handover.from_server.is_empty();
        let relayed = Process {
            state: State::RELAYED,
            stream: id,
            stdin,
            stdout,
            ..target.watched(false)
        };
        self.probes.update(target.pid, relayed);
        let interception = Interception::Relay {
            input: Some(Spliced {
                original: original_input.into(),
                far: input.far.into(),
                inode: stdin,
            }),
            output: Some(Spliced {
                original: original_output.into(),
                far: output.far.into(),
                inode: stdout,
            }),
            journal: journal.into(),
            handover,
        };
        let session = session_of(candidate, interception);
        self.sessions.store_session(id, &session);
        seized.make_safe();
        self.sessions.open_session(id, session);
        Ok(())
    }

    /// Records a session whose traffic the probes already copy.
    pub fn announce_tap(&self, id: u64, candidate: &Candidate, tapping: Tapping) {
        self.sessions
            .open_session(id, session_of(candidate, Interception::Tap(tapping)));
    }

    /// Has the probes copy a process's traffic.
    pub fn tap(&self, id: u64, candidate: &Candidate, tapping: Tapping) {
        if self.probes.start_tap(&candidate.target, id) {
            self.announce_tap(id, candidate, tapping);
        }
    }
}

fn session_of(candidate: &Candidate, interception: Interception) -> Session {
    Session {
        target: Some(candidate.target.clone()),
        identity: candidate.identity.clone(),
        interception,
        recognised: false,
    }
}
