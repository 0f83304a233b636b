//! Signs and stores what the worker has drafted.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, ensure};
use guard_engine::{
    Audit,
    receipt::{Draft, Event, Subject},
};
use guard_host::{
    ipc,
    receipts::{Intake, QUEUE_VERSION, Writer, WriterStatus, note},
    sync::lock,
};
use serde::{Deserialize, Serialize};

use crate::{
    store,
    store::{Record, Store},
};

/// Stored with the ring of unsigned drafts, and with the bookmark that says how far that is signed.
#[derive(Serialize, Deserialize)]
struct StoredQueue {
    version: u32,
}

impl Record for StoredQueue {
    const KIND: &str = "receipt queue";
}

/// Holds the signing key, so that the worker need not.
pub struct Signer {
    /// Absent once the chain is sealed.
    intake: Arc<Mutex<Option<Intake>>>,
    ring: Arc<OwnedFd>,
    store: Arc<Store>,
}

impl Signer {
    /// Goes on with the last supervisor's queue, if the store has one. Its worker must be dead.
    pub fn new(mut writer: Writer, store: &Arc<Store>, is_first: bool) -> anyhow::Result<Self> {
        // A successor writes its own receipt for the outage, with the times.
        let is_unsealed = is_first && writer.is_unsealed();
        let [ring, bookmark] = queue_files(store)?;
        let intake = Intake::open(writer, &ring, &bookmark);
        let mut intake = intake.context("cannot take up the queue of receipts")?;
        if is_unsealed {
            let cause = "the chain was not sealed when the agent started: the last one crashed or had a full disk, or another is running";
            intake.record(note(Event::Gap, Subject::default()).saying(cause));
        }
        Ok(Self {
            intake: Arc::new(Mutex::new(Some(intake))),
            ring,
            store: Arc::clone(store),
        })
    }

    pub fn digest_key(&self) -> [u8; 32] {
        let key = |intake: &Intake| intake.writer.digest_key();
        lock(&self.intake).as_ref().map(key).unwrap_or_default()
    }

    /// A socket for one worker, on which the ring comes first. A thread serves it until that worker
    /// has gone.
    pub fn connect(&self) -> io::Result<OwnedFd> {
        let (socket, their_end) = UnixStream::pair()?;
        let status = lock(&self.intake).as_ref().map(Intake::status);
        ipc::send(&socket, &status.unwrap_or_default(), &[self.ring.as_fd()])?;
        let intake = Arc::clone(&self.intake);
        thread::Builder::new()
            .name("guard-signer".into())
            .spawn(move || {
                while let Ok(Some((fill, _))) = ipc::receive(&socket) {
                    let status = lock(&intake).as_mut().map(|intake| intake.store(fill));
                    status.inspect(WriterStatus::schedule_this_thread);
                    if status.is_none_or(|status| ipc::send(&socket, &status, &[]).is_err()) {
                        return;
                    }
                }
            })?;
        Ok(their_end.into())
    }

    pub fn record(&self, draft: Draft) {
        if let Some(intake) = &mut *lock(&self.intake) {
            intake.record(draft);
        }
    }

    pub fn configure(&self, audit: &Audit) {
        if let Some(intake) = &mut *lock(&self.intake) {
            intake.writer.audit = audit.clone();
        }
    }

    /// Like [`Self::seal`], when nobody will read the ring again.
    pub fn seal_for_good(&self) {
        self.store.remove::<StoredQueue>(0);
        self.seal(Vec::new());
    }

    /// Stores what is queued, and ends the chain with a checkpoint. Nothing is stored after it.
    pub fn seal(&self, final_text: Vec<Draft>) {
        let has_successor = self.store.has::<StoredQueue>(0);
        let close = |mut intake: Intake| intake.close(final_text, has_successor);
        if let Some(Err(error)) = lock(&self.intake).take().map(close) {
            log::error!("{error:#}");
        }
    }
}

fn queue_files(store: &Store) -> anyhow::Result<[Arc<OwnedFd>; 2]> {
    const ROLES: [&str; 2] = ["ring", "bookmark"];
    if let Some(mut stored) = store.get::<StoredQueue>(0)
        && let [Some(ring), Some(bookmark)] = ROLES.map(|role| stored.contents.remove(role))
    {
        let version = stored.record.version;
        ensure!(
            version == QUEUE_VERSION,
            "the queue of receipts has the unknown version {version}"
        );
        return Ok([ring, bookmark]);
    }
    let files = Intake::create_files()?.map(Arc::new);
    let record = StoredQueue {
        version: QUEUE_VERSION,
    };
    store.put(0, &record, store::contents(ROLES.into_iter().zip(&files)));
    Ok(files)
}
