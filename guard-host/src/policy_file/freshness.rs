//! Tells, without a look at a user's files, that they are as they were when they were last read.

use std::{
    fs::File,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::unistd::{Uid, User};
use rustix::event::PollFlags;

use crate::descriptor::is_signalled;

/// ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS, bcachefs, SquashFS and EROFS.
const LOCAL_FILE_SYSTEMS: [u32; 10] = [
    0xEF53,
    0x5846_5342,
    0x9123_683E,
    0x0102_1994,
    0x794C_7630,
    0xF2F5_2010,
    0x2FC1_2FC1,
    0xCA45_1A4E,
    0x7371_7368,
    0xE0F5_E1E2,
];

/// Whether inotify hears of every change there.
pub fn is_local(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|it| LOCAL_FILE_SYSTEMS.contains(&(it.f_type as u32)))
}

/// What can lead a user's path elsewhere with no word from inotify. Taken before the read.
pub struct PathContext {
    uid: u32,
    account: Option<(String, PathBuf)>,
    /// It signals the next change to any mount, once.
    mounts: OwnedFd,
}

impl PathContext {
    pub fn of(uid: u32) -> Option<Self> {
        Some(Self {
            uid,
            account: account(uid).ok()?,
            mounts: File::open("/proc/self/mountinfo").ok()?.into(),
        })
    }
}

fn account(uid: u32) -> nix::Result<Option<(String, PathBuf)>> {
    Ok(User::from_uid(Uid::from_raw(uid))?.map(|it| (it.name, it.dir)))
}

/// Shows that a user's files have not changed since they were read.
pub struct FreshnessCheck {
    pub(super) path_context: PathContext,
    /// A copy of the watch's, which is never read here.
    pub(super) inotify: OwnedFd,
    /// The watch has taken events out, and they may be of a change.
    pub(super) has_taken_events: Arc<AtomicBool>,
}

impl FreshnessCheck {
    /// False from the first change on. The caller then drops it, since a mount signals only once.
    pub fn holds(&self) -> bool {
        let PathContext {
            uid,
            account: before,
            mounts,
        } = &self.path_context;
        // In this order, since an event goes from the queue to the flag.
        !is_signalled(&self.inotify, PollFlags::IN)
            && !self.has_taken_events.load(Ordering::SeqCst)
            && !is_signalled(mounts, PollFlags::PRI)
            && account(*uid).as_ref() == Ok(before)
    }
}
