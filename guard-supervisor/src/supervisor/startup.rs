//! `guard-agent run`: puts the supervisor together, and runs it until it stops or hands over.

use std::{
    collections::HashSet,
    os::fd::AsFd,
    process::ExitCode,
    sync::{Arc, Mutex, atomic::Ordering},
    thread::{self, JoinHandle},
};

use anyhow::Context;
use guard_host::{
    policy_file::{Loader, PolicySource, UserFiles, Whereabouts},
    receipts::Writer,
    state::StateDir,
    wakeup::Wakeup,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;

use super::{
    Options, Supervisor,
    attend::Parting,
    origin::Origin,
    preflight,
    restart_holds::continue_held,
    scope::{Hierarchy, Scope},
    seat::{Seat, Tenure},
    sentinel, signals,
    signals::Signals,
    signer::Signer,
    store::Contents,
    succession, systemd,
    worker_keeper::RESTART_INTERVAL,
};
use crate::probes::Probes;

/// After this many in a row the sessions are closed, which is better than to leave them hanging.
const MAX_FAILED_STARTS: u32 = 5;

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

fn supervise(options: &Options, origin: Origin) -> anyhow::Result<ExitCode> {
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
    let supervisor = Arc::new(Supervisor::new(options, scope, &loader, origin)?);
    let whereabouts = Whereabouts::Pattern(options.user_policy.clone());
    supervisor
        .user_files
        .get_or_init(|| UserFiles::new(whereabouts, supervisor.clone()));
    let mut keeper = (supervisor.start()).inspect_err(|_| supervisor.fail_to_start())?;
    let is_stopping = (supervisor.store.get::<Tenure>(0)).is_some_and(|it| it.record.is_stopping);
    let parting = match is_stopping {
        true => Ok(Parting::Stop(ExitCode::SUCCESS)),
        false => (supervisor.follow(loader))
            .and_then(|()| supervisor.attend(options, &signals, open_files)),
    };
    if let Ok(Parting::HandOver) = parting {
        supervisor.hand_over_all(&keeper);
        if !signals::is_stop_pending() {
            supervisor.signer.seal(Vec::new());
            return Ok(ExitCode::SUCCESS);
        }
        // No successor may come now, and only a worker can drain a session.
        supervisor.finished.store(false, Ordering::SeqCst);
        keeper = supervisor.start_keeper()?;
    }
    supervisor.leave(&keeper);
    supervisor.seat.vacate();
    supervisor.sentinel.dismiss();
    supervisor.scope.dissolve();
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
    succession::await_last_worker(&origin.store);
    let writer = Writer::open(&state, audit, options.command.is_empty())?;
    Signer::new(writer, &origin.store, false)?.seal_for_good();
    Ok(())
}

/// Returns the limit as it was.
pub fn raise_file_limit() -> rustix::io::Result<Rlimit> {
    let before = getrlimit(Resource::Nofile);
    let current = before.maximum;
    setrlimit(Resource::Nofile, Rlimit { current, ..before }).map(|()| before)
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

impl Supervisor {
    /// Until the sentinel is armed, a failure leaves everything with whoever held it.
    fn new(
        options: &Options,
        scope: Scope,
        loader: &Loader,
        mut origin: Origin,
    ) -> anyhow::Result<Self> {
        let (policy, is_fresh) = (loader.in_force(), !origin.is_successor());
        let has_no_command = options.command.is_empty();
        let state = StateDir::for_supervisor(options.state_dir.as_deref());
        let (upkeep_bell, sweep_bell) = (Wakeup::new()?, Wakeup::new()?);
        let mut parts = || {
            let mut probes =
                Probes::load(scope.as_fd()).map_err(|error| preflight::probes_refused(&error))?;
            probes.is_named_only = options.named_only;
            let pins = state.open_pins()?;
            let tag_key = guard_host::state::tag_key::load_or_create(&state)?;
            let writer = Writer::open(&state, policy.policy.audit().clone(), has_no_command)?;
            let enter = || origin.enter(&state, scope.id()?, options.replace);
            let door = has_no_command.then(enter).transpose()?;
            succession::await_last_worker(&origin.store);
            let seat = Seat::take(options, &state, &origin.store, door)?;
            let sentinel = origin.settle(has_no_command)?;
            seat.keep(options, &state, &scope, &origin.store)?;
            anyhow::Ok((probes, pins, tag_key, writer, seat, sentinel))
        };
        let (probes, pins, tag_key, writer, seat, sentinel) = parts().inspect_err(|_| {
            if is_fresh {
                scope.dissolve();
            }
        })?;
        origin.store.put(0, &*policy.source, Contents::new());
        let supervisor = Self {
            scope,
            probes,
            sentinel,
            signer: Signer::new(writer, &origin.store, seat.restarts == 0)?,
            store: origin.store,
            jobs: Arc::default(),
            pins,
            tag_key,
            seat,
            reloader: Default::default(),
            is_reloading: Default::default(),
            user_files: Default::default(),
            last_load_failed: loader.has_failed().into(),
            last_outage: Default::default(),
            upkeep_bell,
            sweep_bell,
            resolvers: Default::default(),
            retries: Default::default(),
            known_servers: Default::default(),
            postponed: Default::default(),
            leaving: Mutex::default(),
            seemed_needless: Mutex::default(),
            user_policies: Mutex::default(),
            full_tap_bytes: guard_host::quota::budget()
                .tap_ring_bytes(options.tap_buffer_mib.next_power_of_two() << 20),
            tap_ring: Mutex::default(),
            policy: Mutex::new(policy),
            sessions: Mutex::default(),
            servers: Mutex::default(),
            wards: Mutex::default(),
            worker: Default::default(),
            ready: Default::default(),
            finished: Default::default(),
        };
        supervisor.arm_sentinel(origin.last)?;
        supervisor.seat.control.write_pid();
        Ok(supervisor)
    }

    fn follow(self: &Arc<Self>, loader: Loader) -> anyhow::Result<()> {
        let supervisor = Arc::clone(self);
        let reloader = loader.follow(move |update| supervisor.apply(update))?;
        self.reloader.get_or_init(|| reloader);
        Ok(())
    }

    fn start_keeper(self: &Arc<Self>) -> anyhow::Result<JoinHandle<()>> {
        let (worker, supervisor) = (self.start_worker(0)?, Arc::clone(self));
        let keeper = thread::Builder::new().spawn(move || supervisor.keep_worker(worker))?;
        // On a busy host it may need several times the usual patience.
        (0..6)
            .find_map(|attempt| {
                thread::sleep(RESTART_INTERVAL * attempt);
                self.sync_with_worker()
            })
            .context("the worker did not start")?;
        Ok(keeper)
    }

    /// Returns the thread that keeps the worker, once the scope is guarded.
    fn start(self: &Arc<Self>) -> anyhow::Result<JoinHandle<()>> {
        let refused = |error| preflight::probes_refused(&error);
        self.keep_sentinel()?;
        self.start_heartbeat()?;
        self.probes.start_tracking().map_err(refused)?;
        self.restore_records();
        let marks = self.restore_sessions();
        let mut kept = HashSet::from_iter(self.sessions_where(|_| true).iter().map(|it| it.0));
        let keeper = self.start_keeper()?;
        self.resize_tap_ring()?;
        self.configure_probes()?;
        self.start_egress()?;
        kept.extend(self.restore_servers());
        self.keep_hooks()?;
        let supervisor = Arc::clone(self);
        thread::Builder::new().spawn(move || supervisor.follow_sockets())?;
        self.probes.start_intercepting().map_err(refused)?;
        self.drop_stale_marks(&marks);
        let has_no_gap = self.take_over_holds();
        let supervisor = Arc::clone(self);
        thread::Builder::new().spawn(move || {
            while supervisor.probes.wait_for_events() {
                supervisor.dispatch_events();
            }
        })?;
        self.start_retries()?;
        self.refresh_users();
        self.release_if_observing();
        self.adopt_running();
        self.adopt_listeners();
        self.end_outage(&kept, has_no_gap);
        self.store
            .amend::<Tenure>(0, |it| it.record.failed_starts = 0);
        self.start_upkeep()?;
        self.declare_ready();
        let status = format!("guarding {}", self.scope.path().display());
        systemd::notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
        Ok(keeper)
    }

    /// Leaves inherited sessions to another try. The probes may still be stopping processes.
    fn fail_to_start(&self) {
        continue_held(&self.store);
        let mut failures = MAX_FAILED_STARTS;
        self.store.amend::<Tenure>(0, |kept| {
            kept.record.failed_starts += 1;
            failures = kept.record.failed_starts;
        });
        if self.seat.restarts == 0 || failures >= MAX_FAILED_STARTS {
            self.store.close();
            self.signer.seal(Vec::new());
            self.sentinel.stand_down();
            self.seat.vacate();
            self.scope.dissolve();
        }
    }
}
