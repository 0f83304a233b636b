//! Keeps a planned restart from letting a new server through.
//!
//! The last supervisor's probes stay attached and go on stopping servers, whose events wait in
//! their ring. The successor attaches its own, switches those off, and deals with what waits.

use std::{sync::Mutex, thread, time::Duration};

use bytemuck::try_pod_read_unaligned;
use guard_common::{Event, Moment, Process, RECORDS_VERSION, Restraint, State};
use guard_host::sync::lock;
use nix::unistd::Pid;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{
    probes::{InheritedProbes, PROBE_GRACE, Probes},
    sentinel::{Notice, Sentinel},
    stops,
    stops::RESTART_TIMEOUT,
    store::{Record, Store},
    target::Target,
};

/// Stored with the links and maps of probes that stay attached during a restart.
#[derive(Serialize, Deserialize)]
struct StoredProbes {
    records_version: u32,
    /// On the monotonic clock.
    stops_until: Duration,
    /// Events that had been read, of processes that are still held.
    postponed: Vec<bytes::Bytes>,
}

impl Record for StoredProbes {
    const KIND: &str = "set of probes";
}

/// The events of stopped processes that are left to the successor. `None` unless the supervisor is
/// handing over.
#[derive(Default)]
pub struct Postponed(Mutex<Option<Vec<Event>>>);

fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Passes the attached probes from one supervisor to the next.
pub struct ProbeHandover {
    pub probes: &'static Probes,
    pub store: &'static Store,
    pub sentinel: &'static Sentinel,
    pub postponed: Postponed,
}

impl ProbeHandover {
    /// Returns once the holds that were under way have been dealt with by `finish`.
    pub fn hand_over_probes(&self, finish: impl FnOnce()) {
        let stops_until = now() + RESTART_TIMEOUT;
        match self.probes.hand_over(stops_until) {
            Ok(contents) => {
                let record = StoredProbes {
                    records_version: RECORDS_VERSION,
                    stops_until,
                    postponed: Vec::new(),
                };
                self.store.put(0, &record, contents);
                *lock(&self.postponed.0) = Some(Vec::new());
            }
            Err(error) => {
                log::error!("servers that start during the restart go unguarded: {error:#}");
                self.probes.stop_intercepting();
            }
        }
        finish();
        let postponed = lock(&self.postponed.0).take().unwrap_or_default();
        self.store.amend::<StoredProbes>(0, |stored| {
            let bytes = |event| bytemuck::bytes_of(event).to_vec().into();
            stored.record.postponed = postponed.iter().map(bytes).collect();
        });
        if self.store.has::<StoredProbes>(0) {
            self.sentinel.tell(&Notice::HandedOver);
        }
    }

    /// Comes after this supervisor's probes intercept, and before their events are read. Says
    /// whether the last probes have covered the whole restart.
    pub fn take_over_holds(&self, dispatch: impl Fn(Event)) -> bool {
        let Some(stored) = self.store.get::<StoredProbes>(0) else {
            return false;
        };
        if stored.record.records_version != RECORDS_VERSION {
            continue_held(self.store);
            return false;
        }
        let is_in_time = now() < stored.record.stops_until;
        let taken = self.take_over(&InheritedProbes(stored.contents), &stored.record, dispatch);
        if let Err(error) = &taken {
            log::error!("cannot take over from the last probes: {error:#}");
            continue_held(self.store);
        }
        self.store.remove::<StoredProbes>(0);
        is_in_time && taken.is_ok()
    }

    fn take_over(
        &self,
        last: &InheritedProbes,
        stored: &StoredProbes,
        dispatch: impl Fn(Event),
    ) -> anyhow::Result<()> {
        let holds = last.holds()?;
        // They know the streams of a server that has moved them since its exec.
        for (pid, entry) in holds.processes.entries() {
            let is_news = |own: Process| {
                matches!(own.state, State::IGNORED | State::WATCHED) && own.stdin != entry.stdin
            };
            let pid = Pid::from_raw(pid as i32);
            if entry.state == State::WATCHED && self.probes.process(pid).is_none_or(is_news) {
                self.track(pid, entry);
            }
        }
        for record in waiting_events(last, stored)? {
            let Ok(event) = try_pod_read_unaligned::<Event>(&record) else {
                continue;
            };
            let pid = Pid::from_raw(event.pid as i32);
            if event.restraint != Restraint::STOPPED {
                if event.moment != Moment::FIRST_FRAME && event.restraint != Restraint::OBSERVING {
                    dispatch(event);
                }
            } else if holds.contains(event.pid) {
                // Both sets of probes have stopped one that came while both were attached.
                if !self.probes.is_held(pid) {
                    self.track(pid, event.process);
                    if event.moment == Moment::BIND {
                        self.probes.add_bind_hold(pid)?;
                    }
                    dispatch(event);
                }
                // The last sentinel continues whatever is still held there.
                holds.remove(event.pid);
            }
        }
        Ok(())
    }

    fn track(&self, pid: Pid, entry: Process) {
        if let Ok(target) = Target::bare(pid) {
            let _ = self.probes.add_entry(&target, entry);
        }
    }

    /// Leaves a held process to the successor, and says whether there is to be one.
    pub fn postpone(&self, event: &Event) -> bool {
        lock(&self.postponed.0)
            .as_mut()
            .map(|all| all.push(*event))
            .is_some()
    }
}

/// Switches the last probes off first, so that none comes later.
fn waiting_events(last: &InheritedProbes, stored: &StoredProbes) -> anyhow::Result<Vec<Vec<u8>>> {
    last.stop_nothing_more()?;
    thread::sleep(PROBE_GRACE);
    let postponed = stored.postponed.iter().map(|it| it.to_vec());
    Ok(postponed.chain(last.take_events()?).collect())
}

/// For when nobody will take over: ends the last probes, and continues what they have stopped.
pub fn continue_held(store: &Store) {
    let Some(stored) = store.get::<StoredProbes>(0) else {
        return;
    };
    let last = InheritedProbes(stored.contents);
    match waiting_events(&last, &stored.record) {
        Ok(records) => {
            let holds = last.holds();
            // An event of any release starts with these three fields.
            let start = |it: &Vec<u8>| try_pod_read_unaligned(it.get(..12)?).ok();
            for [_, restraint, pid] in records.iter().filter_map::<[u32; 3], _>(start) {
                if Restraint(restraint) == Restraint::STOPPED
                    && let Ok(target) = Target::bare(Pid::from_raw(pid as i32))
                {
                    stops::resume(&target, None);
                    // Or the last sentinel would continue it again, perhaps out of a later hold.
                    holds.iter().for_each(|holds| holds.remove(pid));
                }
            }
        }
        Err(error) => log::error!("cannot continue what the last probes have stopped: {error:#}"),
    }
    store.remove::<StoredProbes>(0);
}
