//! Which live processes have been confined, and which could not be. The kernel does not tell.

use std::{collections::BTreeMap, sync::Mutex};

use nix::unistd::Pid;
use procfs::process::Stat;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{process, sync::lock};

const MAX_ANCESTORS: usize = 64;

/// By pid and start time, which together are never used twice.
static RECORDS: Mutex<BTreeMap<(i32, u64), ConfineStatus>> = Mutex::new(BTreeMap::new());

/// What came of confining one process.
#[derive(Clone, Serialize, Deserialize)]
enum ConfineStatus {
    /// As this server, since this clock tick.
    Confined(String, u64),
    Unconfined(String),
}

/// The list of confined processes, as the next supervisor gets it.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    records: BTreeMap<(i32, u64), ConfineStatus>,
}

pub fn snapshot() -> Snapshot {
    let records = lock(&RECORDS).clone();
    Snapshot { records }
}

pub fn restore(snapshot: Snapshot) {
    lock(&RECORDS).extend(snapshot.records);
}

pub fn note_confined(pid: Pid, server: &str) {
    let (now, rate) = (clock_gettime(ClockId::Boottime), procfs::ticks_per_second());
    let tick = now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000;
    note(pid, ConfineStatus::Confined(server.into(), tick));
}

pub fn note_unconfined(pid: Pid, reason: &str) {
    note(pid, ConfineStatus::Unconfined(reason.into()));
}

fn note(pid: Pid, status: ConfineStatus) {
    let mut records = lock(&RECORDS);
    records.retain(|(pid, start), _| stat(*pid).is_some_and(|it| it.starttime == *start));
    records.extend(stat(pid.as_raw()).map(|it| ((it.pid, it.starttime), status)));
}

/// The server under whose rulesets a process runs, be they its own or inherited.
pub fn confined_as(pid: Pid) -> Option<String> {
    let records = lock(&RECORDS);
    if records.is_empty() || process::status(pid).ok()?.nonewprivs != Some(1) {
        return None;
    }
    let mut forked = u64::MAX;
    for process in std::iter::successors(stat(pid.as_raw()), |it| stat(it.ppid)).take(MAX_ANCESTORS)
    {
        // A child that is older than its parent's confinement has no part in it.
        if let Some(ConfineStatus::Confined(server, since)) =
            records.get(&(process.pid, process.starttime))
            && *since <= forked
        {
            return Some(server.clone());
        }
        forked = process.starttime;
    }
    None
}

pub fn why_unconfined(pid: Pid) -> Option<String> {
    let records = lock(&RECORDS);
    let start = (!records.is_empty())
        .then(|| stat(pid.as_raw()))??
        .starttime;
    match records.get(&(pid.as_raw(), start))? {
        ConfineStatus::Unconfined(reason) => Some(reason.clone()),
        ConfineStatus::Confined(..) => None,
    }
}

fn stat(pid: i32) -> Option<Stat> {
    process::stat(Pid::from_raw(pid)).ok()
}
