//! Judges where a server and its descendants connect, and reports the programs that they start.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_F_NO_PREALLOC, bpf_sock, bpf_sock_addr},
    btf_maps::{HashMap, LruHashMap, RingBuf},
    helpers::{bpf_get_current_comm, bpf_ktime_get_ns},
    macros::{btf_map, cgroup_sock_addr},
    programs::SockAddrContext,
};
use bytemuck::Zeroable;
use guard_common::{
    Counter, Effect, EgressEvent, EgressEventKind, EgressGroup, EgressRule, MAX_EGRESS_GROUPS,
    MAX_PROCESSES, MAX_RULES, SlotAddress, UpkeepReason,
};

use crate::{
    accounts,
    kernel::{self, Task, repeat},
    maps, report,
};

const SOCK_DGRAM: u32 = 2;
const LOOPBACK: u32 = 0x7F00_0001_u32.to_be();
const NAME_SERVER_PORT: u16 = 53;
const PASS: i32 = 1;
/// For each group and each kind of event, so that one server's loop leaves the ring to the others.
const REPORTS_PER_SECOND: u32 = 200;
/// Past that, this many more are reported of programs that are not among the recent ones.
const NEW_PROGRAMS_PER_SECOND: u32 = 200;
const RECENT_SECONDS: u64 = 60;
/// An allowed destination is reported this often, and leaves most of each second to refusals.
const DESTINATION_SECONDS: u64 = 3600;
const DESTINATIONS_PER_SECOND: u32 = 20;
/// Python tries to cache each module that it imports, and that must not hide what comes next.
const FILE_REPORTS_PER_SECOND: u32 = 2000;

/// Each process's group, by pid.
#[btf_map]
static MEMBERS: HashMap<u32, u32, MAX_PROCESSES> = HashMap::new();

/// The members that are past their user's quota. They are still confined while there is room here,
/// which leaves part of `MEMBERS` to other users.
#[btf_map]
static SURPLUS: HashMap<u32, u32, { MAX_PROCESSES / 2 }, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();

#[btf_map]
static EGRESS_GROUPS: HashMap<u32, EgressGroup, MAX_EGRESS_GROUPS> = HashMap::new();

#[btf_map]
static EGRESS_RULES: HashMap<[u32; 2], EgressRule, 65_536, { BPF_F_NO_PREALLOC as usize }> =
    HashMap::new();

/// Apart from the control ring, so that a flood of these cannot crowd out a stop.
#[btf_map]
static EGRESS_EVENTS: RingBuf<EgressEvent, { 256 * 1024 }> = RingBuf::new();

/// The second in which each program was last reported, by its group and its name.
#[btf_map]
static RECENT_PROGRAMS: LruHashMap<[u32; 5], u64, 4096> = LruHashMap::new();

/// The same for each allowed destination, by its group, address and port.
#[btf_map]
static RECENT_DESTINATIONS: LruHashMap<[u32; 6], u64, 4096> = LruHashMap::new();

macro_rules! get {
    ($pointer:expr, $($member:tt)*) => {
        // SAFETY: the kernel passes a valid context, with a socket. It allows only loads of whole
        // members.
        unsafe { (&raw const (*$pointer).$($member)*).read_volatile() }
    };
}

#[cgroup_sock_addr(connect4)]
fn on_connect4(context: SockAddrContext) -> i32 {
    let call = context.sock_addr;
    let socket = socket_of(call);
    let source = get!(socket, src_ip4);
    judge(call, reached_v4(get!(call, user_ip4), source), true)
}

#[cgroup_sock_addr(sendmsg4)]
fn on_send4(context: SockAddrContext) -> i32 {
    let call = context.sock_addr;
    let source = get!(call, msg_src_ip4);
    judge(call, reached_v4(get!(call, user_ip4), source), false)
}

#[cgroup_sock_addr(connect6)]
fn on_connect6(context: SockAddrContext) -> i32 {
    judge(context.sock_addr, reached_v6(context.sock_addr), true)
}

#[cgroup_sock_addr(sendmsg6)]
fn on_send6(context: SockAddrContext) -> i32 {
    judge(context.sock_addr, reached_v6(context.sock_addr), false)
}

#[inline(always)]
fn socket_of(call: *mut bpf_sock_addr) -> *mut bpf_sock {
    get!(call, __bindgen_anon_1.sk)
}

/// Linux sends what is meant for 0.0.0.0 to the sender's own address, if it has one.
#[inline(always)]
fn reached_v4(address: u32, source: u32) -> [u32; 4] {
    SlotAddress::mapped(match (address, source) {
        (0, 0) => LOOPBACK,
        (0, own) => own,
        (given, _) => given,
    })
}

