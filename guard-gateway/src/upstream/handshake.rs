//! Starts a link, and finds out which kind of revision the upstream speaks.

use std::{rc::Rc, time::Duration};

use guard_engine::{Era, printable};
use tokio::{sync::Mutex, task::spawn_local, time::Instant};

use super::{
    connection::{Greeting, Link, Transport},
    pool::Berth,
    request::{Flight, tell},
    session::Leg,
};
use crate::{
    json::{Object, raw},
    protocol,
    protocol::{LAST_HANDSHAKE, Replied, STATELESS, message, result_of},
};

/// A launcher may have to download the server first.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A server of an older revision may ignore `server/discover`.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A shared upstream that has failed within `back_off` is not tried again for this leg.
pub async fn connect(
    leg: &Rc<Leg>,
    berth: &Mutex<Berth>,
    back_off: Duration,
) -> Result<Rc<Link>, String> {
    let mut berth = berth.lock().await;
    if let Some(link) = berth.link.take() {
        if link.greeting.get().is_some() && link.end_reason().is_none() {
            link.join(leg);
            return Ok(Rc::clone(berth.link.insert(link)));
        }
        link.close("its start was given up");
    }
    if let Some((_, reason)) =
        (berth.last_failure.as_ref()).filter(|(at, _)| at.elapsed() < back_off / 2)
    {
        return Err(reason.clone());
    }
    let started = open(leg, &mut berth).await;
    if let Err(reason) = &started {
        berth.link.iter().for_each(|link| link.close(reason));
        berth.last_failure = Some((Instant::now(), reason.clone()));
    }
    started
}

async fn open(leg: &Rc<Leg>, berth: &mut Berth) -> Result<Rc<Link>, String> {
    let name = &leg.upstream.name;
    berth.trouble = None;
    let link = Link::open(&leg.pool, &leg.upstream).map_err(|error| {
        let trouble = berth.trouble.insert(printable(&format!("{error:#}")));
        log::error!("upstream {name}: {trouble}");
        "it cannot be started"
    })?;
    link.join(leg);
    berth.link = Some(Rc::clone(&link));
    let (handshake, discovery) = (
        (Era::Handshake, START_TIMEOUT),
        (Era::Stateless, START_TIMEOUT),
    );
    let attempts = match leg.upstream.era {
        Some(era) => vec![(era, START_TIMEOUT)],
        None if leg.downstream.era == Era::Handshake || berth.skips_discovery => {
            vec![handshake, discovery]
        }
        None => vec![(Era::Stateless, PROBE_TIMEOUT), handshake, discovery],
    };
    for (era, patience) in attempts {
        let greeted = match era {
            Era::Handshake => shake_hands(leg, &link, patience).await,
            Era::Stateless => discover(leg, &link, patience).await,
        };
        match (greeted, link.end_reason()) {
            (Ok(()), _) => return Ok(link),
            (Err(_), Some(reason)) => {
                berth.skips_discovery |= era == Era::Stateless;
                return Err(reason);
            }
            (Err(reply), None) if patience == START_TIMEOUT => {
                let text = reply.object("error").text("message").unwrap_or_default();
                let trouble = printable(&guard_engine::scrub(&text));
                log::info!("upstream {name}, {era:?}: {trouble}");
                berth.trouble.get_or_insert(trouble);
            }
            (Err(_), None) => {}
        }
    }
    Err("it did not complete the handshake".into())
}

async fn shake_hands(leg: &Rc<Leg>, link: &Rc<Link>, patience: Duration) -> Replied<()> {
    let mut hello = leg.downstream.hello_for(&leg.upstream, Era::Handshake);
    hello.set_default("protocolVersion", raw(LAST_HANDSHAKE));
    let flight = Flight::launch(leg, link, message("initialize", hello), None).await?;
    let result = result_of(flight.reply(patience).await)?;
    if let Transport::Remote(remote) = &link.transport {
        remote.agree_on(&result.text("protocolVersion").unwrap_or_default());
    }
    greet(link, Era::Handshake, &result);
    let done = message("notifications/initialized", Object::default());
    tell(&leg.conversation, link, done).await;
    if let Transport::Remote(remote) = &link.transport {
        let (remote, link) = (Rc::clone(remote), Rc::clone(link));
        spawn_local(async move {
            tokio::select! {
                () = remote.listen(&link) => {}
                () = link.closed() => {}
            }
        });
    }
    Ok(())
}

async fn discover(leg: &Rc<Leg>, link: &Rc<Link>, patience: Duration) -> Replied<()> {
    let mut request = message("server/discover", Object::default());
    request.edit_meta(|meta| leg.downstream.stamp(&leg.upstream, meta));
    let flight = Flight::launch(leg, link, request, None).await?;
    let result = result_of(flight.reply(patience).await)?;
    let versions: Vec<String> = result.read("supportedVersions").unwrap_or_default();
    let common = versions.iter().find(|it| *it == STATELESS);
    protocol::check_version(common.map_or("", String::as_str))?;
    greet(link, Era::Stateless, &result);
    Ok(())
}

fn greet(link: &Link, era: Era, result: &Object) {
    let _ = link.greeting.set(Greeting {
        era,
        capabilities: result.object("capabilities"),
        instructions: result.text("instructions"),
    });
}
