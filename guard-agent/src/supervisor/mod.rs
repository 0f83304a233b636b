//! The root process: probes, discovery and the splice. It moves bytes but never parses a message.

mod adopt;
mod candidate;
mod command;
mod followers;
mod intercept;
mod jobs;
mod lifecycle;
mod lineage;
mod preflight;
mod release;
mod scope;
pub mod sentinel;
mod sessions;
mod signer;
mod startup;
mod target;
mod worker_keeper;
mod worker_link;

use std::{
    collections::HashMap,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex, atomic::AtomicBool},
};

use aya::maps::MapData;
use guard_engine::Policy;
use nix::unistd::Pid;
pub use startup::run;

use crate::{control, policy_file::PolicySource, probes::Probes, runtime::lock};

struct LoadedPolicy {
    source: PolicySource,
    compiled: Arc<Policy>,
}

/// Locks are taken in the order in which they are listed.
struct Supervisor {
    scope: scope::Scope,
    probes: Probes,
    sentinel: sentinel::Sentinel,
    jobs: Arc<jobs::Jobs>,
    metrics: TcpListener,
    control: control::Listener,
    /// Opened for the worker, and never read here.
    pins: std::fs::File,
    signer: signer::Signer,
    policy_path: Option<PathBuf>,
    full_tap_bytes: u32,
    /// The ring in use, and its size.
    tap_ring: Mutex<Option<(MapData, u32)>>,
    policy: Mutex<LoadedPolicy>,
    sessions: Mutex<HashMap<u64, sessions::Session>>,
    worker: worker_link::WorkerLink,
    ready: AtomicBool,
    /// The worker is not to be replaced any more.
    finished: AtomicBool,
}

/// A process of the agent's own. Its own group keeps the terminal's signals from it.
fn own_subcommand(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("guard-agent")
        .arg(name)
        .current_dir("/")
        .process_group(0);
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "GUARD_AGENT_LOG"));
    command
}

impl Supervisor {
    fn current_policy(&self) -> Arc<Policy> {
        Arc::clone(&lock(&self.policy).compiled)
    }

    fn job(self: &Arc<Self>, pid: Option<Pid>, work: impl FnOnce(&Self) + Send + 'static) {
        let supervisor = Arc::clone(self);
        self.jobs.spawn(pid, move || work(&supervisor));
    }

    fn dispatch_events(self: &Arc<Self>) {
        self.probes.drain_events(|event| {
            let pid = Pid::from_raw(event.pid as i32);
            self.job(Some(pid), move |supervisor| supervisor.intercept(&event));
        });
    }
}
