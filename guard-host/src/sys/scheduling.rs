//! Lets a thread give way to others without losing its share of the CPU.

use std::mem;

use libc::{SCHED_BATCH, SCHED_OTHER, sched_attr};

/// From Linux 6.12, a thread that wakes can preempt one with a longer time slice. The default is 3 ms
/// at most. This is little more, because a yield on a busy host costs a whole slice.
const LONG_SLICE_NS: u64 = 4_000_000;

/// A batch thread preempts nobody when it wakes, and has a long time slice.
///
/// This changes the calling thread alone, and not if an operator has made it real-time or idle.
pub fn set_batch(is_batch: bool) {
    let is_ordinary =
        |own: &sched_attr| matches!(own.sched_policy.cast_signed(), SCHED_OTHER | SCHED_BATCH);
    let Some(own) = attributes().filter(is_ordinary) else {
        return;
    };
    let (policy, slice) = match is_batch {
        true => (SCHED_BATCH, LONG_SLICE_NS),
        false => (SCHED_OTHER, 0),
    };
    set_attributes(&sched_attr {
        sched_policy: policy.cast_unsigned(),
        sched_runtime: slice,
        ..own
    });
}

fn attributes() -> Option<sched_attr> {
    // SAFETY: the struct holds only integers.
    let mut own: sched_attr = unsafe { mem::zeroed() };
    let size = size_of_val(&own);
    // SAFETY: the kernel writes at most `size` bytes.
    let result = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut own, size, 0) };
    (result == 0).then_some(own)
}

/// A refusal costs only speed.
fn set_attributes(wanted: &sched_attr) {
    let mut wanted = sched_attr {
        size: size_of::<sched_attr>() as u32,
        ..*wanted
    };
    // SAFETY: the kernel reads as many bytes as `size` says, and may write that field.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut wanted, 0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy_nice_and_slice() -> (i32, i32, u64) {
        let own = attributes().unwrap();
        let policy = own.sched_policy.cast_signed();
        (policy, own.sched_nice, own.sched_runtime)
    }

    #[test]
    fn a_thread_keeps_its_nice_value_there_and_back() {
        rustix::process::setpriority_process(None, 19).unwrap();
        let (.., usual) = policy_nice_and_slice();
        // A kernel that cannot set a slice reports none.
        let long = if usual == 0 { 0 } else { LONG_SLICE_NS };
        set_batch(true);
        assert_eq!(policy_nice_and_slice(), (SCHED_BATCH, 19, long));
        set_batch(false);
        assert_eq!(policy_nice_and_slice(), (SCHED_OTHER, 19, usual));
    }

    #[test]
    fn another_policy_is_left_alone() {
        set_attributes(&sched_attr {
            sched_policy: libc::SCHED_IDLE.cast_unsigned(),
            ..attributes().unwrap()
        });
        set_batch(true);
        assert_eq!(policy_nice_and_slice().0, libc::SCHED_IDLE);
    }
}
