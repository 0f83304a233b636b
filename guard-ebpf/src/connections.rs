//! The socket tap: picks out the accepted connections that may carry MCP, and copies them.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{HashMap, LruHashMap, PerCpuArray, RingBuf},
    helpers::bpf_ktime_get_ns,
    macros::btf_map,
};
use bytemuck::Zeroable;
use guard_common::{
    Change, Connection, Counter, Flow, Interest, Listener, MAX_LISTENERS, Phase, SlotAddress,
    SocketEvent, Syscall, is_mcp_marker, starts_request, stream_id, syscalls,
};

use crate::{
    kernel::{Task, User, repeat},
    locate::{self, FirstBuffer},
    maps, tap,
};

const SEARCHED_BYTES: usize = 1024;
/// How much of a connection is copied while its server has not shown that it serves MCP.
const TRIAL_BYTES: u64 = 4 << 20;

/// The processes that may hold an accepted connection. No other's descriptors are looked at.
#[btf_map]
static SERVING: HashMap<u32, u32, 8192> = HashMap::new();

#[btf_map]
static LISTENERS: HashMap<u64, Listener, MAX_LISTENERS> = HashMap::new();

/// No tracepoint tells of a Unix socket's close, so old entries have to give way.
#[btf_map]
static CONNECTIONS: LruHashMap<u64, Connection, 16_384> = LruHashMap::new();

/// Apart from the control ring, so that a flood of connections cannot crowd out a stop.
#[btf_map]
pub static SOCKET_EVENTS: RingBuf<SocketEvent, { 256 * 1024 }> = RingBuf::new();

/// The sources of the relay's connections that the server has yet to accept.
#[btf_map]
static RELAYED: LruHashMap<SlotAddress, u32, 4096> = LruHashMap::new();

/// In a map rather than on the stack, so that the verifier does not follow every state.
#[repr(C)]
struct Scratch {
    window: [u8; SEARCHED_BYTES],
    first: FirstBuffer,
    recent: u64,
}

#[btf_map]
static HTTP_SCRATCH: PerCpuArray<Scratch, 1> = PerCpuArray::new();

#[inline(always)]
pub fn is_serving(pid: u32) -> bool {
    SERVING.get_ptr(pid).is_some()
}

#[inline(always)]
pub fn start_serving(pid: u32) {
    if !is_serving(pid) && SERVING.insert(pid, 1, BPF_ANY.into()).is_err() {
        maps::count(Counter::MISSED_EVENTS, 1);
    }
}

#[inline(always)]
pub fn stop_serving(pid: u32) {
    let _ = SERVING.remove(pid);
}

/// Says whether the tap has ever copied it.
#[inline(always)]
pub fn forget(inode: u64) -> bool {
    let Some(connection) = CONNECTIONS.get_ptr(inode) else {
        return false;
    };
    // SAFETY: as in `listener`.
    let stream = unsafe { (*connection).stream };
    let _ = CONNECTIONS.remove(inode);
    stream != 0
}

#[inline(always)]
fn listener(inode: u64) -> Listener {
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is deleted.
    (LISTENERS.get_ptr(inode)).map_or(Listener::zeroed(), |known| unsafe { *known })
}

#[inline(never)]
pub fn accepted(pid: u32, from: u32, descriptor: u32) {
    let task = Task::current();
    let (socket, from) = (task.socket(descriptor), task.stream_inode(from));
    let Listener { interest, slot } = listener(from);
    if interest == Interest::NONE || !(socket.is_unix() || socket.is_internet_stream()) {
        return;
    }
    if slot != 0 && RELAYED.remove(socket.peer(slot as u16)).is_ok() {
        return;
    }
    start_serving(pid);
    let connection = Connection {
        listener: from,
        ..Connection::zeroed()
    };
    let _ = CONNECTIONS.insert(task.stream_inode(descriptor), connection, BPF_ANY.into());
}

#[inline(always)]
pub fn copy(pid: u32, call: &Syscall) {
    // A server's workers may be handed their connections by another process.
    if !is_serving(pid) {
        if syscalls::received_control_data(call, &User) {
            start_serving(pid);
        }
        return;
    }
    // SAFETY: the pointer comes from a reference.
    unsafe {
        copy_connection(pid, call, Flow::READ.0);
        copy_connection(pid, call, Flow::WRITE.0);
    }
}

