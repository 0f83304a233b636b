//! Stops a process and tells the supervisor.

use aya_ebpf::helpers::{
    bpf_get_current_comm, bpf_get_current_uid_gid, bpf_ktime_get_ns, bpf_send_signal_thread,
};
use guard_common::{
    Counter, Event, Moment, Process, Restraint, Role, Shortage, Source, State, Syscall, stream_id,
};

use crate::{
    ancestry,
    kernel::{Task, repeat},
    maps::{self, BIND_HOLDS, EVENTS, SHORTAGES, is_half_full},
};

const SIGSTOP: u32 = 19;
/// Some tens of microseconds.
const MAX_LOOKS_FOR_SIGNAL: u64 = 4096;

/// For an exec or a bind.
#[inline(always)]
pub fn hold(moment: Moment, pid: u32, process: &mut Process, syscall: &Syscall) {
    // SAFETY: both pointers come from references.
    unsafe { report_process(moment.0, pid, process, syscall, 0) };
}

#[inline(always)]
pub fn first_frame(pid: u32, process: &mut Process, read: &Syscall, has_mcp_word: bool) {
    // SAFETY: both pointers come from references.
    unsafe {
        report_process(
            Moment::FIRST_FRAME.0,
            pid,
            process,
            read,
            has_mcp_word.into(),
        )
    };
}

/// The record is reserved before the signal is sent: a stop that nobody hears of would never end.
/// Exported, so that the verifier checks it once.
///
/// # Safety
///
/// Each pointer is null or valid as a reference.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn report_process(
    moment: u32,
    pid: u32,
    process: *mut Process,
    syscall: *const Syscall,
    has_mcp_word: u32,
) -> u32 {
    // SAFETY: the caller's promise.
    let (Some(process), Some(syscall)) = (unsafe { (process.as_mut(), syscall.as_ref()) }) else {
        return 0;
    };
    let (moment, task) = (Moment(moment), Task::current());
    let source = ancestry::source_of(task, process);
    let mut restraint = restraint(task, moment, source, process.role);
    // A process that goes on can report again at once, so those get only half of the ring.
    if restraint != Restraint::STOPPED && is_half_full(&EVENTS) {
        return ring_full();
    }
    let Some(mut record) = EVENTS.reserve(0) else {
        return ring_full();
    };
    let parent_was_stopped = task.parent().is_stopped();
    if restraint == Restraint::STOPPED && stop_this_thread() == 0 {
        restraint = Restraint::UNSIGNALLED;
    }
    if moment == Moment::BIND {
        // After the signal, since the supervisor removes a mark before it continues the process.
        if restraint == Restraint::STOPPED {
            // There is room for every tracked process.
            let _ = BIND_HOLDS.insert(pid, 0, 0);
        }
    } else {
        // SAFETY: the helper has no precondition.
        process.stream = stream_id(unsafe { bpf_ktime_get_ns() }, pid);
        process.owner = pid;
        process.has_request = (has_mcp_word != 0 && source != Source::PIPELINE).into();
        process.joined_late |= u32::from(process.state == State::HELD);
        if restraint == Restraint::STOPPED {
            process.state = State::HELD;
        } else if moment == Moment::FIRST_FRAME {
            process.state = State::TAPPED;
        }
    }
    // SAFETY: ring memory is always initialised, and any bytes are a valid `Event`.
    let event: &mut Event = unsafe { record.assume_init_mut() };
    (event.moment, event.restraint, event.source) = (moment, restraint, source);
    (event.pid, event.tid) = (pid, task.tid());
    event.has_mcp_word = has_mcp_word as u16;
    event.parent_was_stopped = parent_was_stopped.into();
    event.uid = (bpf_get_current_uid_gid() as u32).into();
    event.name = bpf_get_current_comm().unwrap_or_default();
    (event.process, event.syscall) = (*process, *syscall);
    record.submit(0);
    maps::have_counters_read();
    0
}

/// The signal goes to this thread, so that it is this one that cannot return to user space. Zero if
/// it cannot be sent. Exported, so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn stop_this_thread() -> u32 {
    // SAFETY: the helper has no precondition.
    if unsafe { bpf_send_signal_thread(SIGSTOP) } != 0 {
        return 0;
    }
    // A preemptible kernel sends it from an interrupt, which the thread must not outrun.
    repeat(MAX_LOOKS_FOR_SIGNAL, |_| {
        !Task::current().has_pending(SIGSTOP)
    });
    1
}

#[inline(always)]
fn restraint(task: Task, moment: Moment, source: Source, role: Role) -> Restraint {
    if !maps::may_stop() {
        Restraint::OBSERVING
    } else if task.is_traced() {
        Restraint::TRACED
    } else if ancestry::parent_sees_stop(task) {
        Restraint::JOB_CONTROL
    } else if moment == Moment::FIRST_FRAME && source == Source::PIPELINE && role != Role::RUNTIME {
        Restraint::PIPELINE
    } else {
        Restraint::STOPPED
    }
}

#[inline(always)]
fn ring_full() -> u32 {
    report_shortage(Shortage::CONTROL_RING.0)
}

#[inline(always)]
pub fn table_full() {
    report_shortage(Shortage::PROCESS_TABLE.0);
}

/// Exported, so that the verifier checks it once. Such a function must return a number.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_shortage(shortage: u32) -> u32 {
    maps::count(Counter::MISSED_EVENTS, 1);
    if let Some(mut record) = SHORTAGES.reserve(0) {
        record.write(Shortage(shortage));
        record.submit(0);
    }
    0
}
