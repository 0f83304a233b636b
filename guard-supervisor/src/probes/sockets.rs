//! The maps of steering and the socket tap.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::Mutex,
};

use aya::{
    Ebpf,
    maps::{MapData, RingBuf, SockHash},
    programs::{ProgramError, SkLookup},
};
use aya_obj::generated::{BPF_EXIST, BPF_NOEXIST, bpf_attach_type::BPF_SK_LOOKUP};
use bytemuck::Zeroable;
use guard_common::{Caller, Connection, Listener, Phase, Route, SlotAddress, SocketEvent};
use guard_host::{sync::lock, sys::bpf};
use nix::unistd::Pid;

use super::{Probes, Table, take};

/// The maps of the socket programs. `guard-ebpf` says what each holds.
pub struct Sockets {
    pub routes: Table<SlotAddress, Route>,
    pub dialling: Table<SlotAddress, u32>,
    pub relayed: Table<SlotAddress, u32>,
    pub listening: Table<u64, u32>,
    pub listeners: Table<u64, Listener>,
    pub callers: Table<u64, Caller>,
    connections: Table<u64, Connection>,
    serving: Table<u32, u32>,
    relays: Mutex<SockHash<MapData, u64>>,
    events: Mutex<RingBuf<MapData>>,
    /// It can be read while there is an event.
    pub waker: OwnedFd,
}

impl Sockets {
    pub(super) fn take(ebpf: &mut Ebpf) -> anyhow::Result<Self> {
        let events: RingBuf<_> = take(ebpf, "SOCKET_EVENTS")?;
        Ok(Self {
            routes: Table::take(ebpf, "ROUTES")?,
            dialling: Table::take(ebpf, "DIALLING")?,
            relayed: Table::take(ebpf, "RELAYED")?,
            listening: Table::take(ebpf, "LISTENING")?,
            listeners: Table::take(ebpf, "LISTENERS")?,
            callers: Table::take(ebpf, "CALLERS")?,
            connections: Table::take(ebpf, "CONNECTIONS")?,
            serving: Table::take(ebpf, "SERVING")?,
            relays: Mutex::new(take(ebpf, "RELAYS")?),
            waker: events.as_fd().try_clone_to_owned()?,
            events: Mutex::new(events),
        })
    }

    /// The kernel removes the entry when the socket closes.
    pub fn add_relay(&self, inode: u64, socket: BorrowedFd<'_>) -> io::Result<()> {
        (lock(&self.relays).insert(inode, socket.as_raw_fd(), 0)).map_err(io::Error::other)
    }

    /// Has the probes look at a connection that was accepted before they were attached.
    pub fn adopt_connection(&self, pid: Pid, inode: u64, listener: u64) {
        let connection = Connection {
            listener,
            phase: Phase::WAITING,
            ..Connection::zeroed()
        };
        let _ = self.connections.store(inode, connection, BPF_NOEXIST);
        let _ = self.serving.set(pid.as_raw() as u32, 1);
    }

    /// Ends a stream. If its connection lives on, the next request starts another.
    pub fn stop_copying(&self, inode: u64, stream: u64) {
        if let Some(mut connection) = self.connections.get(inode).filter(|it| it.stream == stream) {
            connection.phase = Phase::WAITING;
            let _ = self.connections.store(inode, connection, BPF_EXIST);
        }
    }

    /// The stream under which a connection was last copied.
    pub fn stream_of(&self, inode: u64) -> Option<u64> {
        Some(self.connections.get(inode)?.stream)
    }

    /// How many bytes the server has read and written, if `stream` is still copied.
    pub fn offsets(&self, inode: u64, stream: u64) -> Option<[u64; 2]> {
        let connection = self.connections.get(inode)?;
        (connection.stream == stream && connection.phase == Phase::COPIED)
            .then_some(connection.offsets)
    }

    /// For one that is now the relay's. The worker may be in the scope.
    pub fn forget_connection(&self, inode: u64) {
        self.connections.remove(inode);
    }

    /// Whether the probes will tell when a TCP connection ends.
    pub fn follows(&self, inode: u64) -> bool {
        self.connections.get(inode).is_some()
    }

    pub fn next_event(&self) -> Option<SocketEvent> {
        bytemuck::try_pod_read_unaligned(&lock(&self.events).next()?).ok()
    }
}

impl Probes {
    /// Steers in a network namespace for as long as anyone holds the link.
    pub fn attach_slot(&self, slot: u16, namespace: BorrowedFd) -> anyhow::Result<OwnedFd> {
        let mut ebpf = lock(&self.programs);
        let program: &mut SkLookup = super::program(&mut ebpf, &format!("steer_{slot}"))?;
        match program.load() {
            Ok(()) | Err(ProgramError::AlreadyLoaded) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(bpf::link(program.fd()?.as_fd(), namespace, BPF_SK_LOOKUP)?)
    }
}
