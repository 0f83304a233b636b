//! Continues a held process whose ancestors, such as `su`, may have stopped themselves with it.
//!
//! Such a parent sends its child SIGCONT as soon as it is continued. If that signal came late, it
//! would release the child from its next hold, unspliced. So parents go first.

use std::{
    thread,
    time::{Duration, Instant},
};

use guard_host::{process::stat, program::invocation::has};
use nix::unistd::Pid;
use rustix::process::Signal;

use crate::{probes::SUSPENDING_PARENTS, scope::Scope, target::Target};

/// For a process that is ready to run to get its turn.
const TIMEOUT: Duration = Duration::from_secs(2);

/// `is_held_again` tells whether the probes have stopped `target` anew since this call began.
pub fn resume(target: &Target, scope: &Scope, is_held_again: impl Fn() -> bool) {
    let parents = parents(target.pid, scope);
    if parents.is_empty() {
        return target.signal(Signal::CONT);
    }
    let line = std::iter::once(target).chain(&parents);
    let stopped: Vec<_> = line.take_while(|it| settles_stopped(it)).collect();
    if stopped.is_empty() {
        target.signal(Signal::CONT);
    }
    for process in stopped.into_iter().rev() {
        // Its parent has usually continued it by now.
        if state(process) == Some('T') && !is_held_again() {
            process.signal(Signal::CONT);
            if process.pid != target.pid {
                settles_stopped(process);
            }
        }
    }
    let target = target.clone();
    let _ = thread::Builder::new().spawn(move || continue_latecomers(&target, parents));
}

pub fn has_any(pid: Pid, scope: &Scope) -> bool {
    !parents(pid, scope).is_empty()
}

/// The unbroken line of parents above `pid`, nearest first.
fn parents(pid: Pid, scope: &Scope) -> Vec<Target> {
    let follows = |pid: &Pid| {
        scope.contains(*pid) && stat(*pid).is_ok_and(|it| has(SUSPENDING_PARENTS, &it.comm))
    };
    let ancestors = std::iter::successors(crate::target::parent(pid).ok(), |pid| {
        crate::target::parent(*pid).ok()
    });
    ancestors
        .take_while(follows)
        .filter_map(|pid| Target::bare(pid).ok())
        .collect()
}

/// Waits until the process has done what it was woken for, and tells whether it has stopped.
fn settles_stopped(process: &Target) -> bool {
    let start = Instant::now();
    while matches!(state(process), Some('R' | 'D')) && start.elapsed() < TIMEOUT {
        thread::sleep(Duration::from_micros(200));
    }
    state(process) == Some('T')
}

/// A parent that has not run yet may still react to a stop that has ended. Once they are all
/// asleep, a stop is their user's doing.
fn continue_latecomers(target: &Target, parents: Vec<Target>) {
    for pause_ms in [10, 50, 250, 1000, 4000] {
        thread::sleep(Duration::from_millis(pause_ms));
        if (parents.iter()).all(|it| !matches!(state(it), Some('R' | 'D' | 'T'))) {
            return;
        }
        for parent in &parents {
            if state(parent) == Some('T') && !matches!(state(target), Some('T' | 't')) {
                parent.signal(Signal::CONT);
            }
        }
    }
}

fn state(process: &Target) -> Option<char> {
    stat(process.pid).ok().map(|stat| stat.state)
}
