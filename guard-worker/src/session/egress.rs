//! Takes up what the kernel saw servers do, and ties it to the calls in flight.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io,
    net::{Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use aya::maps::{Map, MapData, RingBuf};
use guard_common::{Act, Deed};
use guard_engine::{
    EgressRefusal, Mode,
    receipt::{Event, Subject},
    sanitised,
};
use guard_host::{identity::Identity, messages::Coverage, receipts::note};
use tokio::{sync::Notify, time::sleep};

use super::{Entry, Shared};
use crate::readiness::Readable;

/// For each ward, and for connections and programs apart.
const RECEIPTS_PER_WINDOW: u32 = 60;
const WINDOW: Duration = Duration::from_secs(60);
/// How long a deed waits for the tap to judge its call, or for its ward to be announced.
const PATIENCE: Duration = Duration::from_millis(250);
/// Twice what the ring holds.
const MAX_WAITING: usize = 16_384;

/// A session's side of it.
#[derive(Default)]
pub struct Calls {
    pub tools: RefCell<Vec<Arc<str>>>,
    pub subject: RefCell<Option<Arc<Subject>>>,
    /// The engine has yet to hear of it.
    pub refusal: Cell<Option<EgressRefusal>>,
}

struct Ward {
    /// Outermost first, and never empty.
    servers: Vec<Identity>,
    since: Instant,
    /// Connections, and programs.
    counts: [u32; 2],
}

#[derive(Default)]
pub struct Conduct {
    /// Only `run` has one.
    ring: Option<RingBuf<MapData>>,
    wards: HashMap<u32, Ward>,
    waiting: Vec<(Instant, Deed)>,
    /// Frames drain the ring too, and then it wakes nobody.
    taken: Rc<Notify>,
}

impl Conduct {
    /// `None` if nothing is due until the kernel reports more.
    fn next_look(&self) -> Option<Duration> {
        let is_counting = || self.wards.values().any(|ward| ward.counts != [0; 2]);
        match self.waiting.is_empty() {
            true => is_counting().then_some(WINDOW / 12),
            false => Some(PATIENCE),
        }
    }
}

impl Shared {
    /// The future runs for as long as the worker does.
    pub fn follow_deeds(
        self: &Rc<Self>,
        ring: OwnedFd,
    ) -> anyhow::Result<impl Future<Output = io::Result<()>> + use<>> {
        let waker = Readable::new(ring.try_clone()?)?;
        self.conduct.borrow_mut().ring = Some(Map::RingBuf(MapData::from_fd(ring)?).try_into()?);
        let (shared, taken) = (Rc::clone(self), Rc::clone(&self.conduct.borrow().taken));
        Ok(async move {
            loop {
                shared.take_up_deeds(None);
                shared.close_windows(WINDOW);
                let pause = shared.conduct.borrow().next_look();
                tokio::select! {
                    ready = waker.wait() => ready.map(|()| waker.clear())?,
                    () = taken.notified() => {}
                    () = sleep(pause.unwrap_or(WINDOW)), if pause.is_some() => {}
                }
            }
        })
    }

    /// With no servers, the ward has ended.
    pub fn set_ward(&self, id: u32, servers: Vec<Identity>) {
        let wards = &mut self.conduct.borrow_mut().wards;
        if servers.is_empty() {
            return (wards.remove(&id).iter_mut()).for_each(|ward| self.close_window(ward));
        }
        let ward = wards.entry(id).or_insert_with(|| Ward {
            servers: Vec::new(),
            since: Instant::now(),
            counts: [0; 2],
        });
        ward.servers = servers;
    }

    /// `replying` is a session whose server's frame is about to be judged.
    pub(super) fn take_up_deeds(&self, replying: Option<&Entry>) {
        let conduct = &mut *self.conduct.borrow_mut();
        let Some(ring) = &mut conduct.ring else {
            return;
        };
        while conduct.waiting.len() < MAX_WAITING
            && let Some(record) = ring.next()
        {
            conduct.taken.notify_one();
            let deed = bytemuck::try_pod_read_unaligned(&record).ok();
            conduct.waiting.extend(deed.map(|it| (Instant::now(), it)));
        }
        // Every frame comes this way, so a ward's sessions are looked for once.
        let mut known = HashMap::new();
        conduct.waiting.retain(|(since, deed)| {
            let is_due = since.elapsed() >= PATIENCE;
            let Some(ward) = conduct.wards.get_mut(&deed.ward) else {
                return !is_due;
            };
            let sessions = known
                .entry(deed.ward)
                .or_insert_with(|| self.sessions_of(ward));
            let mode = self.policy().mode();
            let lags = |it: &Rc<Entry>| {
                it.coverage(mode) != Coverage::Enforced && it.calls.tools.borrow().is_empty()
            };
            let is_replying = |it: &Rc<Entry>| replying.is_some_and(|one| std::ptr::eq(&**it, one));
            let waits = !is_due && sessions.iter().any(lags) && !sessions.iter().any(is_replying);
            if !waits {
                self.attribute(ward, sessions, deed);
            }
            waits
        });
    }

    /// Records all that is pending, as the worker stops.
    pub fn settle_deeds(&self) {
        self.take_up_deeds(None);
        let mut conduct = self.conduct.borrow_mut();
        for (_, deed) in std::mem::take(&mut conduct.waiting) {
            if let Some(ward) = conduct.wards.get_mut(&deed.ward) {
                let sessions = self.sessions_of(ward);
                self.attribute(ward, &sessions, &deed);
            }
        }
        drop(conduct);
        self.close_windows(Duration::ZERO);
    }

    /// Those of the innermost of its servers that has any.
    fn sessions_of(&self, ward: &Ward) -> Vec<Rc<Entry>> {
        let of = |server: &Identity| {
            let is_its = |process: &Identity| process.pid == server.pid;
            let serves =
                |it: &Rc<Entry>| is_its(&it.process) || it.behind.borrow().iter().any(is_its);
            Vec::from_iter(self.inventory.listed().filter(serves))
        };
        let mut each = ward.servers.iter().rev().map(of);
        each.find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn attribute(&self, ward: &mut Ward, sessions: &[Rc<Entry>], deed: &Deed) {
        if ward.counts == [0; 2] {
            ward.since = Instant::now();
        }
        let busy = Vec::from_iter(
            sessions
                .iter()
                .filter(|it| !it.calls.tools.borrow().is_empty()),
        );
        let mut tools = Vec::from_iter(busy.iter().flat_map(|it| it.calls.tools.borrow().clone()));
        tools.sort();
        tools.dedup();
        // Among several callers, the kernel cannot tell whose call it was.
        let session = match (&busy[..], sessions) {
            (&[only], _) | ([], [only]) => Some(only),
            _ => None,
        };
        let server = match sessions.first() {
            Some(entry) => entry.naming.borrow().name.clone(),
            None => self.name_of(ward),
        };
        let tool = tools.first().filter(|_| tools.len() == 1).cloned();
        let label = tool.as_deref().unwrap_or_default();
        let why = match deed.act {
            Act::PROGRAM => None,
            Act::UNLISTED => Some(EgressRefusal::Unlisted),
            _ => Some(EgressRefusal::Metadata),
        };
        match why {
            None => self.metrics.count_program(&server, label),
            Some(why) => (self.metrics).count_connection(&server, label, why.rule(), outcome(deed)),
        }
        if deed.was_refused != 0 {
            sessions.iter().for_each(|it| it.calls.refusal.set(why));
        }
        let [connections, programs] = &mut ward.counts;
        let count = if why.is_some() { connections } else { programs };
        *count = count.saturating_add(1);
        if *count > RECEIPTS_PER_WINDOW {
            return;
        }
        let subject = session.and_then(|it| it.calls.subject.borrow().clone());
        let mut subject = subject.map_or_else(|| self.subject_of_ward(ward), Arc::unwrap_or_clone);
        let mut draft = match why {
            None => note(Event::Program, subject),
            Some(why) if deed.act == Act::NOTED => {
                note(Event::Connection, subject).under_rule(why.rule())
            }
            Some(why) => {
                let mode = if deed.was_refused == 0 {
                    Mode::Observe
                } else {
                    Mode::Enforce
                };
                subject.mode = Some(mode.as_str().into());
                note(Event::Connection, subject)
                    .under_rule(why.rule())
                    .denied()
            }
        };
        // Not `saying`, which would take the address for personal data.
        let mut detail = describe(deed);
        if tools.len() > 1 {
            let names = Vec::from_iter(tools.iter().take(16).map(|it| sanitised(it)));
            detail = format!("{detail}, during calls of {}", names.join(", "));
        }
        (draft.tool, draft.detail) = (tool, Some(detail));
        self.record(draft);
    }

    fn name_of(&self, ward: &Ward) -> String {
        let naming = (ward.servers.last()).map(|it| it.name_under(&self.policy()));
        naming.map(|it| it.name).unwrap_or_default()
    }

    fn subject_of_ward(&self, ward: &Ward) -> Subject {
        let subject = (ward.servers.last()).map(|it| self.subject_of(it, &self.name_of(ward)));
        subject.unwrap_or_default()
    }

    fn close_windows(&self, age: Duration) {
        let wards = &mut self.conduct.borrow_mut().wards;
        let old = wards.values_mut().filter(|it| it.since.elapsed() >= age);
        old.for_each(|ward| self.close_window(ward));
    }

    fn close_window(&self, ward: &mut Ward) {
        for (what, count) in ["connections", "programs"].into_iter().zip(ward.counts) {
            if count > RECEIPTS_PER_WINDOW {
                let more = count - RECEIPTS_PER_WINDOW;
                let words = format!("further {what}, with no receipts of their own: {more}");
                self.record(note(Event::Gap, self.subject_of_ward(ward)).saying(&words));
            }
        }
        (ward.since, ward.counts) = (Instant::now(), [0; 2]);
    }
}

fn outcome(deed: &Deed) -> &'static str {
    match (deed.act, deed.was_refused) {
        (Act::NOTED, _) => "recorded",
        (_, 0) => "observed",
        _ => "refused",
    }
}

fn describe(deed: &Deed) -> String {
    let bytes: [u8; 16] = bytemuck::cast(deed.object);
    if deed.act == Act::PROGRAM {
        let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        return format!("started {}", sanitised(&String::from_utf8_lossy(name)));
    }
    let address = SocketAddr::new(Ipv6Addr::from(bytes).to_canonical(), deed.port);
    let protocol = if deed.is_datagram == 0 { "TCP" } else { "UDP" };
    format!("{protocol} to {address}")
}
