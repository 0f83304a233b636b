//! Holds a process at exec if its command line mentions a server that the policy names.
//!
//! The supervisor decides whether the mention means anything.

use aya_ebpf::{
    btf_maps::{PerCpuArray, lpm_trie::Key},
    helpers::bpf_get_current_uid_gid,
    macros::btf_map,
};
use bytemuck::Zeroable;
use guard_common::{ExecStop, Moment, NEEDLE_BYTES, Needle, Process, Role, Source, State, Syscall};

use crate::{
    ancestry,
    kernel::{Task, User, repeat},
    maps::{self, NEEDLES},
    report,
};

/// A program's name comes early. One named later is still caught at its first frame.
const SEARCHED_BYTES: usize = 1024;

#[repr(C)]
struct Scratch {
    text: [u8; SEARCHED_BYTES + NEEDLE_BYTES],
    key: Key<Needle>,
    found: ExecStop,
}

/// A slot for each of the two programs that search.
#[btf_map]
static LAUNCH_SCRATCH: PerCpuArray<Scratch, 2> = PerCpuArray::new();

#[inline(always)]
pub fn examine(task: Task, pid: u32, process: &mut Process) {
    let needed = if process.state == State::WATCHED {
        ExecStop::IF_PIPED
    } else {
        ExecStop::ALWAYS
    };
    let is_mentioned = maps::widest_exec_stop().0 >= needed.0 && mentions_server(task, needed, 0);
    if is_mentioned || is_out_of_reach(task, process) {
        report::hold(Moment::EXEC, pid, process, &Syscall::zeroed());
    }
}

/// Whether it is root's `guard-agent __SUBCOMMAND`. A new supervisor waits for such children before
/// it reads any event, so nobody would continue them.
#[inline(never)]
pub fn is_own_child(task: Task) -> bool {
    const START: [u8; 14] = *b"guard-agent\0__";
    bpf_get_current_uid_gid() as u32 == 0 && User::read(task.arguments().0) == Some(START)
}

/// Whether it may be a client's server and cannot be stopped at its first frame. The supervisor
/// then has the time that its runtime takes to start.
#[inline(always)]
fn is_out_of_reach(task: Task, process: &Process) -> bool {
    process.state == State::WATCHED
        && process.role == Role::RUNTIME
        && maps::enforcing()
        && ancestry::parent_sees_stop(task)
        && ancestry::source(task.parent()) == Source::CLIENT
}

#[inline(always)]
pub fn may_be_named(task: Task) -> bool {
    maps::widest_exec_stop() != ExecStop::NEVER && mentions_server(task, ExecStop::IF_PIPED, 1)
}

#[inline(never)]
fn mentions_server(task: Task, needed: ExecStop, slot: u32) -> bool {
    let Some(scratch) = LAUNCH_SCRATCH.get_ptr_mut(slot) else {
        return false;
    };
    // SAFETY: the slot is this CPU's, and the kernel never runs this program twice at once there.
    let scratch = unsafe { &mut *scratch };
    let (start, end) = task.arguments();
    let len = end.saturating_sub(start).min(SEARCHED_BYTES as u64);
    if !User::copy(start, len, &mut scratch.text) {
        return false;
    }
    // Needles are spelled like a command glob, with the freedom of Python's package names.
    repeat(len, |index| {
        let byte = &mut scratch.text[index as usize % SEARCHED_BYTES];
        *byte = match *byte {
            0 => b' ',
            b'_' => b'-',
            other => other.to_ascii_lowercase(),
        };
        true
    });
    scratch.found = ExecStop::NEVER;
    repeat(len, |index| {
        let index = index as usize % SEARCHED_BYTES;
        let left = len.saturating_sub(index as u64).min(NEEDLE_BYTES as u64);
        scratch.key.prefix_len = 8 * left as u32;
        scratch
            .key
            .data
            .copy_from_slice(&scratch.text[index..index + NEEDLE_BYTES]);
        if let Some(hold) = NEEDLES.get(&scratch.key) {
            scratch.found = *hold;
        }
        scratch.found.0 < needed.0
    });
    scratch.found.0 >= needed.0
}
