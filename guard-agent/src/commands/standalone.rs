//! The set-up of a command that runs its sessions in its own process: `wrap` and `gateway`.

use std::{
    fs::File,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    rc::Rc,
    sync::Arc,
};

use guard_engine::{Audit, OnAuditError, TagKey};
use guard_host::{
    delivery::Deliveries,
    policy_file,
    policy_file::Loader,
    receipts::Writer,
    state::{StateDir, pins_in_memory, tag_key},
};
use guard_worker::{
    metrics_server,
    receipt_queue::LocalWriter,
    sandbox::outside,
    session::{SharedState, record_policy_load},
};
use tokio::task::spawn_local;

use crate::cli::{PolicyFlag, StateFlag};

/// Seals the receipts after `work`, which must have dropped all that it was given.
pub fn run(
    policy: &PolicyFlag,
    state: &StateFlag,
    work: impl FnOnce(Rc<SharedState>, Loader) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    let given = state.state_dir.as_deref();
    let loader: Loader = Loader::start(policy.path.as_deref(), StateDir::of_caller(given).ok())?;
    let host = loader.in_force();
    let (pins, tag_key, writer) = open_state(given, host.policy.audit())?;
    let state = StateDir::of_caller(given).ok().filter(|_| writer.is_some());
    let deliveries = state.map(|state| Arc::new(Deliveries::start(&state, host.policy.sinks())));
    if deliveries.is_none() && !host.policy.sinks().is_empty() {
        log::warn!("with no receipts, nothing is sent to webhooks or collectors");
    }
    let (local, queue) = writer.map(LocalWriter::start).transpose()?.unzip();
    let shared = SharedState::new(host, pins, tag_key, queue)?;
    shared.deliveries.replace(deliveries.clone());
    record_policy_load(&shared);
    let result = work(shared, loader);
    outside(move || {
        if let Some(Err(error)) = local.map(LocalWriter::finish) {
            log::error!("{error:#}");
        }
        deliveries.inspect(|deliveries| deliveries.finish());
    });
    result
}

fn open_state(
    given: Option<&Path>,
    audit: &Audit,
) -> anyhow::Result<(File, TagKey, Option<Writer>)> {
    let open = |state: StateDir| {
        Ok((
            state.open_pins()?,
            tag_key::load_or_create(&state)?,
            Some(Writer::open(&state, audit.clone(), false)?),
        ))
    };
    match StateDir::of_caller(given).and_then(open) {
        // A client may start its servers with no usable home, and they should still be guarded.
        Err(error) if given.is_none() && audit.on_error == OnAuditError::Continue => {
            log::warn!("keeping no receipts, and pins only for this session: {error:#}");
            Ok((pins_in_memory()?, tag_key::random()?, None))
        }
        opened => opened,
    }
}

pub fn serve_metrics(address: Option<SocketAddr>, shared: &Rc<SharedState>) -> anyhow::Result<()> {
    if let Some(address) = address {
        let listener = guard_host::metrics_socket::bind(address)?;
        spawn_local(metrics_server::serve(
            listener,
            Rc::clone(shared),
            Rc::new(|| ()),
        )?);
    }
    Ok(())
}

/// The user's own layer, unless that very file is given as the policy.
pub fn own_policy(policy: &PolicyFlag) -> Option<PathBuf> {
    let own = policy_file::user_policy_path(&std::path::absolute(std::env::home_dir()?).ok()?);
    let given = policy
        .path
        .as_ref()
        .and_then(|path| path.canonicalize().ok());
    (given.is_none() || given != own.canonicalize().ok()).then_some(own)
}
