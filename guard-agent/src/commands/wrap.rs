//! `guard-agent wrap`.

use std::{
    io,
    os::fd::AsFd,
    process::{ExitCode, Stdio},
    rc::Rc,
};

use anyhow::Context;
use guard_common::Flow;
use guard_host::{
    identity::Identity,
    messages::Report,
    policy_file::{Loader, Reloader},
    state::StateDir,
};
use guard_worker::{
    runtime,
    session::{
        Inherits, SessionDriver, SessionInfo, SharedState, follow_policy, refuse_launch,
        spawn_confined,
    },
    stdio::{Command, Ends, Relay},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    process::Child,
    signal::unix::{SignalKind, signal},
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    task::spawn_local,
};

use super::{standalone, stdio};
use crate::cli::Wrap;

const FORWARDED: [Signal; 4] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
];

pub fn run(options: &Wrap) -> anyhow::Result<ExitCode> {
    standalone::run(&options.policy, &options.state, |shared, loader| {
        let identity = Identity::wrapped(Pid::this(), &options.command);
        if let Err(refusal) = refuse_launch(&shared, &identity, &options.server) {
            if let Err(error) = stdio::refuse_first_requests(&refusal) {
                log::debug!("could not tell the client: {error}");
            }
            anyhow::bail!(refusal.text());
        }
        runtime::block_on(wrap(options, shared, loader))?
    })
}

async fn wrap(options: &Wrap, shared: Rc<SharedState>, loader: Loader) -> anyhow::Result<ExitCode> {
    standalone::serve_metrics(options.metrics.address, &shared)?;
    if let Ok(state) = StateDir::of_caller(options.state.state_dir.as_deref()) {
        spawn_local(guard_worker::control::serve_once_needed(
            state.path().into(),
            Rc::clone(&shared),
        ));
    }
    let signals = watch_signals(&follow_policy(
        &shared,
        loader,
        standalone::own_policy(&options.policy),
    )?)?;
    let (program, args) = options
        .command
        .split_first()
        .context("no command was given")?;
    let mut command = tokio::process::Command::new(program);
    command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    shared.await_own_policy().await;
    let mut child = match spawn_confined(&shared, &options.server, command, Inherits::All)? {
        Ok(child) => child,
        Err(error) => return Ok(guard_host::exit_status::failed_start(program, &error)),
    };
    let to_server = child
        .stdin
        .take()
        .context("no input pipe")?
        .into_owned_fd()?;
    let from_server = child
        .stdout
        .take()
        .context("no output pipe")?
        .into_owned_fd()?;
    for end in [&to_server, &from_server] {
        rustix::fs::fcntl_setfl(end, rustix::fs::OFlags::NONBLOCK)?;
    }
    let (from_client, _) = stdio::open(io::stdin().as_fd(), Flow::READ)?;
    let (to_client, output_copier) = stdio::open(io::stdout().as_fd(), Flow::WRITE)?;
    guard_host::descriptor::release_stdio()?;

    let pid = Pid::from_raw(child.id().context("the server has no pid")? as i32);
    let identity = Identity::wrapped(pid, &options.command);
    let driver = SessionDriver::new(
        Rc::clone(&shared),
        SessionInfo::declared(identity, &options.server),
    );
    let ends = Ends {
        from_client: Some([from_client, to_server]),
        from_server: Some([from_server, to_client]),
    };
    let (reporter, reports) = mpsc::unbounded_channel();
    let (relay, command_sender) = Relay::declared(ends, driver, reporter)?;
    let relay = spawn_local(relay.run());
    spawn_local(attend(reports, command_sender.clone()));
    shared.metrics.ready.set(true);

    let (status, mut signals) = wait_forwarding_signals(&mut child, pid, signals).await?;
    // What the server wrote is still owed to the client, though its children may hold the pipe.
    let _ = command_sender.send(Command::Drain);
    tokio::select! {
        ended = relay => ended?,
        _ = signals.recv() => return Ok(guard_host::exit_status::exit_code(status)),
    }
    if let Some(copier) = output_copier {
        let _ = copier.join();
    }
    Ok(guard_host::exit_status::exit_code(status))
}

/// Does for the relay what the supervisor does under `run`.
async fn attend(mut reports: UnboundedReceiver<Report>, relay: UnboundedSender<Command>) {
    while let Some(report) = reports.recv().await {
        let command = match report {
            Report::Ask { question, .. } => {
                Command::Answer(guard_worker::resolver::answer_here(question, None).await)
            }
            Report::Reply { .. } => Command::Stop,
            _ => continue,
        };
        let _ = relay.send(command);
    }
}

fn watch_signals(reloader: &Reloader) -> io::Result<UnboundedReceiver<Signal>> {
    let (sender, signals) = mpsc::unbounded_channel();
    for kind in FORWARDED {
        let (mut stream, sender) = (signal(SignalKind::from_raw(kind as i32))?, sender.clone());
        let reloader = (kind == Signal::SIGHUP).then(|| reloader.clone());
        spawn_local(async move {
            while stream.recv().await.is_some() && sender.send(kind).is_ok() {
                reloader.iter().for_each(Reloader::reload);
            }
        });
    }
    Ok(signals)
}

async fn wait_forwarding_signals(
    child: &mut Child,
    pid: Pid,
    mut signals: UnboundedReceiver<Signal>,
) -> io::Result<(std::process::ExitStatus, UnboundedReceiver<Signal>)> {
    loop {
        tokio::select! {
            status = child.wait() => return Ok((status?, signals)),
            // The child has not been reaped, so the pid is still its own.
            Some(signal) = signals.recv() => kill(pid, signal)?,
        }
    }
}
