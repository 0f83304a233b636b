//! What all sessions draw on: shared processes, HTTP clients, ids, and the upstreams' secrets.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs::File,
    io::Read,
    path::PathBuf,
    rc::{Rc, Weak},
    time::Duration,
};

use anyhow::{Context, ensure};
use guard_engine::{SecretSource, Setting, Upstream};
use guard_worker::{sandbox::outside, session::SharedState};
use reqwest::{Certificate, Client, redirect};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout},
};

use super::{connection::UpstreamConnection, isolation::Isolation};

const MAX_FILE_BYTES: u64 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// What all callers' sessions draw on to reach their upstreams.
pub struct Pool {
    pub shared: Rc<SharedState>,
    pub isolation: Isolation,
    slots: RefCell<Vec<(Upstream, Weak<Mutex<UpstreamSlot>>)>>,
    /// By the certificates that they trust, where those are not the system's.
    clients: RefCell<HashMap<Option<String>, Client>>,
    last_serial: Cell<u64>,
    /// Each child and remote session holds a receiver until it has ended.
    pub running: watch::Sender<()>,
}

/// Holds an upstream's current connection. All sessions with a shared upstream use one slot.
#[derive(Default)]
pub struct UpstreamSlot {
    pub connection: Option<Rc<UpstreamConnection>>,
    pub last_failure: Option<(Instant, String)>,
    /// What went wrong in the last start, in more detail than a caller may be told.
    pub last_error: Option<String>,
    /// Some servers exit on a request that comes before `initialize`.
    pub skips_discovery: bool,
}

impl Drop for UpstreamSlot {
    fn drop(&mut self) {
        (self.connection.iter()).for_each(|connection| connection.close("its session has ended"));
    }
}

impl Pool {
    pub fn new(shared: Rc<SharedState>, state_dir: Option<PathBuf>) -> Rc<Self> {
        Rc::new(Self {
            shared,
            isolation: Isolation::new(state_dir),
            slots: RefCell::default(),
            clients: RefCell::default(),
            last_serial: Cell::new(0),
            running: watch::Sender::new(()),
        })
    }

    pub fn slot(&self, config: &Upstream) -> Rc<Mutex<UpstreamSlot>> {
        if !config.is_shared {
            return Rc::default();
        }
        let mut slots = self.slots.borrow_mut();
        slots.retain(|(_, slot)| slot.strong_count() > 0);
        let known = slots.iter().find(|(other, _)| other == config);
        known
            .and_then(|(_, slot)| slot.upgrade())
            .unwrap_or_else(|| {
                let slot = Rc::default();
                slots.push((config.clone(), Rc::downgrade(&slot)));
                slot
            })
    }

    /// Waits, for a limited time, until every child and remote session has ended.
    pub async fn await_idle(&self) {
        let _ = timeout(SHUTDOWN_TIMEOUT, self.running.closed()).await;
    }

    pub fn next_serial(&self) -> u64 {
        self.last_serial.update(|last| last + 1);
        self.last_serial.get()
    }

    /// It takes no proxy and follows no redirect itself, since either could get the upstream's
    /// credentials.
    pub fn client(&self, url: &str, ca_file: Option<&str>) -> anyhow::Result<Client> {
        let trusted = if url.starts_with("https:") {
            ca_file.map(read_file).transpose()?
        } else {
            // The host may have no certificates, and none is needed.
            Some(String::new())
        };
        if let Some(client) = self.clients.borrow().get(&trusted) {
            return Ok(client.clone());
        }
        let mut client = Client::builder()
            .user_agent(concat!("guard-agent/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if let Some(pem) = &trusted {
            client = client.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes())?);
        }
        // It reads the system's certificates.
        let client = outside(|| client.build())?;
        self.clients.borrow_mut().insert(trusted, client.clone());
        Ok(client)
    }
}

fn read_file(path: &str) -> anyhow::Result<String> {
    let owned = path.to_owned();
    let read = move || {
        let path = &owned;
        ensure!(std::fs::metadata(path)?.is_file(), "it is not a file");
        let mut text = String::new();
        (File::open(path)?.take(MAX_FILE_BYTES + 1)).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is over 1 MiB");
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    };
    outside(read).with_context(|| format!("cannot read {path}"))
}

pub fn value_of(setting: &Setting) -> anyhow::Result<String> {
    let secret = match &setting.secret {
        None => String::new(),
        Some(SecretSource::File(path)) => read_file(path)?,
        // The error of a value that is not UTF-8 would quote it.
        Some(SecretSource::Env(name)) => {
            (std::env::var(name).ok()).with_context(|| format!("the variable {name} is not set"))?
        }
    };
    Ok(format!("{}{secret}", setting.text))
}

/// A random id that nobody can guess.
pub fn random_token() -> Option<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).ok()?;
    Some(hex::encode(bytes))
}
