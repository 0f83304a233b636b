//! A process that may be a server: who it is, and the three things that can be done with it.

use std::os::fd::AsFd;

use guard_common::{Flow, Process, State};
use guard_engine::Launch;
use guard_host::{
    identity::{Identity, Naming},
    messages::{Handover, Order, Tapping},
};
use rustix::process::Signal;

use super::{
    Supervisor,
    lineage::Lineage,
    sessions::{Means, Session, Spliced},
    target::Target,
};
use crate::{
    splice,
    splice::{Descriptors, Error, Result, Seized, Swap, UnseenRead},
};

pub struct Candidate {
    pub target: Target,
    pub identity: Identity,
    pub naming: Naming,
    pub is_denied: bool,
    /// Its input comes from a client, and not from a shell's pipeline.
    pub has_client: bool,
    has_answered_before: bool,
}

impl Candidate {
    /// Whether it is a server whatever it reads.
    pub fn is_known(&self) -> bool {
        self.naming.is_program || self.has_answered_before
    }

    /// Whether it is installed from a package that is built on an MCP SDK and has MCP in its name.
    pub fn is_published_server(&self) -> bool {
        let is_installed = |word: &String| word.contains("node_modules/") || word.contains("/bin/");
        self.identity.depends_on_mcp_sdk
            && self.identity.sounds_like_a_server()
            && self.identity.words().iter().skip(1).any(is_installed)
    }

    /// Whether it may be a filter in a pipeline, such as one that reads a log.
    pub fn may_be_filter(&self) -> bool {
        !self.has_client && !self.is_known() && !self.is_published_server()
    }

    fn session(&self, means: Means) -> Session {
        Session {
            target: Some(self.target.clone()),
            identity: self.identity.clone(),
            means,
            recognised: false,
        }
    }
}

impl Supervisor {
    pub(super) fn examine(&self, target: &Target) -> Result<Candidate> {
        let lineage = Lineage::of(target, &Descriptors::of(target.pid)?, &self.scope)?;
        let identity = Identity::of(target.pid, &lineage.launchers, lineage.client)?;
        // What was read was read of this process only if it is still there.
        if target.has_exited() {
            return Err(Error::Gone);
        }
        Ok(self.candidate(target.clone(), identity, lineage.is_fed_by_client))
    }

    pub(super) fn candidate(
        &self,
        target: Target,
        identity: Identity,
        has_client: bool,
    ) -> Candidate {
        let policy = self.current_policy();
        let naming = identity.name_under(&policy);
        Candidate {
            is_denied: policy.launch(&naming.name) == Launch::Deny,
            has_answered_before: self.known_servers.contains(&identity),
            target,
            identity,
            naming,
            has_client,
        }
    }

    /// Fails if rules that go by its package could be missing from its session.
    pub(super) fn check_identified(&self, candidate: &Candidate) -> Result<()> {
        let failure = candidate
            .identity
            .lookup_failure_under(&self.current_policy());
        failure.map_or(Ok(()), |cause| Err(Error::Unidentified(cause.into())))
    }

    /// The checks that need no seize.
    pub(super) fn check_spliceable(&self, candidate: &Candidate) -> Result<()> {
        // The agent runs no syscalls with ids that the user lacks.
        if candidate.identity.is_setuid {
            return Err(Error::Setuid);
        }
        self.check_identified(candidate)?;
        self.admit_splice(&candidate.identity)
    }

    /// Puts the relay between a seized process and its client.
    pub(super) fn relay(
        &self,
        id: u64,
        candidate: &Candidate,
        seized: &mut Seized,
        read: Option<UnseenRead>,
        mut handover: Handover,
    ) -> Result<()> {
        self.check_spliceable(candidate)?;
        let target = &candidate.target;
        let table = Descriptors::of(target.pid)?;
        let journal = guard_host::memory_files::create_journal()?;
        let original_input = target.take(&table, target.stdin, Flow::READ)?;
        let original_output = target.take(&table, target.stdout, Flow::WRITE)?;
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
        splice::swap(seized, &*target.pidfd, &table, &swaps)?;

        // Its streams are the relay's now, and it must not act on its own copy of the message.
        let cut_write = read
            .map_or(Ok(()), |read| seized.rewind(read))
            .and_then(|()| seized.finish_cut_writes(&table, target.stdout));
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
        let means = Means::Relay {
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
        let session = candidate.session(means);
        self.keep_session(id, &session);
        seized.make_safe();
        self.open_session(id, session);
        Ok(())
    }

    /// Records a session whose traffic the probes already copy.
    pub(super) fn announce_tap(&self, id: u64, candidate: &Candidate, tapping: Tapping) {
        self.open_session(id, candidate.session(Means::Tap(tapping)));
    }

    /// Has the probes copy a process's traffic.
    pub(super) fn tap(&self, id: u64, candidate: &Candidate, tapping: Tapping) {
        if self.start_tap(&candidate.target, id) {
            self.announce_tap(id, candidate, tapping);
        }
    }

    pub(super) fn refuse_launch(&self, candidate: &Candidate, kill: bool) {
        self.refuse(&candidate.target, &candidate.identity, kill);
    }

    pub(super) fn refuse(&self, target: &Target, identity: &Identity, kill: bool) {
        if kill {
            target.signal(Signal::KILL);
        }
        let identity = Box::new(identity.clone());
        self.worker.tell(
            &Order::LaunchDenied {
                identity,
                killed: kill,
            },
            &[],
        );
    }

    /// Gives the probes an entry for a process, unless it exits first.
    pub(super) fn add_entry(&self, target: &Target, entry: Process) -> std::io::Result<()> {
        self.probes.insert(target.pid, entry)?;
        if target.has_exited() {
            self.probes.remove(target.pid);
        }
        Ok(())
    }
}
