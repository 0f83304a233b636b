//! Looks for the first MCP request in what a process reads from its standard input.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use guard_common::{Flow, Prefilter, Process, Role, Sniff, Source, State, Syscall, WINDOW_BYTES};

use crate::{
    ancestry,
    kernel::{Task, User, repeat},
    locate::{self, FirstBuffer},
    report,
};

/// In a map rather than on the stack, so that the verifier does not follow every state.
#[repr(C)]
struct Scratch {
    window: [u8; WINDOW_BYTES],
    filter: Prefilter,
    first: FirstBuffer,
    fed: u64,
}

#[btf_map]
static SNIFF_SCRATCH: PerCpuArray<Scratch, 1> = PerCpuArray::new();

#[inline(always)]
pub fn examine(pid: u32, process: &mut Process, call: &Syscall) {
    // SAFETY: both pointers come from references.
    let found = unsafe { sniff_read(process, call) };
    if found != 0 {
        report::first_frame(pid, process, call, found == Sniff::Mcp as u32);
    }
}

/// A [`Sniff`] that is worth reporting, or 0. Exported, so that the verifier checks it once.
///
/// # Safety
///
/// Each pointer is null or valid as a reference.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn sniff_read(process: *mut Process, call: *const Syscall) -> u32 {
    // SAFETY: the caller's promise. The slot is this CPU's, and the kernel never runs this program
    // twice at once there.
    let (Some(process), Some(call), Some(scratch)) = (unsafe {
        let scratch = SNIFF_SCRATCH.get_ptr_mut(0).map(|it| &mut *it);
        (process.as_mut(), call.as_ref(), scratch)
    }) else {
        return 0;
    };
    if !locate::bytes(call, Flow::READ, process.stdin, &mut scratch.first.cursor) {
        return 0;
    }
    let task = Task::current();
    if process.role == Role::UNKNOWN {
        process.role = ancestry::role(task);
    }
    if matches!(process.role, Role::FILTER | Role::COPIER) && process.source != Source::CLIENT {
        if process.role == Role::COPIER && ancestry::source_of(task, process) != Source::PIPELINE {
            ancestry::note_copy(process.stdout);
        }
        return give_up(process);
    }
    // A shell's `read` takes a line byte by byte.
    let is_within_line = call.result == 1 && process.mid_line != 0;
    match sniff(process, scratch) {
        Sniff::Mcp => Sniff::Mcp as u32,
        Sniff::Possible if ancestry::source_of(task, process) != Source::PIPELINE => {
            Sniff::Possible as u32
        }
        Sniff::Headers => give_up(process),
        // A client may send pings for as long as it likes before its first call.
        Sniff::OtherRpc => 0,
        _ if is_within_line => 0,
        _ if process.reads_left <= 1 => give_up(process),
        _ => {
            process.reads_left -= 1;
            0
        }
    }
}

#[inline(always)]
fn give_up(process: &mut Process) -> u32 {
    if process.state == State::WATCHED {
        process.state = State::IGNORED;
    }
    0
}

#[inline(always)]
fn sniff(process: &mut Process, scratch: &mut Scratch) -> Sniff {
    if !scratch.first.copy_to(&mut scratch.window) {
        return Sniff::Nothing;
    }
    scratch.filter = Prefilter::new(process.mid_line != 0);
    scratch.fed = 0;
    repeat(scratch.first.len.min(WINDOW_BYTES as u64), |index| {
        let index = index as usize % WINDOW_BYTES;
        scratch.fed += 1;
        scratch.filter.feed(index, scratch.window[index])
    });
    let truncated = scratch.first.cursor.unreached() > scratch.fed;
    process.mid_line = u32::from(if truncated {
        User::read::<u8>(scratch.first.address + scratch.first.len - 1) != Some(b'\n')
    } else {
        scratch.filter.is_mid_line()
    });
    scratch.filter.result(truncated)
}
