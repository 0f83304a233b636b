//! The ptrace requests that nix lacks, or cannot make with a real-time signal.

use std::{mem::MaybeUninit, ptr, time::Duration};

use nix::{Result, errno::Errno, unistd::Pid};

use super::ticker::Ticker;

/// Why a traced thread is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Interrupted, or in a group stop.
    Parked,
    /// Entering or leaving a syscall.
    Syscall,
    /// About to receive this signal.
    Signal(i32),
}

/// The thread's next stop, if it comes in time. `ECHILD` means that the thread is dead.
///
/// It never reaps: the thread may be the agent's own child, whose status is wanted elsewhere.
pub fn await_stop(thread: Pid, timeout: Duration) -> Result<Option<Stop>> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // With no timer to be had, it only looks.
    let ticker = Ticker::start(timeout);
    let flags = libc::WSTOPPED | libc::__WALL | ticker.as_ref().map_or(libc::WNOHANG, |_| 0);
    // SAFETY: `info` is writable. Zeroed or filled for SIGCHLD, its pid and status are valid.
    let (pid, status) = unsafe {
        let waited = libc::waitid(libc::P_PID, thread.as_raw() as _, info.as_mut_ptr(), flags);
        match Errno::result(waited) {
            Err(Errno::EINTR) => return Ok(None),
            other => other?,
        };
        let info = info.assume_init();
        (info.si_pid(), info.si_status())
    };
    Ok((pid != 0).then_some(match status {
        _ if status >> 8 == libc::PTRACE_EVENT_STOP => Stop::Parked,
        _ if status == libc::SIGTRAP | 0x80 => Stop::Syscall,
        signal => Stop::Signal(signal),
    }))
}

/// Lets the thread go on with `signal`, or with none if that is 0.
pub fn resume(thread: Pid, signal: i32) -> Result<()> {
    let (address, data) = (ptr::null::<()>(), libc::c_long::from(signal));
    // SAFETY: this request touches none of our memory.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_CONT, thread.as_raw(), address, data) })
        .map(drop)
}

/// Sends a signal that no other thread of the process can take.
pub fn signal_thread(process: Pid, thread: Pid, signal: i32) -> Result<()> {
    // SAFETY: the call touches no memory.
    Errno::result(unsafe { libc::tgkill(process.as_raw(), thread.as_raw(), signal) }).map(drop)
}

/// Copies the start of one of the thread's register sets, and says how many bytes that was.
pub fn read_registers(thread: Pid, set: u32, into: &mut [u8]) -> Result<usize> {
    let mut buffer = libc::iovec {
        iov_base: into.as_mut_ptr().cast(),
        iov_len: into.len(),
    };
    let (thread, set) = (thread.as_raw(), set as usize);
    // SAFETY: the kernel writes only to `buffer` and within `into`, which it describes.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread, set, &raw mut buffer) })?;
    Ok(buffer.iov_len)
}

pub fn write_registers(thread: Pid, set: u32, from: &[u8]) -> Result<()> {
    let mut buffer = libc::iovec {
        iov_base: from.as_ptr().cast_mut().cast(),
        iov_len: from.len(),
    };
    let (thread, set) = (thread.as_raw(), set as usize);
    // SAFETY: the kernel only reads `from`, and writes only the length in `buffer`.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_SETREGSET, thread, set, &raw mut buffer) })
        .map(drop)
}

/// Sets the thread's blocked signals and returns the previous set.
pub fn swap_signal_mask(thread: Pid, mask: u64) -> Result<u64> {
    let (thread, size) = (thread.as_raw(), size_of::<u64>());
    let mut previous = 0_u64;
    // SAFETY: each request accesses `size` bytes, which is the size of the value that it is given.
    unsafe {
        Errno::result(libc::ptrace(
            libc::PTRACE_GETSIGMASK,
            thread,
            size,
            &raw mut previous,
        ))?;
        Errno::result(libc::ptrace(
            libc::PTRACE_SETSIGMASK,
            thread,
            size,
            &raw const mask,
        ))?;
    }
    Ok(previous)
}
