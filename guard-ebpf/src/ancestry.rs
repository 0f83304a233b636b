//! What kind of program a process runs, who set up its input, and whether its parent would see it
//! stop. The supervisor checks the first two again before it changes anything.
//!
//! Each function with a loop or many branches is exported, so that the verifier checks it once.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{LpmTrie, LruHashMap, lpm_trie::Key},
    macros::btf_map,
};
use guard_common::{PROGRAM_NAME_BYTES, Process, ProgramName, Role, Source};

use crate::kernel::{Task, repeat};

const MAX_ANCESTORS: u64 = 32;

/// The supervisor fills it.
#[btf_map]
static ROLES: LpmTrie<ProgramName, Role, 4096> = LpmTrie::new();

/// The inodes of the streams to which a copier passes on what a client sends.
#[btf_map]
static COPIES: LruHashMap<u64, u8, 4096> = LruHashMap::new();

#[inline(always)]
pub fn role(task: Task) -> Role {
    Role(role_of_task(task.address()))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn role_of_task(task: u64) -> u32 {
    let task = Task::at(task);
    let mut key = Key::new(8 * PROGRAM_NAME_BYTES as u32, ProgramName::default());
    task.copy_executable_name(&mut key.data);
    let mut role = ROLES.get(&key).copied();
    if role == Some(Role::MULTI_CALL) {
        task.copy_command_name(&mut key.data);
        role = ROLES.get(&key).copied();
    }
    role.unwrap_or(Role::OTHER).0
}

#[inline(always)]
pub fn note_copy(stream: u64) {
    // An LRU map makes room.
    let _ = COPIES.insert(stream, 0, BPF_ANY.into());
}

/// Never [`Source::UNKNOWN`].
#[inline(always)]
pub fn source_of(task: Task, process: &Process) -> Source {
    if COPIES.get_ptr(process.stdin).is_some() {
        Source::COPIED
    } else if process.source == Source::UNKNOWN {
        Source(source_of_stream(task.address(), process.stdin))
    } else {
        process.source
    }
}

/// The same for a task that may have no entry.
#[inline(always)]
pub fn source(task: Task) -> Source {
    Source(source_of_stream(task.address(), task.stream_inode(0)))
}

/// Launchers pass their own input down, so the nearest ancestor with another has set this one up.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn source_of_stream(task: u64, stream: u64) -> u32 {
    let mut ancestor = Task::at(task);
    repeat(MAX_ANCESTORS, |_| {
        ancestor = ancestor.parent();
        ancestor.stream_inode(0) == stream
    });
    if stream == 0 || role(ancestor).is_shell() {
        Source::PIPELINE.0
    } else {
        Source::CLIENT.0
    }
}

#[inline(always)]
pub fn parent_sees_stop(task: Task) -> bool {
    is_stop_seen(task.address()) != 0
}

/// A parent passes the stop up to its own parent.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_stop_seen(task: u64) -> u32 {
    let (mut task, mut is_seen) = (Task::at(task), false);
    repeat(MAX_ANCESTORS, |_| {
        let (parent, role) = (task.parent(), role(task.parent()));
        // An interactive shell ignores SIGTERM.
        let sees_any = role == Role::FISH
            || (role == Role::ZSH && (parent.is_bare_fork() || parent.ignores_sigterm()));
        is_seen = sees_any || is_job(task, parent, role);
        task = parent;
        !is_seen && role == Role::SUSPENDS_WITH_CHILD
    });
    is_seen.into()
}

/// Having a terminal or a process group of its own is not enough: real servers have both.
#[inline(always)]
fn is_job(task: Task, parent: Task, parent_role: Role) -> bool {
    let group = task.process_group();
    group != parent.process_group()
        && (task.foreground_group() == group
            || (parent_role.is_shell() && task.session() == parent.session()))
}
