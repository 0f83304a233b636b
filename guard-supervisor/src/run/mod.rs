//! `guard-agent run`: puts the supervisor together, and runs it until it stops or hands over.

mod assembly;
mod foreground;
mod heartbeat;
mod reload;
mod resources;
mod shutdown;
mod start;
mod store_source;
mod upkeep;

use std::{process::ExitCode, sync::Arc};

use assembly::Supervisor;
use foreground::ExitReason;
use guard_engine::ProcessPolicy;
use guard_host::{
    descriptor::raise_file_limit,
    policy_file::{Loader, PolicySource, UserPolicyPath},
    receipts::Writer,
    state::StateDir,
};
use resources::Resources;
use store_source::StoreSource;

use crate::{
    Options,
    inherited::InheritedRecord,
    preflight,
    probe_handover::continue_held,
    scope::{Hierarchy, Scope},
    sentinel,
    signals::Signals,
    signer::Signer,
};

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    // A stop must wait until the splices can be undone. With none, it may cut a download short.
    if std::env::var_os("LISTEN_FDS").is_some() {
        Signals::block()?;
    }
    let store_source = StoreSource::find()?;
    if options.as_init && !store_source.has_parent() {
        return sentinel::as_init(!options.command.is_empty());
    }
    // Under systemd the next try may be far off, so what the last probes have stopped goes on.
    let inherited = (!store_source.has_parent()).then(|| Arc::clone(&store_source.store));
    supervise(options, store_source)
        .inspect_err(|_| inherited.iter().for_each(|it| continue_held(it)))
}

fn supervise(options: &Options, mut store_source: StoreSource) -> anyhow::Result<ExitCode> {
    let record = store_source
        .store
        .get::<InheritedRecord>(0)
        .map(|it| it.record);
    let has_lost_scope = store_source.has_parent() || !options.command.is_empty();
    if let Some(record) = record
        .as_ref()
        .filter(|it| has_lost_scope && !it.scope.exists())
    {
        log::info!("nothing is left to guard in {}", record.scope.display());
        if let Err(error) = sign_what_is_left(options, &store_source) {
            log::error!("the last receipts are lost: {error:#}");
        }
        store_source.give_up();
        return Ok(ExitCode::SUCCESS);
    }
    let hierarchy = match preflight::check() {
        // Root may lack what it takes to start the child that parses the policy.
        Err(lack) if nix::unistd::geteuid().is_root() => return Err(lack),
        checked => checked,
    };
    let loader = load_policy(options, &store_source)?;
    let hierarchy = hierarchy?;
    let (signals, open_files) = (Signals::block()?, raise_file_limit()?);
    let scope = find_scope(options, &hierarchy, record.as_ref())?;
    let resources = Resources::open(options, scope, &loader, &mut store_source)?;
    let Supervisor {
        sentinel_keeper,
        inherited,
        store,
        start,
        reloads,
        foreground,
        shutdown,
        user_policies,
    } = Supervisor::assemble(resources, options);
    sentinel_keeper.arm_sentinel(store_source.last)?;
    inherited.control.write_pid();
    let path = UserPolicyPath::Pattern(options.user_policy.clone());
    user_policies.start(path, Arc::new(reloads));
    let keeper = start.start().inspect_err(|_| start.fail_to_start())?;
    let exit_reason = if store
        .get::<InheritedRecord>(0)
        .is_some_and(|stored| stored.record.is_stopping)
    {
        Ok(ExitReason::Stop(ExitCode::SUCCESS))
    } else {
        reloads
            .follow(loader)
            .and_then(|()| foreground.attend(options, &signals, open_files))
    };
    if matches!(exit_reason, Ok(ExitReason::HandOver)) {
        shutdown.hand_over_unless_stopped(&keeper)?;
    } else {
        shutdown.stop(&keeper);
    }
    exit_reason.map(|exit_reason| match exit_reason {
        ExitReason::Stop(status) => status,
        ExitReason::HandOver => ExitCode::SUCCESS,
    })
}

/// For a successor that will start no worker.
fn sign_what_is_left(options: &Options, store_source: &StoreSource) -> anyhow::Result<()> {
    let audit = load_policy(options, store_source)?
        .in_force()
        .policy
        .audit()
        .clone();
    let state = StateDir::of_agent(options.state_dir.as_deref());
    crate::worker::await_last_worker(&store_source.store);
    let writer = Writer::open(&state, audit, options.command.is_empty())?;
    Signer::new(writer, &store_source.store, false)?.seal_for_good();
    Ok(())
}

/// A typo on disk must not leave the sessions of the last supervisor hanging.
fn load_policy(
    options: &Options,
    store_source: &StoreSource,
) -> anyhow::Result<Loader<ProcessPolicy>> {
    let state = StateDir::for_supervisor(options.state_dir.as_deref());
    let stored = store_source
        .store
        .get::<PolicySource>(0)
        .map(|it| it.record);
    Loader::resume(options.policy.as_deref(), Some(state), stored)
}

fn find_scope(
    options: &Options,
    hierarchy: &Hierarchy,
    last: Option<&InheritedRecord>,
) -> anyhow::Result<Scope> {
    match (&options.cgroup, last) {
        (Some(path), _) => hierarchy.existing(path),
        _ if options.host => hierarchy.host(),
        (None, Some(last)) if last.is_for_command => hierarchy.made_earlier(&last.scope),
        (None, Some(_)) => anyhow::bail!("the last agent ran no command: stop the service first"),
        (None, None) => hierarchy.create(),
    }
}
