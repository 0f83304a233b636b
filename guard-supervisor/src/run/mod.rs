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
use foreground::Parting;
use guard_host::{
    descriptor::raise_file_limit,
    policy_file::{Loader, PolicySource, Whereabouts},
    receipts::Writer,
    state::StateDir,
};
use resources::Resources;
use store_source::Origin;

use crate::{
    Options,
    inherited::Tenure,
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
    let origin = Origin::find()?;
    if options.as_init && !origin.has_parent() {
        return sentinel::as_init(!options.command.is_empty());
    }
    // Under systemd no sentinel is left to continue what the last probes have stopped.
    let inherited = (!origin.has_parent()).then(|| Arc::clone(&origin.store));
    supervise(options, origin).inspect_err(|_| inherited.iter().for_each(|it| continue_held(it)))
}

fn supervise(options: &Options, mut origin: Origin) -> anyhow::Result<ExitCode> {
    let tenure = origin.store.get::<Tenure>(0).map(|it| it.record);
    let has_lost_scope = origin.has_parent() || !options.command.is_empty();
    if let Some(tenure) = tenure
        .as_ref()
        .filter(|it| has_lost_scope && !it.scope.exists())
    {
        log::info!("nothing is left to guard in {}", tenure.scope.display());
        if let Err(error) = sign_what_is_left(options, &origin) {
            log::error!("the last receipts are lost: {error:#}");
        }
        origin.give_up();
        return Ok(ExitCode::SUCCESS);
    }
    let loader = load_policy(options, &origin)?;
    let hierarchy = preflight::check()?;
    let (signals, open_files) = (Signals::block()?, raise_file_limit()?);
    let scope = find_scope(options, &hierarchy, tenure.as_ref())?;
    let resources = Resources::open(options, scope, &loader, &mut origin)?;
    let Supervisor {
        sentinel_keeper,
        seat,
        store,
        start,
        reloads,
        foreground,
        shutdown,
        user_policies,
    } = Supervisor::assemble(resources, options);
    sentinel_keeper.arm_sentinel(origin.last)?;
    seat.control.write_pid();
    let whereabouts = Whereabouts::Pattern(options.user_policy.clone());
    user_policies.start(whereabouts, Arc::new(reloads));
    let keeper = start.start().inspect_err(|_| start.fail_to_start())?;
    let parting = if store
        .get::<Tenure>(0)
        .is_some_and(|stored| stored.record.is_stopping)
    {
        Ok(Parting::Stop(ExitCode::SUCCESS))
    } else {
        reloads
            .follow(loader)
            .and_then(|()| foreground.attend(options, &signals, open_files))
    };
    if matches!(parting, Ok(Parting::HandOver)) {
        shutdown.hand_over_unless_stopped(&keeper)?;
    } else {
        shutdown.stop(&keeper);
    }
    parting.map(|parting| match parting {
        Parting::Stop(status) => status,
        Parting::HandOver => ExitCode::SUCCESS,
    })
}

/// For a successor that will start no worker.
fn sign_what_is_left(options: &Options, origin: &Origin) -> anyhow::Result<()> {
    let audit = load_policy(options, origin)?
        .in_force()
        .policy
        .audit()
        .clone();
    let state = StateDir::of_agent(options.state_dir.as_deref());
    crate::worker::await_last_worker(&origin.store);
    let writer = Writer::open(&state, audit, options.command.is_empty())?;
    Signer::new(writer, &origin.store, false)?.seal_for_good();
    Ok(())
}

/// A typo on disk must not leave the sessions of the last supervisor hanging.
fn load_policy(options: &Options, origin: &Origin) -> anyhow::Result<Loader> {
    let state = StateDir::for_supervisor(options.state_dir.as_deref());
    let kept = origin.store.get::<PolicySource>(0).map(|it| it.record);
    Loader::resume(options.policy.as_deref(), Some(state), kept)
}

fn find_scope(
    options: &Options,
    hierarchy: &Hierarchy,
    last: Option<&Tenure>,
) -> anyhow::Result<Scope> {
    match (&options.cgroup, last) {
        (Some(path), _) => hierarchy.existing(path),
        _ if options.host => hierarchy.host(),
        (None, Some(last)) if last.is_for_command => hierarchy.made_earlier(&last.scope),
        (None, Some(_)) => anyhow::bail!("the last agent ran no command: stop the service first"),
        (None, None) => hierarchy.create(),
    }
}