#[inline(always)]
fn reached_v6(call: *mut bpf_sock_addr) -> [u32; 4] {
    let socket = socket_of(call);
    let address = [
        get!(call, user_ip6[0]),
        get!(call, user_ip6[1]),
        get!(call, user_ip6[2]),
        get!(call, user_ip6[3]),
    ];
    let source = [
        get!(socket, src_ip6[0]),
        get!(socket, src_ip6[1]),
        get!(socket, src_ip6[2]),
        get!(socket, src_ip6[3]),
    ];
    if is_v4(&address) {
        reached_v4(address[3], if is_v4(&source) { source[3] } else { 0 })
    } else if address[0] | address[1] | address[2] | address[3] != 0 {
        address
    } else if is_v4(&source) {
        SlotAddress::mapped(LOOPBACK)
    } else {
        [0, 0, 0, 1_u32.to_be()]
    }
}

#[inline(always)]
fn is_v4(address: &[u32; 4]) -> bool {
    address[0] | address[1] | (address[2] ^ SlotAddress::mapped(0)[2]) == 0
}

#[inline(always)]
fn judge(call: *mut bpf_sock_addr, address: [u32; 4], is_connect: bool) -> i32 {
    let is_datagram = get!(call, type_) == SOCK_DGRAM;
    let socket = socket_of(call);
    let is_bound = get!(socket, src_port) != 0;
    let mut event = EgressEvent {
        object: address,
        port: u16::from_be(get!(call, user_port) as u16),
        is_datagram: is_datagram.into(),
        ..EgressEvent::zeroed()
    };
    // This is how a resolver sorts addresses. It is judged, since no hook sees a later `send`.
    let is_sorting = is_connect && is_datagram && !is_bound;
    decide(&mut event, !is_sorting);
    if event.was_refused == 0 { PASS } else { 0 }
}

#[inline(never)]
fn decide(event: &mut EgressEvent, is_attempt: bool) {
    let Some(id) = group_of(kernel::current_pid()) else {
        return;
    };
    let Some(group) = group_by_id(id) else {
        // It hid from the supervisor, which took the group for empty.
        event.was_refused = maps::enforcing().into();
        return maps::count(Counter::LOST_EGRESS_EVENTS, 1);
    };
    let list = group.list;
    if list == 0 {
        return;
    }
    let (mut last, mut is_noted) = (Effect::NOTE, false);
    repeat(MAX_RULES.into(), |index| {
        let Some(rule) = EGRESS_RULES.get_ptr([list, index as u32]) else {
            return false;
        };
        // SAFETY: the supervisor deletes a list only long after its last group has left it.
        let rule = unsafe { &*rule };
        if covers(rule, event) {
            last = rule.effect;
            is_noted |= last == Effect::NOTE;
        }
        last == Effect::NOTE
    });
    event.group = id;
    let is_enforced = group.enforcing != 0 && maps::enforcing();
    event.kind = match last {
        Effect::ALLOW if !is_noted => {
            if is_attempt && !is_enforced && event.port != NAME_SERVER_PORT {
                tell_of_destination(group, event);
            }
            return;
        }
        Effect::ALLOW => EgressEventKind::NOTED,
        Effect::REFUSE => EgressEventKind::METADATA,
        _ => EgressEventKind::UNLISTED,
    };
    if event.port == NAME_SERVER_PORT {
        maps::request_upkeep(UpkeepReason::NAME_SERVERS);
    }
    event.was_refused = (last != Effect::ALLOW && is_enforced).into();
    if is_attempt {
        turn_second(group);
        tell(&mut group.reported[0], REPORTS_PER_SECOND, event);
    }
}

#[inline(always)]
fn covers(rule: &EgressRule, event: &EgressEvent) -> bool {
    let differs = |word: usize| (event.object[word] & rule.mask[word]) ^ rule.network[word];
    differs(0) | differs(1) | differs(2) | differs(3) == 0
        && u32::from(is_v4(&event.object)) == rule.is_v4
        && (rule.first_port..=rule.last_port).contains(&event.port)
}

/// Starts the group's counts afresh in each second, and returns that second.
#[inline(always)]
fn turn_second(group: &mut EgressGroup) -> u64 {
    // SAFETY: the helper has no precondition.
    let second = unsafe { bpf_ktime_get_ns() } / 1_000_000_000;
    if group.second != second {
        (group.second, group.reported) = (second, [0; 3]);
    }
    second
}

#[inline(always)]
fn tell(reported: &mut u32, most: u32, event: &EgressEvent) -> bool {
    let is_told = *reported < most && EGRESS_EVENTS.output(event, 0).is_ok();
    if is_told {
        *reported += 1;
    } else {
        maps::count(Counter::LOST_EGRESS_EVENTS, 1);
    }
    is_told
}

