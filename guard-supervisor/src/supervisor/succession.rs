//! What a supervisor leaves for the next one beside its sessions, and the record of the outage.

use std::{
    collections::{BTreeSet, HashSet},
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use guard_engine::{
    Mode,
    receipt::{Event, Subject},
    safe,
};
use guard_host::{
    clock::unix_ms,
    confine::standing,
    identity::Identity,
    policy_file::{PolicySource, UserPolicy},
    process, receipts,
    sync::lock,
};
use nix::unistd::Pid;
use rustix::{
    process::{Signal, pidfd_send_signal},
    time::{ClockId, clock_gettime},
};
use serde::{Deserialize, Serialize};

use super::{
    Supervisor, store,
    store::{Contents, Record, Store},
    target::await_exit,
};

/// How long a worker whose link has closed gets to save its sessions.
pub const SAVE_PATIENCE: Duration = Duration::from_secs(8);
const MAX_NAMES: usize = 40;

/// With it goes the worker's pidfd.
#[derive(Serialize, Deserialize)]
struct KeptWorker {}

/// With it go the links that hold in an outage, and their map of which process is in which ward.
#[derive(Serialize, Deserialize)]
pub struct KeptHooks {}

impl Record for KeptWorker {
    const KIND: &str = "worker";
}

impl Record for KeptHooks {
    const KIND: &str = "set of hooks";
}

impl Record for PolicySource {
    const KIND: &str = "policy";
}

/// Its id is the user's.
impl Record for UserPolicy {
    const KIND: &str = "user's policy";
}

impl Record for standing::Snapshot {
    const KIND: &str = "list of confined processes";
}

pub struct Outage {
    end: SystemTime,
    /// The sessions that its receipt counts.
    accounted_for: HashSet<u64>,
}

/// Two workers must never read the same stream.
pub fn await_last_worker(store: &Store) {
    let kept = store.get::<KeptWorker>(0).into_iter();
    for pidfd in kept.flat_map(|it| it.contents.into_values()) {
        if !await_exit(&pidfd, SAVE_PATIENCE) {
            log::warn!("the last worker has not exited; killing it");
            let _ = pidfd_send_signal(&pidfd, Signal::KILL);
            await_exit(&pidfd, SAVE_PATIENCE);
        }
    }
}

/// Notes the time, unless an outage is under way.
pub fn begin_outage(file: &OwnedFd) {
    if outage_start(file).is_none() {
        let _ = rustix::io::pwrite(file, &unix_ms().to_le_bytes(), 0);
    }
}

fn outage_start(file: &OwnedFd) -> Option<SystemTime> {
    let millis = u64::from_le_bytes(*store::read_all(file).ok()?.first_chunk()?);
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

fn birth_time(pid: i32) -> Option<SystemTime> {
    let tick = process::stat(Pid::from_raw(pid)).ok()?.starttime;
    let since_boot = Duration::from_millis(tick * 1000 / procfs::ticks_per_second());
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    SystemTime::now()
        .checked_sub(uptime)?
        .checked_add(since_boot)
}

impl Supervisor {
    pub(super) fn keep_worker_process(&self, pidfd: &Arc<OwnedFd>) {
        (self.store).put(0, &KeptWorker {}, store::contents([("process", pidfd)]));
    }

    pub(super) fn keep_standings(&self) {
        // So that an older snapshot never replaces a newer.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        self.store.put(0, &standing::snapshot(), Contents::new());
    }

    /// The last supervisor's hooks end here, so this one's must be in place.
    pub(super) fn keep_hooks(&self) -> std::io::Result<()> {
        let mut contents = self.probes.lasting_links();
        contents.insert(
            "members".into(),
            self.probes.egress.members.descriptor()?.into(),
        );
        self.store.put(0, &KeptHooks {}, contents);
        Ok(())
    }

    pub(super) fn restore_records(&self) {
        if let Some(kept) = self.store.get(0) {
            standing::restore(kept.record);
        }
        for kept in self.store.all::<UserPolicy>() {
            let uid = kept.id as u32;
            (self.user_files.get()).inspect(|files| files.resume(uid, kept.record.clone()));
            lock(&self.user_policies).insert(uid, kept.record);
        }
    }

    /// `kept` has the ids of the sessions and listening servers that came from the store.
    /// `were_held` says that the last probes have stopped each new server throughout.
    pub(super) fn end_outage(&self, kept: &HashSet<u64>, were_held: bool) {
        if self.seat.restarts == 0 {
            return;
        }
        let policy = self.current_policy();
        let mut found = lock(&self.servers).known();
        let sessions = lock(&self.sessions);
        found.extend(sessions.iter().map(|(id, it)| (*id, it.identity.clone())));
        drop(sessions);
        let new = found.iter().filter(|(id, _)| !kept.contains(id));
        let names = Vec::from_iter(new.map(|(_, it)| safe(&it.name_under(&policy).name)));
        let distinct = BTreeSet::from_iter(names.iter().map(|it| &**it));
        let listed = match Vec::from_iter(distinct.into_iter().take(MAX_NAMES)).join(", ") {
            none if none.is_empty() => none,
            list => format!(" ( {list} )"),
        };
        let time = |time| humantime::format_rfc3339_millis(time).to_string();
        let since = outage_start(&self.seat.outage).map_or("an unknown time".into(), time);
        let end = SystemTime::now();
        let cause = match self.seat.has_been_handed_over {
            true => "the agent was restarted",
            false => "the supervisor died",
        };
        let were_held = were_held && policy.mode() == Mode::Enforce;
        let effect = match were_held {
            true => "new servers waited, and nothing was observed,",
            false => "nothing new was guarded",
        };
        let words = format!(
            "{cause}; {effect} from {since} until {}; kept: {}; adopted: {}{listed}",
            time(end),
            kept.len(),
            names.len(),
        );
        log::info!("{words}");
        (self.signer).record(receipts::note(Event::Gap, Subject::default()).saying(&words));
        let _ = rustix::fs::ftruncate(&self.seat.outage, 0);
        let accounted_for = found.into_iter().map(|(id, _)| id).collect();
        if !were_held {
            (self.last_outage).get_or_init(|| Outage { end, accounted_for });
        }
    }

    /// A server that nothing but its traffic gives away is found only after the outage's receipt.
    pub(super) fn note_if_missed_in_outage(&self, id: u64, identity: &Identity) {
        if let Some(outage) = self.last_outage.get()
            && !outage.accounted_for.contains(&id)
            && birth_time(identity.pid).is_some_and(|born| born < outage.end)
        {
            let subject = Subject {
                server: Some(safe(&identity.name_under(&self.current_policy()).name)),
                user: Some(safe(&identity.user)),
                pid: Some(identity.pid),
                ..Subject::default()
            };
            let words = "it ran in the outage, and its earlier messages were not inspected";
            (self.signer).record(receipts::note(Event::Gap, subject).saying(words));
        }
    }
}
