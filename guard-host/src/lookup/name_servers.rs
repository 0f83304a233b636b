//! Reads `/etc/resolv.conf` in the calling process's own view, and has inotify watch it.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr},
    os::fd::BorrowedFd,
    path::Path,
};

use rustix::fs::inotify::{self, WatchFlags};
use serde::{Deserialize, Serialize};

use crate::program::package_files::read_start;

const MAX_NAME_SERVERS: usize = 8;
const MAX_FILE_BYTES: u64 = 16 * 1024;
const PATH: &str = "/etc/resolv.conf";

/// Whom a process's resolver asks.
#[derive(Clone, Serialize, Deserialize)]
pub struct NameServers {
    pub addresses: Vec<IpAddr>,
    /// inotify will tell of any change.
    pub is_watched: bool,
}

/// With no name server listed, resolvers ask the local host.
pub fn fallback() -> Vec<IpAddr> {
    vec![Ipv4Addr::LOCALHOST.into()]
}

pub fn read(inotify: Option<BorrowedFd<'_>>) -> NameServers {
    let watch =
        |path, events| inotify.is_some_and(|it| inotify::add_watch(it, path, events).is_ok());
    let (path, arrivals) = (Path::new(PATH), WatchFlags::CREATE | WatchFlags::MOVED_TO);
    let is_folder_watched = watch("/etc", arrivals) || !Path::new("/etc").is_dir();
    // A file that is replaced loses a link, which is one of its attributes.
    let changes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
    let is_file_watched = match fs::metadata(path) {
        Ok(found) => !found.is_file() || watch(PATH, changes),
        // Nothing tells when the target of a link comes to be.
        Err(_) => !path.is_symlink(),
    };
    // The endless files of procfs have no length.
    let has_text = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() > 0);
    let text = has_text.then(|| read_start(path, MAX_FILE_BYTES)).flatten();
    let listed = text.iter().flat_map(|it| it.lines()).filter_map(|line| {
        let rest = line.strip_prefix("nameserver")?.trim_start();
        rest.split([' ', '\t', '%', '#', ';']).next()?.parse().ok()
    });
    let listed = Vec::from_iter(listed.take(MAX_NAME_SERVERS));
    NameServers {
        addresses: if listed.is_empty() {
            fallback()
        } else {
            listed
        },
        is_watched: is_folder_watched && is_file_watched,
    }
}