/// For learning a policy. One that finds no room is no loss, and is tried again at its next use.
#[inline(always)]
fn tell_of_destination(group: &mut EgressGroup, event: &mut EgressEvent) {
    let second = turn_second(group);
    let [a, b, c, d] = event.object;
    let key = [event.group, a, b, c, d, event.port.into()];
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is evicted.
    let is_recent = |last: *const u64| second < unsafe { *last } + DESTINATION_SECONDS;
    if group.reported[0] >= DESTINATIONS_PER_SECOND
        || RECENT_DESTINATIONS.get_ptr(key).is_some_and(is_recent)
        || maps::is_half_full(&EGRESS_EVENTS)
    {
        return;
    }
    event.kind = EgressEventKind::ALLOWED;
    if EGRESS_EVENTS.output(*event, 0).is_ok() {
        group.reported[0] += 1;
        let _ = RECENT_DESTINATIONS.insert(key, second, BPF_ANY.into());
    }
}

/// A script starts the same few programs hundreds of times a second, which is no news and no loss.
#[inline(always)]
fn tell_of_program(group: &mut EgressGroup, event: &EgressEvent) {
    let second = turn_second(group);
    let [a, b, c, d] = event.object;
    let key = [event.group, a, b, c, d];
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is evicted.
    let is_recent = |last: *const u64| second < unsafe { *last } + RECENT_SECONDS;
    let reported = &mut group.reported[1];
    if *reported >= REPORTS_PER_SECOND && RECENT_PROGRAMS.get_ptr(key).is_some_and(is_recent) {
        maps::count(Counter::REPEATED_PROGRAMS, 1);
    } else if tell(
        reported,
        REPORTS_PER_SECOND + NEW_PROGRAMS_PER_SECOND,
        event,
    ) {
        // After a failure its next start is reported too.
        let _ = RECENT_PROGRAMS.insert(key, second, BPF_ANY.into());
    }
}

/// The current process's group, if its files are confined and it may report one more.
///
/// These reports only help to debug, so they get half of the ring and their loss raises no alarm.
#[inline(always)]
pub fn admit_file_report() -> Option<u32> {
    let id = group_of(kernel::current_pid())?;
    let group = group_by_id(id).filter(|group| group.confines_files != 0)?;
    turn_second(group);
    let [.., files] = &mut group.reported;
    if *files >= FILE_REPORTS_PER_SECOND || maps::is_half_full(&EGRESS_EVENTS) {
        return None;
    }
    *files += 1;
    Some(id)
}

#[inline(always)]
pub fn send_file_report(record: &[u8]) {
    // It fails only if the ring has filled since the report was admitted.
    let _ = EGRESS_EVENTS.output_untyped::<[u8]>(record, 0);
}

#[inline(always)]
fn group_of(pid: u32) -> Option<u32> {
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is deleted.
    MEMBERS.get_ptr(pid).map(|id| unsafe { *id })
}

#[inline(always)]
fn group_by_id(id: u32) -> Option<&'static mut EgressGroup> {
    // SAFETY: as above. A write by another thread can only make the count of reports inexact.
    EGRESS_GROUPS
        .get_ptr_mut(id)
        .map(|group| unsafe { &mut *group })
}

#[inline(never)]
pub fn exec() {
    if let Some(id) = group_of(kernel::current_pid())
        && let Some(group) = group_by_id(id).filter(|it| it.list != 0)
    {
        let event = EgressEvent {
            group: id,
            kind: EgressEventKind::PROGRAM,
            object: bytemuck::cast(bpf_get_current_comm().unwrap_or_default()),
            ..EgressEvent::zeroed()
        };
        tell_of_program(group, &event);
    }
}

#[inline(never)]
pub fn fork(child: Task) {
    let (parent, pid) = (kernel::current_pid(), child.pid());
    match group_of(parent) {
        _ if pid == parent => {}
        Some(id) if !has_room(pid) || MEMBERS.insert(pid, id, BPF_ANY.into()).is_err() => {
            report::table_full();
        }
        Some(_) => {}
        // The supervisor may have added the pid's last owner just as it exited.
        None => leave(pid),
    }
}

#[inline(always)]
fn has_room(pid: u32) -> bool {
    accounts::charge(pid) != 0 || SURPLUS.insert(pid, 1, BPF_ANY.into()).is_ok()
}

#[inline(always)]
pub fn is_member(pid: u32) -> bool {
    group_of(pid).is_some()
}

#[inline(always)]
pub fn leave(pid: u32) {
    if is_member(pid) {
        // Failure means that the supervisor has just deleted it.
        let _ = MEMBERS.remove(pid);
        let _ = SURPLUS.remove(pid);
        maps::request_upkeep(UpkeepReason::EXIT);
    }
}
