//! Counts each user's entries in the table of processes, so that nobody can fill it for the others.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    btf_maps::HashMap,
    helpers::bpf_get_current_uid_gid,
    macros::btf_map,
};
use guard_common::{MAX_PROCESSES, MAX_PROCESSES_EACH};

/// The user who was charged for each pid.
#[btf_map]
static CHARGED: HashMap<u32, u32, MAX_PROCESSES, { BPF_F_NO_PREALLOC as usize }> = HashMap::new();

/// By uid.
#[btf_map]
static USAGE: HashMap<u32, u64, 4096, { BPF_F_NO_PREALLOC as usize }> = HashMap::new();

#[inline(always)]
pub fn is_charged(pid: u32) -> bool {
    CHARGED.get_ptr(pid).is_some()
}

/// Charges a process to the current user, once. 0 if that user's quota is used up. Exported, so
/// that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge(pid: u32) -> u32 {
    let uid = bpf_get_current_uid_gid() as u32;
    if uid == 0 || is_charged(pid) {
        return 1;
    }
    // It fails if the user has a count already.
    let _ = USAGE.insert(uid, 0, BPF_NOEXIST.into());
    // A user who finds no room for a count is still guarded.
    let Some(used) = USAGE.get_ptr_mut(uid) else {
        return 1;
    };
    // SAFETY: no count is ever deleted.
    if unsafe { *used } >= MAX_PROCESSES_EACH {
        return 0;
    }
    if CHARGED.insert(pid, uid, BPF_NOEXIST.into()).is_ok() {
        add(used, 1);
    }
    1
}

#[inline(always)]
pub fn refund(pid: u32) {
    // SAFETY: a value that is deleted meanwhile stays valid memory until the program ends.
    let uid = CHARGED.get_ptr(pid).map(|uid| unsafe { *uid });
    if let Some(used) = uid.and_then(|uid| USAGE.get_ptr_mut(uid))
        && CHARGED.remove(pid).is_ok()
    {
        add(used, u64::MAX);
    }
}

#[inline(always)]
fn add(count: *mut u64, amount: u64) {
    // SAFETY: both callers pass a value of `USAGE`, which is aligned and never deleted.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(count, amount) };
}
