//! Follows TCP listeners from `bind` to their close, and notes who opens a connection.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{HashMap, LruHashMap},
    helpers::{bpf_get_current_comm, bpf_get_current_uid_gid},
    macros::btf_map,
};
use bytemuck::Zeroable;
use guard_common::{Caller, Change, Counter, MAX_LISTENERS, Moment, SocketEvent, State, Syscall};

use crate::{
    connections::{self, SOCKET_EVENTS},
    kernel::{self, Socket, Task},
    launch, maps, report, track,
};

const SYN_SENT: u32 = 2;
const FIN_WAIT1: u32 = 4;
const CLOSE: u32 = 7;
const LAST_ACK: u32 = 9;
const LISTEN: u32 = 10;

/// The supervisor adds the entries. One is 0 until its socket listens, and goes when that ends.
#[btf_map]
static LISTENING: HashMap<u64, u32, MAX_LISTENERS> = HashMap::new();

/// The process in scope that connected each socket.
#[btf_map]
static CALLERS: LruHashMap<u64, Caller, 4096> = LruHashMap::new();

#[inline(always)]
pub fn is_live(inode: u64) -> bool {
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is deleted.
    (LISTENING.get_ptr(inode)).is_some_and(|live| unsafe { *live } != 0)
}

#[inline(always)]
pub fn caller(inode: u64) -> Option<&'static Caller> {
    // SAFETY: as in `is_live`.
    CALLERS.get_ptr(inode).map(|caller| unsafe { &*caller })
}

#[inline(always)]
pub fn change_state(socket: Socket, old: u32, new: u32) {
    if new == LISTEN {
        if let Some(live) = LISTENING.get_ptr_mut(socket.inode()) {
            // SAFETY: as in `is_live`.
            unsafe { *live = 1 };
        }
    } else if old == LISTEN && new == CLOSE {
        if LISTENING.remove(socket.inode()).is_ok() {
            tell(Change::CLOSED, 0, 0);
        }
    } else if new == SYN_SENT {
        if maps::in_scope() {
            let caller = Caller {
                pid: kernel::current_pid(),
                uid: bpf_get_current_uid_gid() as u32,
                name: bpf_get_current_comm().unwrap_or_default(),
            };
            let _ = CALLERS.insert(socket.inode(), caller, BPF_ANY.into());
        }
    } else if matches!(new, FIN_WAIT1 | LAST_ACK | CLOSE) && connections::forget(socket.inode()) {
        tell(Change::ENDING, 0, 0);
    }
}

/// Holds what may be a named server, so that its port is steered before anyone can connect.
#[inline(always)]
pub fn bound(pid: u32, call: &Syscall) {
    let task = Task::current();
    if maps::enforcing()
        && task.socket(call.args[0] as u32).is_internet_stream()
        && launch::may_be_named(task)
        && let Some(process) = track::entry(pid)
        && process.state != State::HELD
    {
        report::hold(Moment::BIND, pid, process, call);
    }
}

#[inline(always)]
pub fn listening(pid: u32, descriptor: u32) {
    if Task::current().socket(descriptor).is_internet_stream() {
        tell(Change::LISTENING, pid, descriptor);
    }
}

#[inline(always)]
fn tell(change: Change, pid: u32, descriptor: u32) {
    let Some(mut record) = SOCKET_EVENTS.reserve(0) else {
        return maps::count(Counter::MISSED_EVENTS, 1);
    };
    record.write(SocketEvent {
        change,
        pid,
        descriptor,
        ..SocketEvent::zeroed()
    });
    record.submit(0);
}
