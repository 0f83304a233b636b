//! Starts each upstream once and lists its tools, for `doctor`.

use std::{rc::Rc, time::Duration};

use guard_engine::{Era, Upstream, printable, scrub};
use guard_host::state::StateDir;
use guard_worker::session::SharedState;
use tokio::{sync::Mutex, time::timeout};

use crate::{
    caller::Caller,
    downstream::Downstream,
    json::Object,
    protocol::message,
    task,
    upstream::{
        Pool, ServerRequests, Transport, UpstreamSession, UpstreamSlot, connect,
        lists::{MAX_PAGES, TOOLS, read_page_on},
    },
};

/// What came of trying one upstream.
pub enum TrialResult {
    /// The policy does not let it start.
    Denied,
    /// The number of tools that the policy lets through.
    Listed(usize),
    Failed(String),
}

/// Tries all of them at once, and ends whatever it has started.
pub async fn try_upstreams(
    shared: Rc<SharedState>,
    caller: Caller,
    configs: &[Upstream],
    deadline: Duration,
) -> Vec<TrialResult> {
    let state_dir = StateDir::of_caller(None)
        .ok()
        .map(|state| state.path().into());
    let pool = Pool::new(shared, state_dir);
    let (downstream, _unsent) = Downstream::new(caller, Era::Handshake, Object::default(), || {
        pool.next_serial()
    });
    let server_requests = ServerRequests::new(&pool, &downstream);
    let trials = configs.iter().map(|config| {
        let upstream = UpstreamSession::new(&pool, &downstream, &server_requests, config);
        async move { try_one(&upstream, deadline).await }
    });
    let outcomes = task::all(trials).await;
    pool.await_idle().await;
    outcomes
}

async fn try_one(upstream: &Rc<UpstreamSession>, deadline: Duration) -> TrialResult {
    if upstream.is_denied {
        return TrialResult::Denied;
    }
    let slot = Mutex::new(UpstreamSlot::default());
    let late = || {
        format!(
            "it gave no answer in {}",
            humantime::format_duration(deadline)
        )
    };
    let listed = timeout(deadline, count_tools(upstream, &slot)).await;
    let slot = slot.into_inner();
    let of_connection =
        slot.connection
            .as_ref()
            .and_then(|connection| match &connection.transport {
                Transport::Remote(remote) => {
                    remote.last_error.take().map(|error| printable(&error))
                }
                Transport::Child(..) => None,
            });
    match listed.unwrap_or_else(|_| Err(late())) {
        Ok(count) => TrialResult::Listed(count),
        Err(reason) => TrialResult::Failed(match of_connection.or(slot.last_error.clone()) {
            Some(last_error) => format!("{reason}: {last_error}"),
            None => reason,
        }),
    }
}

async fn count_tools(
    upstream: &Rc<UpstreamSession>,
    slot: &Mutex<UpstreamSlot>,
) -> Result<usize, String> {
    let connection = connect(upstream, slot, Duration::ZERO).await?;
    if connection.capability("tools").is_none() {
        return Ok(0);
    }
    let mut count = 0;
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let request = message(TOOLS.method, Object::default());
        let page = read_page_on(upstream, &connection, &TOOLS, request, cursor);
        let page = page.await.map_err(|reply| {
            let text = reply.object("error").text("message").unwrap_or_default();
            format!("it did not list its tools: {}", printable(&scrub(&text)))
        })?;
        count += page.list("tools").len();
        cursor = page.text("nextCursor");
        if cursor.is_none() {
            return Ok(count);
        }
    }
    Err(format!("its list of tools has more than {MAX_PAGES} pages"))
}
