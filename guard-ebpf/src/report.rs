//! Stops a process and tells the supervisor.

use aya_ebpf::{
    helpers::{
        bpf_get_current_comm, bpf_get_current_uid_gid, bpf_ktime_get_ns, bpf_send_signal_thread,
    },
    programs::BtfTracePointContext,
};
use aya_log_ebpf::warn;
use guard_common::{Counter, Event, Moment, Process, Restraint, State, Syscall, stream_id};

use crate::{
    kernel::Task,
    maps::{self, EVENTS},
};

const SIGSTOP: u32 = 19;

/// The record is reserved before the signal is sent: a stop that nobody hears of would never end.
#[inline(never)]
pub fn hold(
    context: &BtfTracePointContext,
    moment: Moment,
    pid: u32,
    process: &mut Process,
    syscall: &Syscall,
) {
    let Some(mut record) = EVENTS.reserve(0) else {
        maps::count(Counter::MISSED_EVENTS, 1);
        warn!(
            context,
            "the control ring is full; process {} goes on unguarded", pid
        );
        return;
    };
    let task = Task::current();
    let restraint = restrain(task);
    // SAFETY: the helper has no precondition.
    process.stream = stream_id(unsafe { bpf_ktime_get_ns() }, pid);
    process.owner = pid;
    if restraint == Restraint::STOPPED {
        process.state = State::HELD;
    } else if moment == Moment::FIRST_FRAME {
        process.state = State::TAPPED;
    }
    record.write(Event {
        moment,
        restraint,
        pid,
        tid: task.tid(),
        uid: (bpf_get_current_uid_gid() as u32).into(),
        name: bpf_get_current_comm().unwrap_or_default(),
        process: *process,
        syscall: *syscall,
    });
    record.submit(0);
}

#[inline(always)]
fn restrain(task: Task) -> Restraint {
    if !maps::enforcing() {
        return Restraint::OBSERVING;
    }
    if task.is_traced() {
        return Restraint::TRACED;
    }
    if task.is_job() {
        return Restraint::JOB_CONTROL;
    }
    // Sent to this thread, so that it is this thread that cannot return to user space.
    // SAFETY: the helper has no precondition.
    match unsafe { bpf_send_signal_thread(SIGSTOP) } {
        0 => Restraint::STOPPED,
        _ => Restraint::UNSIGNALLED,
    }
}
