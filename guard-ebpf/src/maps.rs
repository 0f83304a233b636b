//! The maps, and safe access to them.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_RB_AVAIL_DATA},
    btf_maps::{Array, ArrayOfMaps, CgroupArray, HashMap, LpmTrie, PerCpuArray, RingBuf},
    helpers::{bpf_ktime_get_ns, bpf_ringbuf_query},
    macros::btf_map,
};
use guard_common::{
    Counter, Event, ExecStop, MAX_PROCESSES, Needle, Process, Settings, Shortage, TapHeader,
    UpkeepReason,
};

#[btf_map]
static SCOPE: CgroupArray<1> = CgroupArray::new();

#[btf_map]
static SETTINGS: Array<Settings, 1> = Array::new();

#[btf_map]
pub static PROCESSES: HashMap<u32, Process, MAX_PROCESSES> = HashMap::new();

/// The processes that are stopped at a bind. The supervisor replaces a whole entry of `PROCESSES`
/// at a time, which could wipe out such a mark and leave the process stopped.
#[btf_map]
pub static BIND_HOLDS: HashMap<u32, u32, MAX_PROCESSES> = HashMap::new();

#[btf_map]
pub static NEEDLES: LpmTrie<Needle, ExecStop, 4096> = LpmTrie::new();

/// Apart from the tap's ring, so that a flood of traffic cannot crowd out a stop.
#[btf_map]
pub static EVENTS: RingBuf<Event, EVENTS_BYTES> = RingBuf::new();

const EVENTS_BYTES: usize = 512 * 1024;

/// A slot, so that the supervisor can swap in a ring of the size that the mode needs.
#[btf_map]
pub static TAP: ArrayOfMaps<TapRing, 1> = ArrayOfMaps::new();

/// A ring is at least a page, and aya rounds up only those that are not in a slot.
pub type TapRing = RingBuf<TapHeader, { 64 * 1024 }>;

#[btf_map]
static COUNTERS: PerCpuArray<u64, 4> = PerCpuArray::new();

/// These two wake their readers, who need not poll. One that is full has done so already.
#[btf_map]
static COUNTED: RingBuf<u32, 4096> = RingBuf::new();

#[btf_map]
static UPKEEP: RingBuf<UpkeepReason, 4096> = RingBuf::new();

/// For the supervisor's log.
#[btf_map]
pub static SHORTAGES: RingBuf<Shortage, 4096> = RingBuf::new();

/// The supervisor adds each process that may be a named server, and its descendants inherit.
#[btf_map]
pub static FOLLOWED: HashMap<u32, u64, MAX_PROCESSES, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();

#[inline(always)]
pub fn in_scope() -> bool {
    SCOPE.current_task_under_cgroup(0) == Ok(true)
}

#[inline(always)]
pub fn enforcing() -> bool {
    SETTINGS
        .get(0)
        .is_some_and(|settings| settings.enforcing != 0)
}

/// False once the supervisor has handed over, and no successor has come in time.
#[inline(always)]
pub fn may_stop() -> bool {
    // SAFETY: the helper has no precondition.
    let now = unsafe { bpf_ktime_get_ns() };
    (SETTINGS.get(0)).is_some_and(|it| it.enforcing != 0 && now < it.stops_until)
}

#[inline(always)]
pub fn widest_exec_stop() -> ExecStop {
    SETTINGS
        .get(0)
        .map_or(ExecStop::NEVER, |settings| settings.widest_exec_stop)
}

#[inline(always)]
pub fn count(counter: Counter, amount: u64) {
    if let Some(total) = COUNTERS.get_ptr_mut(counter.0) {
        // SAFETY: the pointer is this CPU's slot, and the program cannot migrate.
        unsafe { *total += amount };
    }
    have_counters_read();
}

/// Also for when a run that the kernel skipped may have mattered, since nothing tells of those.
#[inline(always)]
pub fn have_counters_read() {
    if let Some(record) = COUNTED.reserve(0) {
        record.submit(0);
    }
}

#[inline(always)]
pub fn is_half_full<T, const BYTES: usize>(ring: &'static RingBuf<T, BYTES>) -> bool {
    let ring = core::ptr::from_ref(ring).cast_mut().cast();
    // SAFETY: the address of a map's static stands for the map, and this one is a ring.
    unsafe { bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) > BYTES as u64 / 2 }
}

#[inline(always)]
pub fn request_upkeep(reason: UpkeepReason) {
    if let Some(mut record) = UPKEEP.reserve(0) {
        record.write(reason);
        record.submit(0);
    }
}

#[inline(always)]
pub fn process(pid: u32) -> Option<&'static mut Process> {
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is deleted.
    // Another thread may write it meanwhile; every field is an integer that stands alone.
    PROCESSES
        .get_ptr_mut(pid)
        .map(|process| unsafe { &mut *process })
}

/// False if the table, or the current user's quota of it, is full.
#[inline(always)]
pub fn store(pid: u32, process: &Process, flags: u32) -> bool {
    crate::accounts::charge(pid) != 0 && PROCESSES.insert(pid, process, flags.into()).is_ok()
}
