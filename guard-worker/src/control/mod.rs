//! Answers the control socket. A user sees only their own sessions; root sees all.

mod approvals;

use std::{
    io,
    os::fd::AsFd,
    rc::Rc,
    time::{Duration, Instant},
};

use guard_engine::{Mode, printable, sanitised, scrub};
use guard_host::{
    confine,
    control::{Query, SessionStatus, Status},
    identity::shown_url,
    ipc,
    messages::{Coverage, Report},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream, unix::UCred},
    task::spawn_local,
    time::{sleep, timeout},
};

use crate::{
    quota::Pool,
    session::{SessionInfo, SharedState, file_grants},
};

const MAX_QUERY_BYTES: u64 = 4096;
const MAX_COMMAND_WORDS: usize = 64;
/// For a caller to send its query and read the answer.
const DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The worker's link to its supervisor, which alone can open the receipts.
type Supervisor = Option<Rc<std::os::unix::net::UnixStream>>;

pub fn serve(
    listener: std::os::unix::net::UnixListener,
    shared: Rc<SharedState>,
    supervisor: Supervisor,
) -> io::Result<impl Future<Output = ()>> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    Ok(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = admit(stream, Rc::clone(&shared), supervisor.clone()),
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
            // A flood of callers must not keep the sessions from their turns.
            tokio::task::yield_now().await;
        }
    })
}

/// Drops a caller whose user has no quota left.
fn admit(stream: UnixStream, shared: Rc<SharedState>, supervisor: Supervisor) -> Option<()> {
    let peer = stream.peer_cred().ok()?;
    let permit = shared.quotas.of(peer.uid()).take(Pool::Control, 1)?;
    let answered = timeout(DEADLINE, answer(stream, peer, shared, supervisor));
    spawn_local(async move { drop((answered.await, permit)) });
    Some(())
}

/// For a `wrap`, of which a user runs many and few ever hold a message.
pub async fn serve_once_needed(state_dir: std::path::PathBuf, shared: Rc<SharedState>) {
    shared.held_messages.first_arrival().await;
    let served = async {
        let slot = Slot(guard_host::control::ControlSocket::bind(&state_dir)?);
        serve(slot.0.socket.try_clone()?, shared, None)?.await;
        anyhow::Ok(())
    };
    if let Err(error) = served.await {
        log::error!("no approver can reach this session: {error:#}");
    }
}

struct Slot(guard_host::control::ControlSocket);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.remove();
    }
}

async fn answer(
    mut stream: UnixStream,
    peer: UCred,
    shared: Rc<SharedState>,
    supervisor: Supervisor,
) -> io::Result<()> {
    let caller = peer.uid();
    let user = shared.quotas.of(peer.uid());
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_QUERY_BYTES))
        .read_line(&mut line)
        .await?;
    let query = serde_json::from_str(&line)?;
    user.turn().await;
    if let Query::Receipts(wanted) = query {
        let connection = stream.into_std()?;
        let pass = |link: Rc<_>| ipc::send(&link, &Report::Receipts(wanted), &[connection.as_fd()]);
        return supervisor.map_or(Ok(()), pass);
    }
    if !matches!(query, Query::Status) {
        let holds = approvals::answer(query, peer, &shared).await;
        return stream.write_all(&serde_json::to_vec(&holds)?).await;
    }
    let mut start = Instant::now();
    let mut sessions = Vec::new();
    for info in (shared.inventory.listed()).filter(|info| caller == 0 || info.process.uid == caller)
    {
        sessions.push(describe(&info, caller, &shared));
        user.charge(start.elapsed());
        user.turn().await;
        start = Instant::now();
    }
    user.charge(start.elapsed());
    let status = Status {
        version: Status::VERSION,
        mode: shared.policy().mode().as_str().into(),
        sessions,
    };
    stream.write_all(&serde_json::to_vec(&status)?).await
}

fn describe(info: &SessionInfo, caller: u32, shared: &SharedState) -> SessionStatus {
    let outer = &info.process;
    let behind = info.behind.borrow();
    let (mode, coverage) = (info.mode(), info.coverage());
    let coverage = match (mode, coverage.reason()) {
        (Mode::Observe, Some(Coverage::UNSTEERED)) => Coverage::observe_mode(),
        _ => coverage,
    };
    let server = behind.as_ref().unwrap_or(outer);
    let package = server.package.as_ref().or(outer.package.as_ref());
    let is_owed = !server.files_confined
        && server.remote.is_none()
        && !(file_grants(shared, outer, &info.naming.borrow().name)).is_empty();
    let cause = server.unconfined.as_ref().or(outer.unconfined.as_ref());
    SessionStatus {
        refused_files: shared.egress.refused_files(server.pid, caller),
        files_confined: server.files_confined,
        unconfined: is_owed.then(|| printable(cause.map_or(confine::NOT_AT_START, |cause| cause))),
        server: sanitised(&info.naming.borrow().name),
        mode: Some(mode.as_str().into()),
        transport: Some(info.transport().into()),
        url: info.url().as_ref().map(shown_url),
        coverage: coverage.label().into(),
        reason: coverage.reason().map(Into::into),
        pid: server.pid,
        uid: outer.uid,
        user: printable(&outer.user),
        client: outer
            .client
            .as_ref()
            .map(|client| sanitised(&client.program)),
        client_pid: outer
            .client
            .as_ref()
            .map(|client| client.pid)
            .filter(|pid| *pid != 0),
        package: package.map(|package| sanitised(&package.name)),
        package_version: package
            .and_then(|package| package.version.as_deref())
            .map(sanitised),
        container: server.container.clone(),
        pod: server.pod.as_ref().map(|pod| printable(&pod.name)),
        namespace: server.pod.as_ref().map(|pod| printable(&pod.namespace)),
        command: scrub(&server.masked_command())
            .split(' ')
            .take(MAX_COMMAND_WORDS)
            .map(printable)
            .collect::<Vec<_>>()
            .join(" "),
        server_info: info.server_info.borrow().as_deref().map(sanitised),
        age_seconds: info.started.elapsed().as_secs(),
        messages: info.messages.get(),
        blocked: info.blocked.get(),
        lost_bytes: info.lost_bytes.get(),
        policy_error: shared.policies.user_error(outer.uid),
    }
}
