//! The program that reads the start of each outgoing connection, and its maps.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Mutex,
};

use aya::{
    Ebpf,
    maps::{Array, MapData, MapError, RingBuf},
    programs::CgroupSkb,
};
use aya_obj::generated::bpf_attach_type::BPF_CGROUP_INET_EGRESS;
use bytemuck::Zeroable;
use guard_common::{Hello, HostKey, Passage};
use guard_host::{sync::lock, sys::bpf};

use super::{Probes, Table, program, take};

/// The maps of that program. `guard-ebpf` says what each holds.
pub struct HelloMaps {
    pub hellos: Table<u64, Hello>,
    pub held_hosts: Table<HostKey, u32>,
    holds_by_prefix: Mutex<Array<MapData, u32>>,
    events: Mutex<RingBuf<MapData>>,
    /// It can be read while there is an event.
    pub waker: OwnedFd,
}

impl HelloMaps {
    pub(super) fn take(ebpf: &mut Ebpf) -> anyhow::Result<Self> {
        let events: RingBuf<_> = take(ebpf, "HELLO_EVENTS")?;
        Ok(Self {
            hellos: Table::take(ebpf, "HELLOS")?,
            held_hosts: Table::take(ebpf, "HELD_HOSTS")?,
            holds_by_prefix: Mutex::new(take(ebpf, "HOLDS_BY_PREFIX")?),
            waker: events.as_fd().try_clone_to_owned()?,
            events: Mutex::new(events),
        })
    }

    pub fn hold_by_prefix(&self, holds: bool) -> Result<(), MapError> {
        lock(&self.holds_by_prefix).set(0, u32::from(holds), 0)
    }

    /// Lets whatever the socket with this cookie sends pass unread.
    pub fn open(&self, cookie: u64) -> std::io::Result<()> {
        let passage = Passage::OPEN;
        let hello = Hello {
            passage,
            ..Hello::zeroed()
        };
        self.hellos.set(cookie, hello)
    }

    pub fn next_event(&self) -> Option<Hello> {
        bytemuck::try_pod_read_unaligned(&lock(&self.events).next()?).ok()
    }
}

impl Probes {
    /// Connections are read and held for as long as anyone has the link.
    pub fn attach_hellos(&self, scope: BorrowedFd<'_>) -> anyhow::Result<OwnedFd> {
        let mut ebpf = lock(&self.programs);
        let program: &mut CgroupSkb = program(&mut ebpf, "on_packet")?;
        program.load()?;
        let program = program.fd()?.as_fd();
        Ok(bpf::link(program, scope, BPF_CGROUP_INET_EGRESS)?)
    }
}
