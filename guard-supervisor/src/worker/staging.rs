//! Gives each worker the pipe through which it writes answers. Whether the pipe is empty after a
//! crash tells the next worker whether the last answer went out.
//! The log of rate counts goes along, since it too must be there before any session.

use std::{collections::VecDeque, io, os::fd::AsFd, sync::Arc};

use guard_host::messages::Order;
use rustix::pipe::{PipeFlags, pipe_with};
use serde::{Deserialize, Serialize};

use crate::{
    store,
    store::{Record, Store, StoreEntry},
    worker_link::WorkerLink,
};

/// A worker may die before it has looked at what the one before it left.
const REMEMBERED: usize = 64;

/// Stored with the reading end of a worker's staging pipe, and with the log of rate counts.
#[derive(Serialize, Deserialize)]
struct StoredStagingPipe {
    worker: u32,
    emptied_by: VecDeque<u32>,
}

impl Record for StoredStagingPipe {
    const KIND: &str = "worker's stage";
}

/// The last worker must be dead.
pub fn give_staging_pipe(store: &Store, link: &WorkerLink, worker: u32) -> io::Result<()> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let (reader, mut emptied_by) = (Arc::new(reader), VecDeque::new());
    let mut rates = None;
    if let Some(StoreEntry {
        record: last,
        contents,
        ..
    }) = store.get::<StoredStagingPipe>(0)
    {
        rates = contents.get("rates").cloned();
        emptied_by = last.emptied_by;
        emptied_by.retain(|earlier| *earlier != worker);
        if contents
            .get("pipe")
            .is_some_and(|it| rustix::io::ioctl_fionread(it) == Ok(0))
        {
            emptied_by.truncate(REMEMBERED - 1);
            emptied_by.push_front(last.worker);
        }
    }
    let rates = rates.map_or_else(
        || guard_host::memory_files::create_rate_log().map(Arc::new),
        Ok,
    )?;
    let order = Order::StagingPipe {
        emptied_by: emptied_by.clone().into(),
    };
    let record = StoredStagingPipe { worker, emptied_by };
    store.put(
        0,
        &record,
        store::contents([("pipe", &reader), ("rates", &rates)]),
    );
    link.tell(&order, &[reader.as_fd(), writer.as_fd(), rates.as_fd()]);
    Ok(())
}
