//! `guard-agent gateway`.

use std::{io, os::fd::AsFd, process::ExitCode, rc::Rc};

use guard_common::Flow;
use guard_gateway as gateway;
use guard_gateway::{Caller, Gateway, Limits, endpoint, front::Front};
use guard_host::{control, policy_file::Loader, state::StateDir};
use guard_worker::{
    runtime, sandbox,
    session::{SharedState, follow_policy},
};
use tokio::{
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
    task::spawn_local,
};

use super::{standalone, stdio};
use crate::cli;

pub fn run(options: &cli::Gateway) -> anyhow::Result<ExitCode> {
    // Upstreams run as the same user, and its environment and memory hold the secrets of them all.
    nix::sys::prctl::set_dumpable(false)?;
    standalone::run(&options.policy, &options.state, |shared, loader| {
        runtime::block_on(serve(options, shared, loader))?
    })
}

async fn serve(
    options: &cli::Gateway,
    shared: Rc<SharedState>,
    loader: Loader,
) -> anyhow::Result<ExitCode> {
    let limits = Limits {
        sessions: options.max_sessions as usize,
        processes: options.max_processes as usize,
        idle: options.idle_session,
    };
    let state = StateDir::of_caller(options.state.state_dir.as_deref());
    let state_dir = state.as_ref().ok().map(|state| state.path().into());
    let gateway = Gateway::new(Rc::clone(&shared), limits, state_dir)?;
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut hangup = signal(SignalKind::hangup())?;
    let reloader = follow_policy(&shared, loader, standalone::own_policy(&options.policy))?;
    spawn_local(async move {
        while hangup.recv().await.is_some() {
            reloader.reload();
        }
    });
    standalone::serve_metrics(options.metrics.address, &shared)?;
    let control = match state.and_then(|state| control::ControlSocket::bind(state.path())) {
        Ok(control) => {
            spawn_local(guard_worker::control::serve(
                control.socket.try_clone()?,
                Rc::clone(&shared),
                None,
            )?);
            Some(control)
        }
        Err(error) => {
            log::warn!("`status` and `approve` cannot reach this gateway: {error:#}");
            None
        }
    };
    let served = async {
        let Some(address) = &options.listen else {
            return serve_stdio(&gateway, &shared).await;
        };
        let front = Front::bind(address, &shared)?;
        begin(&shared)?;
        let handler = endpoint::handler(Rc::clone(&gateway));
        front.serve(Rc::clone(&shared), handler).await
    };
    let result = tokio::select! {
        result = served => result,
        () = gateway.sweep() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    shared.metrics.ready.set(false);
    gateway.shut_down().await;
    sandbox::outside(move || control.iter().for_each(control::ControlSocket::remove));
    result.map(|()| ExitCode::SUCCESS)
}

/// Nothing has been awaited before this, so the runtime has no thread yet that the sandbox would miss.
fn begin(shared: &SharedState) -> anyhow::Result<()> {
    sandbox::enter_as_gateway()?;
    shared.metrics.ready.set(true);
    Ok(())
}

async fn serve_stdio(gateway: &Gateway, shared: &SharedState) -> anyhow::Result<()> {
    let (input, _) = stdio::through_pipe(io::stdin().as_fd(), Flow::READ)?;
    let (output, copier) = stdio::through_pipe(io::stdout().as_fd(), Flow::WRITE)?;
    guard_host::descriptor::release_stdio()?;
    let (input, output) = (
        pipe::Receiver::from_owned_fd(input)?,
        pipe::Sender::from_owned_fd(output)?,
    );
    let caller = Caller::own("stdio");
    begin(shared)?;
    gateway::stdio::serve(gateway, caller, input, output).await;
    let _ = tokio::task::spawn_blocking(|| copier.join()).await;
    Ok(())
}
