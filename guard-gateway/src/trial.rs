//! Starts each upstream once and lists its tools, for `doctor`.

use std::{rc::Rc, time::Duration};

use guard_engine::{Era, Upstream, printable, scrub};
use guard_worker::session::Shared;
use tokio::{sync::Mutex, time::timeout};

use crate::{
    caller::Caller,
    downstream::Downstream,
    json::{Object, raw},
    protocol::message,
    task,
    upstream::{
        Berth, Leg, Pool, ServerRequests, Transport, connect,
        lists::{MAX_PAGES, TOOLS},
    },
};

pub enum Outcome {
    /// The policy does not let it start.
    Denied,
    /// The number of tools that the policy lets through.
    Listed(usize),
    Failed(String),
}

/// Tries all of them at once, and ends whatever it has started.
pub async fn try_upstreams(
    shared: Rc<Shared>,
    caller: Caller,
    upstreams: &[Upstream],
    deadline: Duration,
) -> Vec<Outcome> {
    let pool = Pool::new(shared);
    let (downstream, _unsent) = Downstream::new(caller, Era::Handshake, Object::default(), || {
        pool.next_serial()
    });
    let server_requests = ServerRequests::new(&pool, &downstream);
    let trials = upstreams.iter().map(|upstream| {
        let leg = Leg::new(&pool, &downstream, &server_requests, upstream);
        async move { try_one(&leg, deadline).await }
    });
    let outcomes = task::all(trials).await;
    pool.await_idle().await;
    outcomes
}

async fn try_one(leg: &Rc<Leg>, deadline: Duration) -> Outcome {
    if leg.is_denied {
        return Outcome::Denied;
    }
    let berth = Mutex::new(Berth::default());
    let late = || {
        format!(
            "it gave no answer in {}",
            humantime::format_duration(deadline)
        )
    };
    let listed = timeout(deadline, count_tools(leg, &berth)).await;
    let berth = berth.into_inner();
    let of_connection = berth.link.as_ref().and_then(|link| match &link.transport {
        Transport::Remote(remote) => remote.trouble.take().map(|it| printable(&it)),
        Transport::Child(..) => None,
    });
    match listed.unwrap_or_else(|_| Err(late())) {
        Ok(count) => Outcome::Listed(count),
        Err(reason) => Outcome::Failed(match of_connection.or(berth.trouble.clone()) {
            Some(trouble) => format!("{reason}: {trouble}"),
            None => reason,
        }),
    }
}

async fn count_tools(leg: &Rc<Leg>, berth: &Mutex<Berth>) -> Result<usize, String> {
    let link = connect(leg, berth, Duration::ZERO).await?;
    if link.capability("tools").is_none() {
        return Ok(0);
    }
    let (mut count, mut params) = (0, Object::default());
    for _ in 0..MAX_PAGES {
        let page = leg.query(&link, message(TOOLS.method, params));
        let page = page.await.map_err(|reply| {
            let text = reply.object("error").text("message").unwrap_or_default();
            format!("it did not list its tools: {}", printable(&scrub(&text)))
        })?;
        count += page.list("tools").len();
        match page.text("nextCursor") {
            Some(cursor) => params = Object::default().with("cursor", raw(cursor)),
            None => return Ok(count),
        }
    }
    Err(format!("its list of tools has more than {MAX_PAGES} pages"))
}
