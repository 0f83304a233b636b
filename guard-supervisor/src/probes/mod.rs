//! Loads the probes and holds their maps.

pub mod btf;
mod cast;
mod egress;
mod entries;
mod hellos;
mod holds;
mod inherited;
mod needles;
mod roles;
mod sockets;
mod table;

use std::{
    collections::BTreeMap,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use aya::{
    Ebpf, EbpfLoader, Endianness,
    maps::{Array, ArrayOfMaps, CgroupArray, IterableMap, Map, MapData, MapError, RingBuf},
    programs::BtfTracePoint,
};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
pub use egress::EgressMaps;
use guard_common::{Event, ExecStop, Process, Settings, Shortage, UpkeepReason};
use guard_engine::ProcessPolicy;
use guard_host::{
    sync::lock,
    sys::{Plain, bpf},
};
pub use hellos::HelloMaps;
pub use holds::HoldMaps;
pub use inherited::InheritedProbes;
pub use needles::reach_every_server;
pub use roles::SUSPENDING_PARENTS;
use rustix::event::{PollFd, PollFlags, poll};
pub use table::Table;

use crate::{cpu, program::program};

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// Exit first, so that no entry is made which nothing would remove. These stop nothing.
const TRACKERS: [(&str, &str); 3] = [
    ("on_exit", "sched_process_exit"),
    ("on_fork", "sched_process_fork"),
    ("on_tcp_state", "inet_sock_set_state"),
];
/// These stop processes, so their links outlive the supervisor only in [`Probes::hand_over`].
const INTERCEPTORS: [(&str, &str); 2] = [("on_exec", "sched_process_exec"), SYSCALL_PROBE];
const SYSCALL_PROBE: (&str, &str) = ("on_syscall", "sys_exit");
/// Far longer than a probe takes from reading the settings to reporting a stop.
pub const PROBE_GRACE: Duration = Duration::from_millis(20);
pub const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// The loaded eBPF programs and their maps.
pub struct Probes {
    /// An exec is then the only sure sign of a server, so more are stopped.
    pub is_named_only: bool,
    programs: Mutex<Ebpf>,
    lasting_links: Mutex<BTreeMap<String, Arc<OwnedFd>>>,
    intercepting_links: Mutex<BTreeMap<&'static str, OwnedFd>>,
    processes: Table<u32, Process>,
    /// The processes that are stopped at a bind, whatever their entries say.
    pub bind_holds: Table<u32, u32>,
    settings: Mutex<Array<MapData, Plain<Settings>>>,
    needles: Mutex<needles::Trie>,
    roles: Mutex<roles::Trie>,
    tap_slot: Mutex<ArrayOfMaps<MapData, MapData>>,
    /// `None` once it has been left to a successor.
    events: Mutex<Option<RingBuf<MapData>>>,
    shortages: Mutex<RingBuf<MapData>>,
    /// Copies of the two rings' descriptors, to wait on without holding their locks.
    wakers: [OwnedFd; 2],
    upkeep_reasons: Mutex<RingBuf<MapData>>,
    /// It can be read while [`Self::take_upkeep_reasons`] has any.
    pub upkeep_waker: OwnedFd,
    /// The inode of the standard input of each process that may be a named server.
    pub followed: Table<u32, u64>,
    pub sockets: sockets::Sockets,
    pub egress: EgressMaps,
    pub hellos: HelloMaps,
    pub counters: OwnedFd,
    /// The ring that says when to read them.
    pub counted: OwnedFd,
    /// The syscall probe, whose `fdinfo` counts the runs that the kernel skipped.
    pub syscall_probe: OwnedFd,
}

impl Probes {
    /// Loads the programs for one scope. They do nothing until [`Self::start_tracking`].
    pub fn load(scope: BorrowedFd<'_>) -> anyhow::Result<Self> {
        let bytes = std::fs::read(BTF_PATH)?;
        let layout = btf::Btf::parse(&bytes).and_then(|btf| btf.layout());
        let layout = layout.context("the kernel's BTF cannot be used")?;
        let btf = aya::Btf::parse(&bytes, Endianness::default())?;
        let namespace = std::fs::metadata("/proc/self/ns/pid")?.ino();
        let namespace = if namespace == INITIAL_PID_NAMESPACE {
            0
        } else {
            namespace as u32
        };
        let supervisor = std::process::id();
        let load = |(object, files_type): (Vec<u64>, u32)| {
            let mut ebpf = EbpfLoader::new()
                .btf(Some(&btf))
                .override_global("LAYOUT", &layout, true)
                .override_global("PID_NAMESPACE", &namespace, true)
                .override_global("SUPERVISOR_PID", &supervisor, true)
                .override_global("FILES_TYPE", &files_type, true)
                .load(bytemuck::cast_slice(&object))?;
            for (name, tracepoint) in TRACKERS.into_iter().chain(INTERCEPTORS) {
                let loaded = program::<BtfTracePoint>(&mut ebpf, name)?.load(tracepoint, &btf);
                loaded.with_context(|| format!("the kernel refused the {tracepoint} probe"))?;
            }
            anyhow::Ok(ebpf)
        };
        // The cast only saves time, and verifiers differ in what they allow with it.
        let with_cast = cast::linked(cpu::PROBES, &btf).and_then(|linked| {
            let note = |error: &_| log::debug!("the probes do without the cast: {error:#}");
            load(linked).inspect_err(note).ok()
        });
        log::debug!("the probes use the cast: {}", with_cast.is_some());
        let mut ebpf = with_cast.map_or_else(|| load(cast::unlinked(cpu::PROBES)), Ok)?;
        cpu::load_programs(&mut ebpf, &btf)?;
        take::<CgroupArray<_>>(&mut ebpf, "SCOPE")?.set(0, scope, 0)?;
        let events: RingBuf<_> = take(&mut ebpf, "EVENTS")?;
        let shortages: RingBuf<_> = take(&mut ebpf, "SHORTAGES")?;
        let mut roles = take(&mut ebpf, "ROLES")?;
        roles::install(&mut roles)?;
        Ok(Self {
            roles: Mutex::new(roles),
            is_named_only: false,
            upkeep_waker: descriptor(&ebpf, "UPKEEP")?,
            upkeep_reasons: Mutex::new(take(&mut ebpf, "UPKEEP")?),
            followed: Table::take(&mut ebpf, "FOLLOWED")?,
            counted: descriptor(&ebpf, "COUNTED")?,
            sockets: sockets::Sockets::take(&mut ebpf)?,
            egress: EgressMaps::take(&mut ebpf)?,
            hellos: HelloMaps::take(&mut ebpf)?,
            processes: Table::take(&mut ebpf, "PROCESSES")?,
            bind_holds: Table::take(&mut ebpf, "BIND_HOLDS")?,
            settings: Mutex::new(take(&mut ebpf, "SETTINGS")?),
            needles: Mutex::new(take(&mut ebpf, "NEEDLES")?),
            tap_slot: Mutex::new(take(&mut ebpf, "TAP")?),
            wakers: [
                events.as_fd().try_clone_to_owned()?,
                shortages.as_fd().try_clone_to_owned()?,
            ],
            counters: descriptor(&ebpf, "COUNTERS")?,
            syscall_probe: program::<BtfTracePoint>(&mut ebpf, "on_syscall")?
                .fd()?
                .as_fd()
                .try_clone_to_owned()?,
            events: Mutex::new(Some(events)),
            shortages: Mutex::new(shortages),
            programs: Mutex::new(ebpf),
            lasting_links: Mutex::default(),
            intercepting_links: Mutex::default(),
        })
    }

    pub fn start_tracking(&self) -> anyhow::Result<()> {
        for (name, tracepoint) in TRACKERS {
            let link = self.attach(name, tracepoint)?;
            lock(&self.lasting_links).insert(name.into(), link.into());
        }
        Ok(())
    }

    pub fn start_intercepting(&self) -> anyhow::Result<()> {
        for (name, tracepoint) in INTERCEPTORS {
            let link = self.attach(name, tracepoint)?;
            lock(&self.intercepting_links).insert(name, link);
        }
        Ok(())
    }

    /// Does nothing unless the probes intercept.
    pub fn follow_syscalls(&self, is_wanted: bool) -> anyhow::Result<()> {
        let ((name, tracepoint), mut links) = (SYSCALL_PROBE, lock(&self.intercepting_links));
        if !is_wanted {
            links.remove(name);
        } else if !links.is_empty() && !links.contains_key(name) {
            links.insert(name, self.attach(name, tracepoint)?);
        }
        Ok(())
    }

    pub fn take_upkeep_reasons(&self) -> Vec<UpkeepReason> {
        take_all(&self.upkeep_reasons)
    }

    /// Reads no more events, and returns what a successor needs for [`InheritedProbes`]. For as
    /// long as that is held, the probes stop processes until the monotonic time `stops_until`.
    pub fn hand_over(&self, stops_until: Duration) -> anyhow::Result<inherited::Descriptors> {
        self.follow_syscalls(true)?;
        let mut settings = lock(&self.settings);
        let Plain(mut limited) = settings.get(&0, 0)?;
        limited.stops_until = stops_until.as_nanos() as u64;
        settings.set(0, Plain(limited), 0)?;
        let [events, _] = &self.wakers;
        let maps = [
            (inherited::EVENTS, events.try_clone()?),
            (inherited::PROCESSES, self.processes.descriptor()?),
            (inherited::BIND_HOLDS, self.bind_holds.descriptor()?),
            (
                inherited::SETTINGS,
                settings.map().fd().as_fd().try_clone_to_owned()?,
            ),
        ];
        *lock(&self.events) = None;
        let links = std::mem::take(&mut *lock(&self.intercepting_links));
        let all = maps.into_iter().chain(links);
        Ok(all.map(|(name, it)| (name.into(), it.into())).collect())
    }

    /// Unlike `enforce(None)`, this leaves the egress rules in force.
    pub fn stop_intercepting(&self) {
        lock(&self.intercepting_links).clear();
    }

    /// From now on a process whose executable has this name is looked at as an interpreter's is.
    pub fn add_runtime(&self, name: &[u8]) -> Result<(), MapError> {
        roles::add_runtime(&mut lock(&self.roles), name)
    }

    /// The links that may outlive this process, by their program's name.
    pub fn lasting_links(&self) -> BTreeMap<String, Arc<OwnedFd>> {
        lock(&self.lasting_links).clone()
    }

    fn attach(&self, name: &str, tracepoint: &str) -> anyhow::Result<OwnedFd> {
        let mut ebpf = lock(&self.programs);
        let loaded = program::<BtfTracePoint>(&mut ebpf, name)?.fd()?;
        bpf::link_tracepoint(loaded.as_fd())
            .with_context(|| format!("cannot attach the {tracepoint} probe"))
    }

    /// With a policy the probes stop processes for it. With none they stop nothing.
    pub fn enforce(&self, policy: Option<&ProcessPolicy>) -> Result<(), MapError> {
        let wanted = policy.map(|it| needles::of(it, self.is_named_only));
        let wanted = wanted.unwrap_or_default();
        let mut trie = lock(&self.needles);
        needles::install(&mut trie, &wanted)?;
        let widest_exec_stop = ExecStop(
            wanted
                .values()
                .map(|hold| hold.0)
                .max()
                .unwrap_or(ExecStop::NEVER.0),
        );
        let settings = Settings {
            enforcing: policy.is_some().into(),
            widest_exec_stop,
            stops_until: u64::MAX,
        };
        lock(&self.settings).set(0, Plain(settings), 0)
    }

    pub fn create_tap_ring(bytes: u32) -> Result<MapData, MapError> {
        let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes, 0);
        MapData::create(definition, "TAP_RING", None)
    }

    /// Returns once no probe is still writing to the ring that was there before.
    pub fn install_tap_ring(&self, ring: &MapData) -> Result<(), MapError> {
        lock(&self.tap_slot).set(0, ring, 0)
    }

    /// False if no more will come.
    pub fn wait_for_events(&self) -> bool {
        let mut rings = self
            .wakers
            .each_ref()
            .map(|ring| PollFd::new(ring, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut rings, None)).is_ok() && lock(&self.events).is_some()
    }

    /// Once this returns, every event that was in the ring has been handed to some caller's `handle`.
    pub fn drain_events(&self, mut handle: impl FnMut(Event)) {
        let mut events = lock(&self.events);
        while let Some(record) = events.as_mut().and_then(RingBuf::next) {
            bytemuck::try_pod_read_unaligned(&record)
                .into_iter()
                .for_each(&mut handle);
        }
        let shortages = take_all(&self.shortages);
        if shortages.contains(&Shortage::CONTROL_RING) {
            log::warn!("the control ring is full, so a process goes on unguarded");
        }
        if shortages.contains(&Shortage::PROCESS_TABLE) {
            log::warn!("the scope, or one user, has too many processes; one is not tracked");
        }
    }
}

fn take_all<T: bytemuck::Pod>(ring: &Mutex<RingBuf<MapData>>) -> Vec<T> {
    let mut ring = lock(ring);
    let next = || bytemuck::try_pod_read_unaligned(&ring.next()?).ok();
    std::iter::from_fn(next).collect()
}

/// For the worker. The map stays where it is, since programs that are loaded later refer to it.
fn descriptor(ebpf: &Ebpf, name: &str) -> anyhow::Result<OwnedFd> {
    let Some(Map::PerCpuArray(map) | Map::RingBuf(map)) = ebpf.map(name) else {
        anyhow::bail!("the probes have no map {name}");
    };
    Ok(map.fd().as_fd().try_clone_to_owned()?)
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> anyhow::Result<T> {
    Ok(ebpf
        .take_map(name)
        .with_context(|| format!("the probes have no map {name}"))?
        .try_into()?)
}
