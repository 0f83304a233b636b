//! The signals that the agent acts on. Its other processes inherit them blocked.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Context;
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};

pub const STOPS: [Signal; 3] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
pub const RELOAD: Signal = Signal::SIGHUP;
pub const HAND_OVER: Signal = Signal::SIGUSR2;

/// Who sent a signal.
pub enum Sender {
    Terminal,
    Process,
}

/// A descriptor from which blocked signals are read.
pub struct Signals(SignalFd);

impl Signals {
    /// Called before any thread starts, so that all of them inherit the mask.
    pub fn block() -> nix::Result<Self> {
        Self::of(STOPS.into_iter().chain([RELOAD, HAND_OVER]))
    }

    pub fn block_with_children() -> nix::Result<Self> {
        Self::of(
            STOPS
                .into_iter()
                .chain([RELOAD, HAND_OVER, Signal::SIGCHLD]),
        )
    }

    fn of(handled: impl Iterator<Item = Signal>) -> nix::Result<Self> {
        let handled = SigSet::from_iter(handled);
        handled.thread_block()?;
        SignalFd::with_flags(&handled, SfdFlags::SFD_CLOEXEC).map(Self)
    }

    pub fn next(&self) -> anyhow::Result<(Signal, Sender)> {
        let info = self.0.read_signal()?.context("no signal came")?;
        let sender = match info.ssi_code {
            libc::SI_KERNEL => Sender::Terminal,
            _ => Sender::Process,
        };
        Ok((Signal::try_from(info.ssi_signo as i32)?, sender))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn is_stop_pending() -> bool {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let stops = SignalFd::with_flags(&SigSet::from_iter(STOPS), flags);
    stops.is_ok_and(|stops| stops.read_signal().is_ok_and(|it| it.is_some()))
}
