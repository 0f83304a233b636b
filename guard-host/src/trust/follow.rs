//! Keeps a running agent's certificates fresh, and takes up what `trust` changes.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::{Roots, RootsEditor, Trust, roots::list_path};
use crate::policy_file::Watch;

const RETRY_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// Replaces each host's certificate that is due, and says when the next one will be.
///
/// It writes only in the state directory. Load the [`Trust`] again after it.
pub fn renew(state_dir: &Path, now: SystemTime) -> anyhow::Result<Option<SystemTime>> {
    let next_due = |roots: &Roots| roots.hosts.values().map(|root| root.renewal_due(now)).min();
    let due = next_due(&Roots::read(state_dir)?);
    if due.is_none_or(|due| due > now) {
        return Ok(due);
    }
    let mut editor = RootsEditor::open(state_dir)?;
    let mut hosts = editor.roots.hosts.clone();
    hosts.retain(|_, root| root.renewal_due(now) <= now);
    let outcomes = Vec::from_iter(hosts.keys().map(|host| editor.renew(host, now)));
    // Writing an unchanged list would wake `follow` again.
    if outcomes.iter().any(Result::is_ok) {
        editor.save()?;
    }
    outcomes.into_iter().collect::<anyhow::Result<()>>()?;
    Ok(next_due(&editor.roots))
}

/// Calls `on_change` before it returns, and then from a thread of its own after each renewal, `trust
/// install` and `trust remove`. If the list cannot be read, no host is inspected.
pub fn follow(state_dir: &Path, on_change: impl Fn(Trust) + Send + 'static) -> io::Result<()> {
    let timer = timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC)?;
    let state_dir = state_dir.to_owned();
    let refresh = move |timer: &OwnedFd| {
        let mut watch = Watch::new();
        watch.add(&list_path(&state_dir));
        let now = SystemTime::now();
        let due = renew(&state_dir, now).unwrap_or_else(|error| {
            log::error!("cannot renew the certificates of inspected hosts: {error:#}");
            Some(now + RETRY_INTERVAL)
        });
        set(timer, due);
        on_change(Trust::load(&state_dir).unwrap_or_else(|error| {
            log::error!("no remote host is inspected: {error:#}");
            Trust::default()
        }));
        watch
    };
    let mut watch = refresh(&timer);
    let spawned = thread::Builder::new().name("trust".into()).spawn(move || {
        loop {
            watch.wait(timer.as_fd());
            watch = refresh(&timer);
        }
    });
    spawned.map(drop)
}

/// The timer goes by the date, so a suspend does not delay it, and it fires if the date is set.
fn set(timer: &OwnedFd, due: Option<SystemTime>) {
    let since_1970 = due.and_then(|due| due.duration_since(SystemTime::UNIX_EPOCH).ok());
    let at = since_1970.and_then(|time| Timespec::try_from(time).ok());
    let setting = Itimerspec {
        it_interval: Timespec::default(),
        it_value: at.unwrap_or_default(),
    };
    let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
    match timerfd_settime(timer, flags, &setting) {
        // It is set all the same: the error only reports that the date has changed.
        Ok(_) | Err(rustix::io::Errno::CANCELED) => {}
        Err(error) => log::error!("cannot set the time of the next renewal: {error}"),
    }
}
