//! The kernel's buffer through which observed traffic reaches the worker.

use std::{
    os::fd::AsFd,
    sync::{Mutex, MutexGuard},
};

use anyhow::Context;
use aya::maps::MapData;
use guard_engine::Mode;
use guard_host::{messages::Order, sync::lock};

use crate::{policy::PolicyInForce, probes::Probes, sessions::Sessions, worker_link::WorkerLink};

/// The ring while nothing is observed: room for a session's start, until the full one is in place.
const IDLE_TAP_BYTES: u32 = 1 << 20;

/// Sizes the buffer to what is being observed.
pub struct TapRing {
    pub probes: &'static Probes,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub sessions: &'static Sessions,
    pub ring: Mutex<Option<(MapData, u32)>>,
    pub full_tap_bytes: u32,
    /// Whether connections to a listening server are being observed.
    pub watches_sockets: Box<dyn Fn() -> bool + Send + Sync>,
}

impl TapRing {
    pub fn fit_tap_ring(&self) {
        if let Err(error) = self.resize_tap_ring() {
            log::error!("{error:#}");
        }
    }

    /// The full ring takes much memory, so it exists only while something is observed.
    pub fn resize_tap_ring(&self) -> anyhow::Result<()> {
        let mut current = self.lock();
        let watches_sockets = (self.watches_sockets)();
        let in_use = self.policy.get().uses_mode(Mode::Observe)
            || watches_sockets
            || !self
                .sessions
                .sessions_where(|session| session.is_tapped() && session.recognised)
                .is_empty();
        let bytes = if in_use {
            self.full_tap_bytes
        } else {
            IDLE_TAP_BYTES
        };
        if current.as_ref().is_some_and(|(_, size)| *size == bytes) {
            return Ok(());
        }
        let failed = || format!("cannot make a tap buffer of {} MiB", bytes >> 20);
        let ring = Probes::create_tap_ring(bytes).with_context(failed)?;
        self.worker.tell(&Order::TapRing, &[ring.fd().as_fd()]);
        self.probes.install_tap_ring(&ring).with_context(failed)?;
        self.worker.tell(&Order::RetireTapRing, &[]);
        *current = Some((ring, bytes));
        Ok(())
    }

    /// The ring in use, and its size.
    pub fn lock(&self) -> MutexGuard<'_, Option<(MapData, u32)>> {
        lock(&self.ring)
    }
}
