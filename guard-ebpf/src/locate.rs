//! Decides whether a syscall moved bytes through one stream, and finds where they start.

use guard_common::{Cursor, Flow, Step, Syscall, syscalls};

use crate::kernel::{TypedTask, User, repeat};

/// Empty buffers that may come ahead of the first byte.
const MAX_EMPTY_BUFFERS: u64 = 1024;

/// The first buffer in which a syscall moved any bytes.
#[repr(C)]
pub struct FirstBuffer {
    pub cursor: Cursor,
    pub address: u64,
    pub len: u64,
}

impl FirstBuffer {
    /// Finds it from where `cursor` is set, and copies its start to `window`. Says whether it did.
    #[inline(always)]
    pub fn copy_to<const N: usize>(&mut self, window: &mut [u8; N]) -> bool {
        self.len = 0;
        repeat(MAX_EMPTY_BUFFERS, |_| match self.cursor.step(&User) {
            Step::Bytes { address, len } => {
                (self.address, self.len) = (address, len);
                false
            }
            Step::Again => true,
            Step::End => false,
        });
        self.len != 0 && User::copy(self.address, self.len, window)
    }
}

/// If `call` moved bytes in the direction `flow` through `inode`, sets `cursor` on them.
#[inline(always)]
pub fn bytes(call: &Syscall, flow: Flow, inode: u64, cursor: &mut Cursor) -> bool {
    // SAFETY: both pointers come from references.
    unsafe { locate_bytes(call, flow.0, inode, cursor) != 0 }
}

/// Exported, which makes it a global function: the verifier checks it once, on its own. Otherwise
/// it would check the callers' loops again for each syscall that is told apart here.
///
/// # Safety
///
/// Each pointer is null or valid as a reference. The verifier insists on the tests for null.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn locate_bytes(
    call: *const Syscall,
    flow: u32,
    inode: u64,
    cursor: *mut Cursor,
) -> u32 {
    // SAFETY: the caller's promise.
    let (Some(call), Some(cursor)) = (unsafe { (call.as_ref(), cursor.as_mut()) }) else {
        return 0;
    };
    match syscalls::transfer(call, Flow(flow)) {
        Some((descriptor, shape)) if TypedTask::current().is_stream(descriptor, inode) => {
            *cursor = Cursor::new(call, shape, &User);
            1
        }
        _ => 0,
    }
}

/// The descriptor through which `call` moved bytes in the direction `flow`.
#[inline(always)]
pub fn descriptor(call: &Syscall, flow: Flow) -> Option<u32> {
    // SAFETY: the pointer comes from a reference.
    u32::try_from(unsafe { locate_descriptor(call, flow.0) }).ok()
}

/// Exported for the same reason as [`locate_bytes`]. Negative if there is none.
///
/// # Safety
///
/// `call` is null or valid as a reference.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn locate_descriptor(call: *const Syscall, flow: u32) -> i64 {
    // SAFETY: the caller's promise.
    let transfer = unsafe { call.as_ref() }.and_then(|call| syscalls::transfer(call, Flow(flow)));
    transfer.map_or(-1, |(descriptor, _)| descriptor.into())
}
