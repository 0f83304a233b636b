//! Opens what a supervisor needs, or takes it over from the last one.

use std::{fs::File, os::fd::AsFd, path::PathBuf, sync::Arc};

use guard_engine::{ProcessPolicy, TagKey};
use guard_host::{
    delivery::Deliveries, policy_file::Loader, receipts::Writer, state::StateDir, wakeup::Wakeup,
};

use super::store_source::StoreSource;
use crate::{
    Options,
    inherited::Inherited,
    policy::PolicyInForce,
    preflight,
    probes::Probes,
    scope::Scope,
    sentinel::Sentinel,
    signer::Signer,
    store::{Contents, Store},
};

/// What can fail to be had. The parts are built from it.
pub struct Resources {
    pub scope: Scope,
    pub probes: Probes,
    pub store: Arc<Store>,
    pub inherited: Inherited,
    pub sentinel: Sentinel,
    pub signer: Signer,
    pub deliveries: Deliveries,
    pub policy: PolicyInForce,
    /// Opened for the worker, and never read here.
    pub pins: File,
    pub tag_key: TagKey,
    pub state_dir: PathBuf,
    pub upkeep_wakeup: Wakeup,
    pub sweep_wakeup: Wakeup,
}

impl Resources {
    /// Until the sentinel is armed, a failure leaves everything with whoever held it.
    pub fn open(
        options: &Options,
        scope: Scope,
        loader: &Loader<ProcessPolicy>,
        store_source: &mut StoreSource,
    ) -> anyhow::Result<Self> {
        let (policy, is_fresh) = (loader.in_force(), !store_source.is_successor());
        let has_no_command = options.command.is_empty();
        let state = StateDir::for_supervisor(options.state_dir.as_deref());
        let (upkeep_wakeup, sweep_wakeup) = (Wakeup::new()?, Wakeup::new()?);
        let mut parts = || {
            let mut probes =
                Probes::load(scope.as_fd()).map_err(|error| preflight::probes_refused(&error))?;
            probes.is_named_only = options.named_only;
            let pins = state.open_pins()?;
            let tag_key = guard_host::state::tag_key::load_or_create(&state)?;
            let writer = Writer::open(&state, policy.policy.audit().clone(), has_no_command)?;
            let enter = || store_source.enter(&state, scope.id()?, options.replace);
            let takeover = has_no_command.then(enter).transpose()?;
            crate::worker::await_last_worker(&store_source.store);
            let inherited = Inherited::take(options, &state, &store_source.store, takeover)?;
            let sentinel = store_source.settle(has_no_command)?;
            inherited.keep(options, &state, &scope, &store_source.store)?;
            anyhow::Ok((probes, pins, tag_key, writer, inherited, sentinel))
        };
        let (probes, pins, tag_key, writer, inherited, sentinel) = parts().inspect_err(|_| {
            if is_fresh {
                scope.dissolve();
            }
        })?;
        store_source.store.put(0, &*policy.source, Contents::new());
        let deliveries = Deliveries::start(&state, policy.policy.sinks());
        Ok(Self {
            scope,
            probes,
            sentinel,
            signer: Signer::new(writer, &store_source.store, inherited.restarts == 0)?,
            deliveries,
            store: Arc::clone(&store_source.store),
            inherited,
            policy: PolicyInForce::new(policy, loader.has_failed()),
            pins,
            tag_key,
            state_dir: state.path().into(),
            upkeep_wakeup,
            sweep_wakeup,
        })
    }
}
