//! Keeps an entry for each process in scope, through exec, fork and exit.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_NOEXIST},
    btf_maps::PerCpuArray,
    macros::btf_map,
};
use guard_common::{Process, Source, State, UpkeepReason};

use crate::{
    accounts, ancestry, connections, egress,
    kernel::{self, Task, TypedTask},
    launch,
    maps::{self, BIND_HOLDS, FOLLOWED, PROCESSES},
    report,
};

/// The thread that last moved bytes on this CPU if its process was watched, and otherwise 0.
#[btf_map]
static LATEST_WATCHED: PerCpuArray<u64, 1> = PerCpuArray::new();

#[inline(always)]
pub fn exec(task: Task) {
    let pid = kernel::current_pid();
    if pid == 0 {
        return;
    }
    let mut fresh = Process::watched(pid, task.stream_inode(0), task.stream_inode(1), false);
    if let Some(known) = maps::process(pid) {
        // A helper that shares a server's streams is part of that server's session. But what a
        // tapped process starts may be a server that can be enforced.
        let has_session =
            known.state == State::RELAYED || (known.state == State::TAPPED && !maps::enforcing());
        if has_session && (known.stdin == fresh.stdin || known.stdout == fresh.stdout) {
            return;
        }
        // A shell may become the last command of its own pipeline, which leaves no ancestor to ask.
        let is_from_pipeline = if known.stdin == fresh.stdin {
            known.source == Source::PIPELINE
        } else {
            known.role.is_shell()
        };
        if is_from_pipeline {
            fresh.source = Source::PIPELINE;
        }
    }
    fresh.role = ancestry::role(task);
    let is_own = launch::is_own_child(task);
    if is_own {
        fresh.state = State::IGNORED;
    }
    if !maps::store(pid, &fresh, BPF_ANY) {
        report::table_full();
    } else if !is_own && let Some(process) = maps::process(pid) {
        launch::examine(task, pid, process);
    }
}

#[inline(always)]
pub fn fork(parent: Task, child: Task) {
    if connections::is_serving(kernel::current_pid()) {
        connections::start_serving(child.pid());
    }
    pass_on_lead(child);
    let Some(inherited) = maps::process(kernel::current_pid()) else {
        return;
    };
    let pid = child.pid();
    // The child of an ignored process gets its entry when it first reads or execs.
    if pid == parent.pid() || matches!(inherited.state, State::IGNORED | State::HELD) {
        return;
    }
    if !maps::store(pid, inherited, BPF_ANY) {
        report::table_full();
    }
}

#[inline(never)]
fn pass_on_lead(child: Task) {
    // SAFETY: a value that is deleted meanwhile stays valid memory until the program ends.
    let followed = (FOLLOWED.get_ptr(kernel::current_pid())).map(|input| unsafe { *input });
    if followed.is_some_and(|input| FOLLOWED.insert(child.pid(), input, BPF_ANY.into()).is_err()) {
        report::table_full();
    }
}

#[inline(always)]
pub fn exit() {
    let pid = kernel::current_pid();
    let state = maps::process(pid).map(|process| process.state);
    let is_lead = FOLLOWED.get_ptr(pid).is_some();
    let is_tracked = state.is_some()
        || is_lead
        || BIND_HOLDS.get_ptr(pid).is_some()
        || accounts::is_charged(pid)
        || connections::is_serving(pid)
        || egress::is_member(pid);
    if is_tracked && Task::current().is_last_thread() {
        accounts::refund(pid);
        connections::stop_serving(pid);
        egress::leave(pid);
        // Failure means that the supervisor has just deleted it.
        let _ = PROCESSES.remove(pid);
        let _ = BIND_HOLDS.remove(pid);
        if is_lead && FOLLOWED.remove(pid).is_ok() {
            maps::request_upkeep(UpkeepReason::EXIT);
        }
        if matches!(state, Some(State::WATCHED | State::TAPPED)) {
            maps::have_counters_read();
        }
    }
}

/// The current process's entry, made now if its exec was before the agent or outside the scope.
#[inline(always)]
pub fn entry(pid: u32) -> Option<&'static mut Process> {
    if pid == 0 {
        return None;
    }
    maps::process(pid).or_else(|| {
        adopt(pid);
        maps::process(pid)
    })
}

#[inline(always)]
pub fn note_latest(thread: TypedTask, state: State) {
    let address = (state == State::WATCHED).then(|| thread.address());
    if let Some(latest) = LATEST_WATCHED.get_ptr_mut(0) {
        // SAFETY: the pointer is this CPU's slot, and the program cannot migrate.
        unsafe { *latest = address.unwrap_or(0) };
    }
}

/// A guess that spares a look-up. If it is wrong, a missing entry is made at the process's next
/// write, or its next read of a pipe or a socket.
#[inline(always)]
pub fn was_watched(thread: TypedTask) -> bool {
    LATEST_WATCHED
        .get(0)
        .is_some_and(|latest| *latest == thread.address())
}

#[inline(never)]
fn adopt(pid: u32) {
    let task = Task::current();
    let found = Process::watched(pid, task.stream_inode(0), task.stream_inode(1), true);
    // Another thread may have got there first.
    if !maps::store(pid, &found, BPF_NOEXIST) && maps::process(pid).is_none() {
        report::table_full();
    }
}
