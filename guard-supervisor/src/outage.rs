//! Puts on record what was not guarded between two supervisors.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, SystemTime},
};

use guard_engine::{
    Mode,
    receipt::{Event, Subject},
    sanitised,
};
use guard_host::{identity::Identity, process, receipts};
use nix::unistd::Pid;
use rustix::time::{ClockId, clock_gettime};

use crate::{
    inherited::Inherited, listeners::Listeners, policy::PolicyInForce, sessions::Sessions,
    signer::Signer,
};

const MAX_NAMES: usize = 40;

/// A time in which no supervisor looked at new servers.
pub struct Outage {
    end: SystemTime,
    /// The sessions that its receipt counts.
    accounted_for: HashSet<u64>,
}

fn birth_time(pid: i32) -> Option<SystemTime> {
    let tick = process::stat(Pid::from_raw(pid)).ok()?.starttime;
    let since_boot = Duration::from_millis(tick * 1000 / procfs::ticks_per_second());
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    SystemTime::now()
        .checked_sub(uptime)?
        .checked_add(since_boot)
}

/// Writes the receipts that account for a restart.
pub struct OutageReport {
    pub inherited: &'static Inherited,
    pub signer: &'static Signer,
    pub policy: &'static PolicyInForce,
    pub sessions: &'static Sessions,
    pub listeners: &'static Listeners,
    pub last_outage: std::sync::OnceLock<Outage>,
}

impl OutageReport {
    /// `stored` has the ids of the sessions and listening servers that came from the store.
    /// `were_held` says that the last probes have stopped each new server throughout.
    pub fn end_outage(&self, stored: &HashSet<u64>, were_held: bool) {
        if self.inherited.restarts == 0 {
            return;
        }
        let policy = self.policy.get();
        let mut found = self.listeners.lock().known();
        let sessions = self.sessions.lock();
        found.extend(sessions.iter().map(|(id, it)| (*id, it.identity.clone())));
        drop(sessions);
        let new = found.iter().filter(|(id, _)| !stored.contains(id));
        let names = Vec::from_iter(new.map(|(_, it)| sanitised(&it.name_under(&policy).name)));
        let distinct = BTreeSet::from_iter(names.iter().map(|it| &**it));
        let listed = match Vec::from_iter(distinct.into_iter().take(MAX_NAMES)).join(", ") {
            none if none.is_empty() => none,
            list => format!(" ( {list} )"),
        };
        let time = |time| humantime::format_rfc3339_millis(time).to_string();
        let since = crate::outage_start::read(&self.inherited.outage)
            .map_or("an unknown time".into(), time);
        let end = SystemTime::now();
        let cause = match self.inherited.has_been_handed_over {
            true => "the agent was restarted",
            false => "the supervisor died",
        };
        let were_held = were_held && policy.uses_mode(Mode::Enforce);
        let effect = match were_held {
            true => "new servers waited, and nothing was observed,",
            false => "nothing new was guarded",
        };
        let words = format!(
            "{cause}; {effect} from {since} until {}; kept: {}; adopted: {}{listed}",
            time(end),
            stored.len(),
            names.len(),
        );
        log::info!("{words}");
        self.signer
            .record(receipts::note(Event::Gap, Subject::default()).saying(&words));
        let _ = rustix::fs::ftruncate(&self.inherited.outage, 0);
        let accounted_for = found.into_iter().map(|(id, _)| id).collect();
        if !were_held {
            self.last_outage
                .get_or_init(|| Outage { end, accounted_for });
        }
    }

    /// A server that nothing but its traffic gives away is found only after the outage's receipt.
    pub fn note_if_missed_in_outage(&self, id: u64, identity: &Identity) {
        if let Some(outage) = self.last_outage.get()
            && !outage.accounted_for.contains(&id)
            && birth_time(identity.pid).is_some_and(|born| born < outage.end)
        {
            let subject = Subject {
                server: Some(sanitised(&identity.name_under(&self.policy.get()).name)),
                user: Some(sanitised(&identity.user)),
                pid: Some(identity.pid),
                ..Subject::default()
            };
            let words = "it ran in the outage, and its earlier messages were not inspected";
            self.signer
                .record(receipts::note(Event::Gap, subject).saying(words));
        }
    }

    /// Whether servers may have started unseen before this supervisor did.
    pub fn has_left_a_gap(&self) -> bool {
        self.last_outage.get().is_some()
    }
}
