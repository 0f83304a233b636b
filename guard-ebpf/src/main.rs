//! The probes: BTF tracepoints that find servers, stop them and tap them, and the programs
//! for steering, egress and remote servers.
//!
//! Nothing of a process is read before it has passed the scope test.

#![no_std]
#![no_main]
// The target has atomic addition, which `core` offers for it in no other way.
#![feature(core_intrinsics)]
#![expect(internal_features)]

#[cfg(feature = "aarch64")]
mod aarch64;
mod accounts;
mod ancestry;
mod connections;
mod egress;
mod files;
mod first_frame;
mod hellos;
mod kernel;
mod launch;
mod listeners;
mod locate;
mod maps;
mod paths;
mod report;
mod steer;
mod tap;
mod track;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use guard_common::{State, cpu::number, syscalls};

use crate::kernel::{SavedRegisters, Socket, Task, TypedTask};

const EACCES: i64 = 13;

#[btf_tracepoint(function = "sched_process_exec")]
fn on_exec(_: BtfTracePointContext) -> i32 {
    if maps::in_scope() {
        egress::exec();
        track::exec(Task::current());
    }
    0
}

#[btf_tracepoint(function = "sched_process_fork")]
fn on_fork(context: BtfTracePointContext) -> i32 {
    if maps::in_scope() {
        let child = Task::at(context.arg(1));
        egress::fork(child);
        track::fork(Task::current(), child);
    }
    0
}

/// Has no scope test, so that a process which left the scope still loses its entry.
#[btf_tracepoint(function = "sched_process_exit")]
fn on_exit(_: BtfTracePointContext) -> i32 {
    track::exit();
    0
}

/// Runs in any context, so it goes by which sockets the maps know.
#[btf_tracepoint(function = "inet_sock_set_state")]
fn on_tcp_state(context: BtfTracePointContext) -> i32 {
    listeners::change_state(Socket::at(context.arg(0)), context.arg(1), context.arg(2));
    0
}

/// Runs after every syscall on the host, so the cheapest tests come first.
#[btf_tracepoint(function = "sys_exit")]
fn on_syscall(context: BtfTracePointContext) -> i32 {
    let registers = SavedRegisters::of_sys_exit(&context);
    let result: i64 = context.arg(1);
    let number = registers.number();
    if result == -EACCES {
        if maps::in_scope()
            && let Some(call) = registers.syscall(result as u64)
        {
            let [first, second, third, fourth] = call.args;
            files::report_file(number, first, second, third, fourth);
        }
        return 0;
    }
    let moved_bytes = result > 0 && syscalls::moves_bytes(number);
    if !(moved_bytes || (result >= 0 && syscalls::serves(number))) || !maps::in_scope() {
        return 0;
    }
    let thread = TypedTask::current();
    // No read of a file matters. Without the cast it is slow to tell one, and so only worth it for
    // a watched process, which mostly reads files until it reads its input.
    if number == number::READ
        && (kernel::has_cast() || track::was_watched(thread))
        && !thread.may_be_stream(registers.first_argument() as u32)
    {
        return 0;
    }
    let pid = kernel::current_pid();
    let Some(call) = registers.syscall(result as u64).filter(|_| pid != 0) else {
        return 0;
    };
    if !moved_bytes {
        let descriptor = call.args[0] as u32;
        match number {
            number::BIND => listeners::bound(pid, &call),
            number::LISTEN => listeners::listening(pid, descriptor),
            _ => connections::accepted(pid, descriptor, result as u32),
        }
        return 0;
    }
    connections::copy(pid, &call);
    let Some(process) = track::entry(pid) else {
        return 0;
    };
    if !kernel::has_cast() {
        track::note_latest(thread, process.state);
    }
    // One that is held gets here only if somebody else has continued it.
    if matches!(process.state, State::WATCHED | State::HELD) {
        first_frame::examine(pid, process, &call);
    }
    // A first frame that could not be held is the start of the tap.
    if process.state == State::TAPPED {
        tap::copy(process, &call);
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program in which this is reachable.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
