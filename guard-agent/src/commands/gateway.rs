//! `guard-agent gateway`.

use std::{io, os::fd::AsFd, process::ExitCode, rc::Rc};

use guard_common::Flow;
use guard_gateway as gateway;
use guard_gateway::{Caller, Gateway, Limits, endpoint, front::Front};
use guard_host::{control, policy_file::Loader, state::StateDir};
use guard_worker::{
    runtime,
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
    let gateway = Gateway::new(Rc::clone(&shared), limits)?;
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
    let state = StateDir::of_caller(options.state.state_dir.as_deref());
    let control = match state.and_then(|state| control::Listener::bind(state.path())) {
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
        let front = options
            .listen
            .as_ref()
            .map(|address| Front::bind(address, &shared))
            .transpose()?;
        shared.metrics.ready.set(true);
        match front {
            Some(front) => {
                front
                    .serve(Rc::clone(&shared), endpoint::handler(Rc::clone(&gateway)))
                    .await
            }
            None => serve_stdio(&gateway).await,
        }
    };
    let result = tokio::select! {
        result = served => result,
        () = gateway.sweep() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    shared.metrics.ready.set(false);
    gateway.shut_down().await;
    control.iter().for_each(control::Listener::remove);
    result.map(|()| ExitCode::SUCCESS)
}

async fn serve_stdio(gateway: &Gateway) -> anyhow::Result<()> {
    let (input, _) = stdio::through_pipe(io::stdin().as_fd(), Flow::READ)?;
    let (output, copier) = stdio::through_pipe(io::stdout().as_fd(), Flow::WRITE)?;
    guard_host::descriptor::release_stdio()?;
    let (input, output) = (
        pipe::Receiver::from_owned_fd(input)?,
        pipe::Sender::from_owned_fd(output)?,
    );
    gateway::stdio::serve(gateway, Caller::own("stdio"), input, output).await;
    let _ = tokio::task::spawn_blocking(|| copier.join()).await;
    Ok(())
}
