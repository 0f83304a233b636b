//! Starts a connection, and finds out which kind of revision the upstream speaks.

use std::{rc::Rc, time::Duration};

use guard_engine::{Era, printable};
use tokio::{sync::Mutex, task::spawn_local, time::Instant};

use super::{
    connection::{ServerHello, Transport, UpstreamConnection},
    pool::UpstreamSlot,
    request::{UpstreamRequest, judge_and_send},
    session::UpstreamSession,
};
use crate::{
    json::{Object, raw},
    protocol,
    protocol::{LAST_HANDSHAKE, Replied, STATELESS, message, result_of},
};

/// A server of an older revision may ignore `server/discover`.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A shared upstream that has failed within `back_off` is not tried again for this session.
pub async fn connect(
    upstream: &Rc<UpstreamSession>,
    slot: &Mutex<UpstreamSlot>,
    back_off: Duration,
) -> Result<Rc<UpstreamConnection>, String> {
    let mut slot = slot.lock().await;
    if let Some(connection) = slot.connection.take() {
        if connection.server_hello.get().is_some() && connection.end_reason().is_none() {
            connection.join(upstream);
            return Ok(Rc::clone(slot.connection.insert(connection)));
        }
        connection.close("its start was given up");
    }
    if let Some((_, reason)) =
        (slot.last_failure.as_ref()).filter(|(at, _)| at.elapsed() < back_off / 2)
    {
        return Err(reason.clone());
    }
    let started = open(upstream, &mut slot).await;
    if let Err(reason) = &started {
        slot.connection
            .iter()
            .for_each(|connection| connection.close(reason));
        slot.last_failure = Some((Instant::now(), reason.clone()));
    }
    started
}

async fn open(
    upstream: &Rc<UpstreamSession>,
    slot: &mut UpstreamSlot,
) -> Result<Rc<UpstreamConnection>, String> {
    let name = &upstream.config.name;
    slot.last_error = None;
    let connection =
        UpstreamConnection::open(&upstream.pool, &upstream.config).map_err(|error| {
            let last_error = slot.last_error.insert(printable(&format!("{error:#}")));
            log::error!("upstream {name}: {last_error}");
            "it cannot be started"
        })?;
    connection.join(upstream);
    slot.connection = Some(Rc::clone(&connection));
    let start_timeout = upstream.config.start_timeout;
    let handshake = (Era::Handshake, start_timeout);
    let discovery = (Era::Stateless, start_timeout);
    let attempts = match upstream.config.era {
        Some(era) => vec![(era, start_timeout)],
        None if upstream.downstream.era == Era::Handshake || slot.skips_discovery => {
            vec![handshake, discovery]
        }
        None => vec![(Era::Stateless, PROBE_TIMEOUT), handshake, discovery],
    };
    for (era, time_limit) in attempts {
        let greeted = match era {
            Era::Handshake => shake_hands(upstream, &connection, time_limit).await,
            Era::Stateless => discover(upstream, &connection, time_limit).await,
        };
        match (greeted, connection.end_reason()) {
            (Ok(()), _) => return Ok(connection),
            (Err(_), Some(reason)) => {
                slot.skips_discovery |= era == Era::Stateless;
                return Err(reason);
            }
            (Err(reply), None) if time_limit == start_timeout => {
                let text = reply.object("error").text("message").unwrap_or_default();
                let last_error = printable(&guard_engine::scrub(&text));
                log::info!("upstream {name}, {era:?}: {last_error}");
                slot.last_error.get_or_insert(last_error);
            }
            (Err(_), None) => {}
        }
    }
    Err("it did not complete the handshake".into())
}

async fn shake_hands(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    time_limit: Duration,
) -> Replied<()> {
    let mut hello = upstream
        .downstream
        .hello_for(&upstream.config, Era::Handshake);
    hello.set_default("protocolVersion", raw(LAST_HANDSHAKE));
    let in_flight =
        UpstreamRequest::start(upstream, connection, message("initialize", hello), None).await?;
    let result = result_of(in_flight.reply(time_limit).await)?;
    if let Transport::Remote(remote) = &connection.transport {
        remote.agree_on(&result.text("protocolVersion").unwrap_or_default());
    }
    note_hello(connection, Era::Handshake, &result);
    let done = message("notifications/initialized", Object::default());
    judge_and_send(&upstream.driver, connection, done).await;
    if let Transport::Remote(remote) = &connection.transport {
        let remote = Rc::clone(remote);
        let connection = Rc::clone(connection);
        spawn_local(async move {
            tokio::select! {
                () = remote.listen(&connection) => {}
                () = connection.closed() => {}
            }
        });
    }
    Ok(())
}

async fn discover(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    time_limit: Duration,
) -> Replied<()> {
    let mut request = message("server/discover", Object::default());
    request.edit_meta(|meta| upstream.downstream.stamp(&upstream.config, meta));
    let in_flight = UpstreamRequest::start(upstream, connection, request, None).await?;
    let result = result_of(in_flight.reply(time_limit).await)?;
    let versions: Vec<String> = result.read("supportedVersions").unwrap_or_default();
    let common = versions.iter().find(|version| *version == STATELESS);
    protocol::check_version(common.map_or("", String::as_str))?;
    note_hello(connection, Era::Stateless, &result);
    Ok(())
}

fn note_hello(connection: &UpstreamConnection, era: Era, result: &Object) {
    let _ = connection.server_hello.set(ServerHello {
        era,
        capabilities: result.object("capabilities"),
        instructions: result.text("instructions"),
    });
}
