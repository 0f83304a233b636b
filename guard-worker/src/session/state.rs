//! What all the sessions of one process share.

use std::{
    cell::{Cell, RefCell},
    fs::File,
    io,
    os::fd::AsFd,
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use guard_engine::{
    Ledger, Policy, TagKey,
    receipt::{Draft, Subject},
    sanitised,
};
use guard_host::{delivery::Deliveries, identity::Identity, policy_file::Loaded, state::PinLog};

use super::{
    chain, egress::EgressEvents, inventory::Inventory, policies::Policies, rate_log::RateLog,
};
use crate::{
    approvals::HeldMessages, metrics::Metrics, quota::Quotas, receipt_queue::ReceiptQueue,
};

/// What all the sessions of one process share. It stays on the thread that runs them.
pub struct SharedState {
    pub(crate) policies: Policies,
    /// Absent only under a `wrap` that has nowhere to keep them.
    pub receipts: Option<ReceiptQueue>,
    /// Under `run` they are the supervisor's.
    pub deliveries: RefCell<Option<Arc<Deliveries>>>,
    pub(super) ledger: Ledger,
    /// Only a worker has one.
    rate_log: RefCell<Option<RateLog>>,
    pub(super) pins: RefCell<PinLog>,
    /// The same moment twice: the engine gets Unix time that a change of the clock cannot move.
    started: Instant,
    started_ms: u64,
    pub(super) chain_key: Cell<chain::Key>,
    pub(crate) egress: EgressEvents,
    pub metrics: Metrics,
    pub(crate) inventory: Inventory,
    pub(crate) quotas: Quotas,
    pub(crate) held_messages: HeldMessages,
}

impl SharedState {
    pub fn new(
        host: Loaded,
        pins: File,
        tag_key: TagKey,
        receipts: Option<ReceiptQueue>,
    ) -> anyhow::Result<Rc<Self>> {
        let ledger = Ledger::new(tag_key);
        let mut pins = PinLog::new(pins);
        pins.sync(&ledger, Instant::now());
        let metrics = Metrics::new()?;
        Ok(Rc::new(Self {
            policies: Policies::new(host),
            receipts,
            deliveries: RefCell::default(),
            ledger,
            rate_log: RefCell::default(),
            pins: RefCell::new(pins),
            started: Instant::now(),
            started_ms: guard_host::clock::unix_ms(),
            chain_key: Cell::new(chain::Key::random()?),
            egress: EgressEvents::default(),
            quotas: Quotas::new(metrics.limited.clone()),
            metrics,
            inventory: Inventory::default(),
            held_messages: Default::default(),
        }))
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.ms_at(Instant::now())
    }

    pub(super) fn ms_at(&self, moment: Instant) -> u64 {
        self.started_ms + moment.duration_since(self.started).as_millis() as u64
    }

    /// The host's policy, without any user's layer.
    pub fn policy(&self) -> Arc<Policy> {
        self.policies.host().policy
    }

    /// The file that the host's policy was read from.
    pub fn policy_path(&self) -> String {
        self.policies.loaded().source.name.clone()
    }

    /// Waits until the policy of the user who runs this process is in force.
    pub async fn await_own_policy(&self) {
        self.policies
            .await_user(nix::unistd::getuid().as_raw(), false)
            .await;
    }

    /// Keeps a copy of the rate counts in `file`. Call it after [`Self::restore`], and before any
    /// session starts.
    pub(crate) fn log_rates_in(&self, file: impl AsFd) -> io::Result<()> {
        let log = RateLog::open(file, &self.ledger, self.now_ms())?;
        self.rate_log.replace(Some(log));
        Ok(())
    }

    /// Call it after each verdict, before that is carried out.
    pub(super) fn log_rates(&self) {
        if let Some(log) = &mut *self.rate_log.borrow_mut() {
            log.catch_up(&self.ledger, || self.now_ms());
        }
    }

    /// The part of a subject that says under which policy something happened.
    pub fn policy_subject(&self) -> Subject {
        Subject {
            mode: Some(self.policy().mode().as_str().into()),
            policy_digest: Some(self.policies.host().digest.to_string()),
            ..Subject::default()
        }
    }

    pub(crate) fn subject_of(&self, identity: &Identity, server: &str) -> Subject {
        let (package, pod) = (identity.package.as_ref(), identity.pod.as_ref());
        Subject {
            // An account may be named like an e-mail address, and it is the point of the receipt.
            user: Some(guard_engine::printable(&identity.user)),
            client: identity
                .client
                .as_ref()
                .map(|client| sanitised(&client.program)),
            server: Some(sanitised(server)),
            package: package.map(|package| sanitised(&package.name)),
            package_version: package
                .and_then(|package| package.version.as_deref())
                .map(sanitised),
            container: identity.container.clone(),
            pod: pod.map(|pod| guard_engine::printable(&pod.name)),
            namespace: pod.map(|pod| guard_engine::printable(&pod.namespace)),
            pid: Some(identity.pid),
            mode: Some(identity.mode_as(&self.policy(), server).as_str().into()),
            ..self.policy_subject()
        }
    }

    pub fn record(&self, draft: Draft) {
        if let Some(queue) = &self.receipts {
            queue.push_now(draft);
        }
    }
}
