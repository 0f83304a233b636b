//! The service manager's protocol: notifications and the descriptor store.

use std::{
    env,
    ffi::OsStr,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    time::Duration,
};

use guard_host::{ipc, sys};
use sd_notify::NotifyState;

use crate::store::{FdHolder, Items};

/// What systemd tells the agent, and a guarded command must not take for its own.
pub const VARIABLES: [&str; 7] = [
    "NOTIFY_SOCKET",
    "FDSTORE",
    "LISTEN_PID",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];
/// systemd reads nothing while it reloads its units.
const SEND_DEADLINE: Duration = Duration::from_secs(30);
const FIRST_DESCRIPTOR: i32 = 3;

pub fn notify(states: &[NotifyState]) {
    send(states, &[]);
}

pub fn notify_reloading() {
    let now = NotifyState::monotonic_usec_now();
    notify(&Vec::from_iter(
        [NotifyState::Reloading].into_iter().chain(now),
    ));
}

/// The crate's own sender has no deadline, and knows no abstract address.
fn send(states: &[NotifyState], descriptors: &[BorrowedFd<'_>]) {
    let Some(address) = env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let text = String::from_iter(states.iter().map(|state| format!("{state}\n")));
    let sent = connect(&address)
        .and_then(|socket| ipc::send_with(socket.as_fd(), text.as_bytes(), descriptors));
    if let Err(error) = sent {
        log::warn!("cannot reach the service manager: {error}");
    }
}

fn connect(address: &OsStr) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_DEADLINE))?;
    socket.connect_addr(&match address.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(address)?,
    })?;
    Ok(socket)
}

/// systemd's descriptor store, and how many it takes.
pub struct DescriptorStore(usize);

impl DescriptorStore {
    pub fn find() -> Option<Self> {
        env::var_os("NOTIFY_SOCKET")?;
        let capacity = env::var("FDSTORE").ok()?.parse().ok()?;
        (capacity > 0).then_some(Self(capacity))
    }

    pub fn items(&self) -> io::Result<Items> {
        if env::var("LISTEN_PID") != Ok(std::process::id().to_string()) {
            return Ok(Items::new());
        }
        let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
        let named = names.split_terminator(':').zip(FIRST_DESCRIPTOR..);
        named
            .map(|(name, number)| Ok((name.into(), sys::inherited(number)?)))
            .collect()
    }
}

impl FdHolder for DescriptorStore {
    fn put(&self, name: &str, descriptor: BorrowedFd<'_>) {
        // If it were polled, a pipe would be dropped at its writer's exit with its last bytes.
        let unpolled = NotifyState::Custom("FDPOLL=0");
        let states = [NotifyState::FdStore, NotifyState::FdName(name), unpolled];
        send(&states, &[descriptor]);
    }

    fn remove(&self, name: &str) {
        notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]);
    }

    fn capacity(&self) -> usize {
        self.0
    }
}
