//! Lets each user read their own receipts, a few requests at a time.

use std::{
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    sync::Mutex,
    thread,
};

use anyhow::anyhow;
use guard_host::{receipts::own, sync::lock};

const READERS_EACH: usize = 4;

/// Answers the connections on which users have asked the worker for their receipts.
pub struct OwnReceipts {
    pub state_directory: PathBuf,
    /// The user of each connection that is being answered.
    pub readers: Mutex<Vec<u32>>,
}

impl OwnReceipts {
    pub fn answer(&'static self, connection: OwnedFd, wanted: own::Wanted) {
        let connection = UnixStream::from(connection);
        let Ok(peer) = rustix::net::sockopt::socket_peercred(&connection) else {
            return;
        };
        let uid = peer.uid.as_raw();
        let mut readers = lock(&self.readers);
        if readers.iter().filter(|reader| **reader == uid).count() >= READERS_EACH {
            let error = anyhow!("{READERS_EACH} of your commands are reading receipts already");
            return own::send_error(&connection, &error);
        }
        let answer = move || {
            if let Err(error) = own::send(&self.state_directory, &connection, uid, wanted) {
                own::send_error(&connection, &error);
            }
            let mut readers = lock(&self.readers);
            let place = readers.iter().position(|reader| *reader == uid);
            place.map(|place| readers.swap_remove(place));
        };
        if thread::Builder::new().spawn(answer).is_ok() {
            readers.push(uid);
        }
    }
}
