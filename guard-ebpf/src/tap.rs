//! Copies what a server reads and writes to the tap ring.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use guard_common::{Counter, Cursor, Flow, Process, State, Step, Syscall, TapHeader};

use crate::{
    kernel::{User, repeat},
    locate,
    maps::{self, TAP},
};

/// A reservation has a fixed size, so three sizes keep both the waste and the count low.
const SMALL: usize = 512;
const MEDIUM: usize = 4096;
const LARGE: usize = 32 * 1024;

/// Enough for the 2 GiB that one syscall can move, in 1,024 buffers.
const MAX_STEPS: u64 = 1 << 17;

#[repr(C)]
struct Record<const N: usize> {
    header: TapHeader,
    bytes: [u8; N],
}

/// In a map rather than on the stack, so that the verifier does not follow every state.
#[repr(C)]
struct Scratch {
    cursor: Cursor,
    header: TapHeader,
}

#[btf_map]
static TAP_SCRATCH: PerCpuArray<Scratch, 1> = PerCpuArray::new();

#[inline(always)]
pub fn copy(process: &mut Process, call: &Syscall) {
    // The owner's entry rules: the supervisor ends a tap there alone.
    match maps::process(process.owner) {
        Some(owner) if owner.state == State::TAPPED && owner.stream == process.stream => {
            copy_flow(owner, call, Flow::READ);
            copy_flow(owner, call, Flow::WRITE);
        }
        _ => *process = Process::watched(0, process.stdin, process.stdout, true),
    }
}

#[inline(always)]
fn copy_flow(owner: &mut Process, call: &Syscall, flow: Flow) {
    let [read, written] = &mut owner.offsets;
    let (inode, offset) = if flow == Flow::READ {
        (owner.stdin, read)
    } else {
        (owner.stdout, written)
    };
    copy_bytes(owner.stream, inode, offset, call, flow);
}

/// Copies what `call` moved through `inode` in one direction, and moves `offset` past it.
#[inline(always)]
pub fn copy_bytes(stream: u64, inode: u64, offset: &mut u64, call: &Syscall, flow: Flow) {
    // SAFETY: the pointer comes from a reference.
    let end = unsafe { copy_to_tap(stream, inode, *offset, call, flow.0) };
    if end != 0 {
        *offset = end;
    }
}

/// Returns the new offset, or 0 if `call` is not for this stream. Exported,
/// so that the verifier checks it once.
///
/// # Safety
///
/// `call` is null or valid as a reference.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn copy_to_tap(
    stream: u64,
    inode: u64,
    offset: u64,
    call: *const Syscall,
    flow: u32,
) -> u64 {
    // SAFETY: the caller's promise. The slot is this CPU's, and the kernel never runs this program
    // twice at once there.
    let (Some(call), Some(scratch)) =
        (unsafe { (call.as_ref(), TAP_SCRATCH.get_ptr_mut(0).map(|it| &mut *it)) })
    else {
        return 0;
    };
    let flow = Flow(flow);
    if !locate::bytes(call, flow, inode, &mut scratch.cursor) {
        return 0;
    }
    scratch.header = TapHeader {
        stream,
        offset,
        len: 0,
        flow,
    };
    repeat(MAX_STEPS, |_| step(scratch));
    let unreached = scratch.cursor.unreached();
    maps::count(Counter::LOST_BYTES, unreached);
    scratch.header.offset + unreached
}

#[inline(always)]
fn step(scratch: &mut Scratch) -> bool {
    let (address, len) = match scratch.cursor.step(&User) {
        Step::Bytes { address, len } => (address, len),
        Step::Again => return true,
        Step::End => return false,
    };
    let passed = if len >= LARGE as u64 {
        emit::<LARGE>(&scratch.header, address, len)
    } else if len > SMALL as u64 {
        emit::<MEDIUM>(&scratch.header, address, len)
    } else {
        emit::<SMALL>(&scratch.header, address, len)
    };
    scratch.cursor.advance(passed);
    scratch.header.offset += passed;
    true
}

/// Sends or counts as lost up to `N` bytes, and says how many.
#[inline(always)]
fn emit<const N: usize>(header: &TapHeader, address: u64, len: u64) -> u64 {
    let len = len.min(N as u64);
    let Some(mut entry) = TAP
        .get(0)
        .and_then(|ring| ring.reserve_untyped::<Record<N>>(0))
    else {
        maps::count(Counter::LOST_BYTES, len);
        return len;
    };
    // SAFETY: ring memory is always initialised, and any bytes are a valid `Record`.
    let record = unsafe { entry.assume_init_mut() };
    record.header = TapHeader {
        len: len as u32,
        ..*header
    };
    if User::copy(address, len, &mut record.bytes) {
        entry.submit(0);
    } else {
        entry.discard(0);
        maps::count(Counter::LOST_BYTES, len);
    }
    len
}