/// Exported, so that the verifier checks it once.
///
/// # Safety
///
/// `call` is null or valid as a reference.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn copy_connection(pid: u32, call: *const Syscall, flow: u32) -> u32 {
    // SAFETY: the caller's promise.
    let Some(call) = (unsafe { call.as_ref() }) else {
        return 0;
    };
    let flow = Flow(flow);
    let Some(descriptor) = locate::descriptor(call, flow) else {
        return 0;
    };
    let inode = Task::current().stream_inode(descriptor);
    let Some(connection) = CONNECTIONS.get_ptr_mut(inode) else {
        return 0;
    };
    // SAFETY: as in `listener`. Every field is an integer that stands alone.
    let connection = unsafe { &mut *connection };
    let is_known = listener(connection.listener).interest == Interest::ALL;
    if connection.phase != Phase::COPIED {
        if flow != Flow::READ || !is_wanted(call, inode, connection, is_known) {
            return 0;
        }
        if !announce(pid, descriptor, inode, connection) {
            return 0;
        }
    }
    let [read, written] = &mut connection.offsets;
    if !is_known && *read + *written > TRIAL_BYTES {
        connection.phase = Phase::WAITING;
        return 0;
    }
    let offset = if flow == Flow::READ { read } else { written };
    tap::copy_bytes(connection.stream, inode, offset, call, flow);
    1
}

/// Whether this read starts a request from which on the connection is to be copied.
#[inline(never)]
fn is_wanted(call: &Syscall, inode: u64, connection: &mut Connection, is_known: bool) -> bool {
    let Some(scratch) = HTTP_SCRATCH.get_ptr_mut(0) else {
        return false;
    };
    // SAFETY: the slot is this CPU's, and the kernel never runs this program twice at once there.
    let scratch = unsafe { &mut *scratch };
    if !locate::bytes(call, Flow::READ, inode, &mut scratch.first.cursor) {
        return false;
    }
    scratch.recent = 0;
    if !scratch.first.copy_to(&mut scratch.window) {
        return false;
    }
    let is_fresh = connection.phase == Phase::FRESH;
    connection.phase = Phase::WAITING;
    let [a, b, c, d, ..] = scratch.window;
    if scratch.first.len < 4 {
        return is_fresh && is_known;
    }
    if !starts_request([a, b, c, d]) {
        if is_fresh {
            forget(inode);
        }
        return false;
    }
    if is_known {
        return true;
    }
    repeat(scratch.first.len.min(SEARCHED_BYTES as u64), |index| {
        // The bit makes a letter lower case, and is set already in the markers' other bytes.
        let byte = scratch.window[index as usize % SEARCHED_BYTES] | 0x20;
        scratch.recent = scratch.recent << 8 | u64::from(byte);
        !is_mcp_marker(scratch.recent)
    });
    is_mcp_marker(scratch.recent)
}

#[inline(never)]
fn announce(pid: u32, descriptor: u32, inode: u64, connection: &mut Connection) -> bool {
    let Some(mut record) = SOCKET_EVENTS.reserve(0) else {
        maps::count(Counter::MISSED_EVENTS, 1);
        return false;
    };
    // SAFETY: the helper has no precondition.
    connection.stream = stream_id(unsafe { bpf_ktime_get_ns() }, pid);
    (connection.offsets, connection.phase) = ([0; 2], Phase::COPIED);
    let event = record.write(SocketEvent::zeroed());
    (event.change, event.pid, event.descriptor) = (Change::COPYING, pid, descriptor);
    (event.inode, event.listener, event.stream) = (inode, connection.listener, connection.stream);
    let socket = Task::current().socket(descriptor);
    if socket.is_unix() {
        event.is_unix = 1;
        event.peer_pid = socket.peer_pid();
        event.peer_uid = socket.peer_uid();
    } else {
        event.local = socket.local();
        event.peer = socket.peer(0);
    }
    record.submit(0);
    true
}
