//! Spliced sessions in the store, and how a successor takes them up.

use std::collections::HashMap;

use guard_common::{Process, State};
use guard_host::{
    identity::Identity,
    messages::{Handover, Presumption},
    process,
};
use nix::unistd::Pid;
use procfs::process::StatFlags;
use serde::{Deserialize, Serialize};

use super::{Interception, Session, Sessions, Spliced};
use crate::{
    splice::Descriptors,
    store,
    store::{Record, StoreEntry},
    target::{ProcessKey, Target},
};

/// The roles of the original and of the far end, from the client and from the server.
const ROLES: [[&str; 2]; 2] = [["input", "to_server"], ["output", "from_server"]];

/// A spliced session, as the next supervisor gets it.
#[derive(Serialize, Deserialize)]
pub struct StoredSession {
    process: ProcessKey,
    identity: Identity,
    /// The inodes of the server's input and output, before the splice and after.
    originals: [u64; 2],
    replacements: [u64; 2],
    /// What was taken from the server's memory, until the worker has dealt with it.
    first_bytes: [bytes::Bytes; 2],
    presumption: Presumption,
    joined_late: bool,
    recognised: bool,
}

impl Record for StoredSession {
    const KIND: &str = "session";
}

/// The probes' entry for each inode that leads to the relay, and for each session's own process.
#[derive(Default)]
pub struct Marks {
    by_inode: HashMap<u64, Process>,
    by_pid: HashMap<Pid, Process>,
}

impl Sessions {
    pub fn store_session(&self, id: u64, session: &Session) {
        let (
            Some(target),
            Interception::Relay {
                input: Some(input),
                output: Some(output),
                journal,
                handover,
            },
        ) = (&session.target, &session.interception)
        else {
            return;
        };
        let mut contents = store::contents([("journal", journal)]);
        for ([original, far], direction) in ROLES.into_iter().zip([input, output]) {
            contents.extend(store::contents([
                (original, &direction.original),
                (far, &direction.far),
            ]));
        }
        if !self.store.has_room_for(&contents) {
            let pid = target.pid;
            return log::warn!(
                "the descriptor store is full: a crash would end the session of process {pid}"
            );
        }
        let record = StoredSession {
            process: target.key(),
            identity: session.identity.clone(),
            originals: [target.stdin, target.stdout],
            replacements: [input.inode, output.inode],
            first_bytes: [&handover.from_client, &handover.from_server].map(|it| it.clone().into()),
            presumption: handover.presumption,
            joined_late: handover.joined_late,
            recognised: session.recognised,
        };
        self.store.put(id, &record, contents);
    }

    pub fn store_recognised(&self, id: u64) {
        self.store
            .amend(id, |StoreEntry::<StoredSession> { record, .. }| {
                (record.recognised, record.first_bytes) = (true, Default::default());
            });
    }

    /// The store's copies would keep EOF from getting through.
    pub(super) fn store_closed(&self, id: u64, from_client: bool) {
        let [input, output] = ROLES;
        let closed = if from_client { input } else { output };
        self.store.amend::<StoredSession>(id, |entry| {
            (entry.contents).retain(|role, _| !closed.contains(&role.as_str()));
        });
    }

    /// Comes after the probes follow forks and exits, and before they stop anything.
    pub fn restore_sessions(&self) -> Marks {
        let mut marks = Marks::default();
        for entry in self.store.all::<StoredSession>() {
            let (id, [stdin, stdout]) = (entry.id, entry.record.replacements);
            let Some(session) = session_of(entry) else {
                self.store.remove::<StoredSession>(id);
                continue;
            };
            let entry = Process {
                state: State::RELAYED,
                stream: id,
                ..Process::watched(session.identity.pid as u32, stdin, stdout, false)
            };
            marks.by_inode.extend([(stdin, entry), (stdout, entry)]);
            (marks.by_pid).extend(session.target.as_ref().map(|it| (it.pid, entry)));
            self.lock().insert(id, session);
        }
        if !marks.by_inode.is_empty() {
            let servers = marks.by_pid.keys().copied();
            servers.for_each(|pid| self.mark(pid, &marks));
            // A child that is born meanwhile inherits the mark, or is in the second listing.
            for _ in 0..2 {
                let mut unmarked = self.scope.processes();
                unmarked.retain(|pid| self.probes.process(*pid).is_none());
                unmarked.into_iter().for_each(|pid| self.mark(pid, &marks));
            }
        }
        marks
    }

    fn mark(&self, pid: Pid, marks: &Marks) {
        if let Ok(target) = Target::bare(pid)
            && let Some(entry) = marks.entry_for(pid)
        {
            let _ = self.probes.add_entry(&target, entry);
        }
    }

    /// A child may have inherited a mark and then run something else, unseen by the exec probe.
    pub fn drop_stale_marks(&self, marks: &Marks) {
        for (pid, entry) in self.probes.processes() {
            let is_restored = marks.by_inode.contains_key(&entry.stdin);
            if entry.state == State::RELAYED && is_restored && marks.entry_for(pid).is_none() {
                self.probes.remove(pid);
            }
        }
    }
}

impl Marks {
    /// As the probes would have it: a fork keeps the entry, and an exec only with either stream.
    fn entry_for(&self, pid: Pid) -> Option<Process> {
        let at = |number| self.by_inode.get(&crate::target::stream_at(pid, number)?);
        let anywhere = || {
            let stat = process::stat(pid).ok()?;
            (stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0).then_some(())?;
            let table = Descriptors::of(pid).ok()?;
            let mut streams = table.open.iter().filter(|it| it.is_stream());
            streams.find_map(|it| self.by_inode.get(&it.inode))
        };
        let own = self.by_pid.get(&pid);
        own.or_else(|| at(0))
            .or_else(|| at(1))
            .or_else(anywhere)
            .copied()
    }
}

/// `None` if the last supervisor had undone the splice, and died before it could say so.
fn session_of(
    StoreEntry {
        record, contents, ..
    }: StoreEntry<StoredSession>,
) -> Option<Session> {
    let [stdin, stdout] = record.originals;
    let target = (record.process.find()).map(|found| Target {
        stdin,
        stdout,
        ..found
    });
    if let Some(table) = target.as_ref().and_then(|it| Descriptors::of(it.pid).ok()) {
        let holds = |inodes: [u64; 2]| {
            inodes
                .iter()
                .any(|it| table.with_inode(*it).next().is_some())
        };
        if holds(record.originals) && !holds(record.replacements) {
            return None;
        }
    }
    let direction = |[original, far]: [&str; 2], inode| {
        Some(Spliced {
            original: contents.get(original)?.clone(),
            far: contents.get(far)?.clone(),
            inode,
        })
    };
    let ([input, output], [from_client, from_server]) = (ROLES, record.first_bytes.map(Vec::from));
    let interception = Interception::Relay {
        input: direction(input, record.replacements[0]),
        output: direction(output, record.replacements[1]),
        journal: contents.get("journal")?.clone(),
        handover: Handover {
            from_client,
            from_server,
            presumption: record.presumption,
            joined_late: record.joined_late,
            ..Handover::default()
        },
    };
    Some(Session {
        target,
        identity: record.identity,
        interception,
        recognised: record.recognised,
    })
}
