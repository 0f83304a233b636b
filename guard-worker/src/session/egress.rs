//! Ties the connections, programs and refused files that the kernel reports to the calls in flight.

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
use guard_common::{EgressEvent, EgressEventKind};
use guard_engine::{
    EgressRefusal, Evidence, EvidenceLevel, Mode,
    receipt::{Event, Subject},
    sanitised,
};
use guard_host::{control::RefusedFile, identity::Identity, messages::Coverage, receipts::note};
use tokio::{sync::Notify, time::sleep};

use super::{
    SessionInfo, SharedState,
    egress_window::Window,
    refused_files::{NamedFiles, Refusal, RefusedFiles, ReportedFiles},
};
use crate::readiness::Readable;

const WINDOW: Duration = Duration::from_secs(60);
/// How long an event waits for the tap to judge its call, or for its group to be announced.
const TIMEOUT: Duration = Duration::from_millis(250);
/// Twice what the ring holds.
const MAX_WAITING: usize = 16_384;

/// What ties a session to its server's egress events.
#[derive(Default)]
pub struct Calls {
    pub tools: RefCell<Vec<Arc<str>>>,
    pub subject: RefCell<Option<Arc<Subject>>>,
    /// The engine has yet to hear of it.
    pub refusal: Cell<Option<EgressRefusal>>,
    /// The same for a file.
    pub lacked_file: Cell<bool>,
    pub named_files: RefCell<NamedFiles>,
    pub reported_files: RefCell<ReportedFiles>,
}

/// A server with its descendants, whose connections and programs the kernel reports as one.
struct EgressGroup {
    /// Outermost first, and never empty.
    servers: Vec<Identity>,
    since: Instant,
    window: Window,
    files: RefusedFiles,
}

/// One record of the ring.
struct Report {
    event: EgressEvent,
    file: Option<Refusal>,
}

impl Report {
    fn parse(record: &[u8]) -> Option<Self> {
        let start = record.get(..size_of::<EgressEvent>())?;
        let event: EgressEvent = bytemuck::try_pod_read_unaligned(start).ok()?;
        let file = match event.kind {
            EgressEventKind::FILE => Some(Refusal::parse(record)?),
            _ => None,
        };
        Some(Self { event, file })
    }
}

/// Reads the connections and programs that the kernel reports, and records each under the server
/// and the call that caused it.
#[derive(Default)]
pub struct EgressEvents {
    /// Only `run` has one.
    ring: RefCell<Option<RingBuf<MapData>>>,
    groups: RefCell<HashMap<u32, EgressGroup>>,
    /// Events that have left the ring, each with the time at which it did.
    waiting: RefCell<Vec<(Instant, Report)>>,
    /// Wakes the reader when a frame has drained the ring, which the kernel then does not.
    taken: Notify,
}

impl EgressEvents {
    /// The future runs for as long as the worker does.
    pub fn follow(
        shared: Rc<SharedState>,
        ring: OwnedFd,
    ) -> anyhow::Result<impl Future<Output = io::Result<()>>> {
        let waker = Readable::new(ring.try_clone()?)?;
        let ring = Map::RingBuf(MapData::from_fd(ring)?).try_into()?;
        shared.egress.ring.replace(Some(ring));
        Ok(async move {
            let events = &shared.egress;
            loop {
                events.drain(&shared, None);
                events.close_windows(&shared, WINDOW);
                let pause = events.next_look();
                tokio::select! {
                    ready = waker.wait() => ready.map(|()| waker.clear())?,
                    () = events.taken.notified() => {}
                    () = sleep(pause.unwrap_or(WINDOW)), if pause.is_some() => {}
                }
            }
        })
    }

    /// `None` if nothing is due until the kernel reports more.
    fn next_look(&self) -> Option<Duration> {
        if !self.waiting.borrow().is_empty() {
            return Some(TIMEOUT);
        }
        let groups = self.groups.borrow();
        let is_counting = groups.values().any(|group| !group.window.is_empty());
        is_counting.then_some(WINDOW / 12)
    }

    /// Says which servers a group stands for. With none, the group has ended.
    pub fn set_group(&self, shared: &SharedState, id: u32, servers: Vec<Identity>) {
        let mut groups = self.groups.borrow_mut();
        if servers.is_empty() {
            if let Some(mut group) = groups.remove(&id) {
                group.close_window(shared);
            }
            return;
        }
        let group = groups.entry(id).or_insert_with(|| EgressGroup {
            servers: Vec::new(),
            since: Instant::now(),
            window: Window::default(),
            files: RefusedFiles::default(),
        });
        group.servers = servers;
    }

    /// Whether the probes report to this process, as they do only under `run`.
    pub(super) fn has_probes(&self) -> bool {
        self.ring.borrow().is_some()
    }

    /// What the server with this pid has been refused. Its callers share it, so only its own user
    /// and root are told.
    pub fn refused_files(&self, pid: i32, asker: u32) -> Vec<RefusedFile> {
        let groups = self.groups.borrow();
        let is_root =
            |group: &EgressGroup, pid| group.servers.last().is_some_and(|root| root.pid == pid);
        // A script that starts the server is confined too, in a group of its own.
        let chain = groups.values().filter(|group| is_root(group, pid));
        let chain = chain.flat_map(|group| &group.servers);
        let pids = Vec::from_iter(
            chain
                .filter(|server| [0, server.uid].contains(&asker))
                .map(|server| server.pid),
        );
        let own = (groups.values()).filter(|group| pids.iter().any(|pid| is_root(group, *pid)));
        own.flat_map(|group| group.files.list()).collect()
    }

    /// Records the events whose calls are known. `replying` is a session whose server's frame is
    /// about to be judged.
    pub(super) fn drain(&self, shared: &SharedState, replying: Option<&SessionInfo>) {
        let Some(ring) = &mut *self.ring.borrow_mut() else {
            return;
        };
        let mut waiting = self.waiting.borrow_mut();
        while waiting.len() < MAX_WAITING
            && let Some(record) = ring.next()
        {
            self.taken.notify_one();
            waiting.extend(Report::parse(&record).map(|report| (Instant::now(), report)));
        }
        let mut groups = self.groups.borrow_mut();
        // Every frame comes this way, so a group's sessions are looked for once.
        let mut known = HashMap::new();
        waiting.retain(|(since, report)| {
            let event = &report.event;
            let is_due = since.elapsed() >= TIMEOUT;
            let Some(group) = groups.get_mut(&event.group) else {
                return !is_due;
            };
            let sessions = known
                .entry(event.group)
                .or_insert_with(|| group.sessions(shared));
            let lags = |session: &Rc<SessionInfo>| {
                session.coverage() != Coverage::Enforced && session.calls.tools.borrow().is_empty()
            };
            let is_replying = |session: &Rc<SessionInfo>| {
                replying.is_some_and(|one| std::ptr::eq(&**session, one))
            };
            let waits = !is_due && sessions.iter().any(lags) && !sessions.iter().any(is_replying);
            if !waits {
                group.attribute(shared, sessions, report);
            }
            waits
        });
    }

    /// Records all that is pending, as the worker stops.
    pub fn flush(&self, shared: &SharedState) {
        self.drain(shared, None);
        for (_, report) in self.waiting.take() {
            if let Some(group) = self.groups.borrow_mut().get_mut(&report.event.group) {
                let sessions = group.sessions(shared);
                group.attribute(shared, &sessions, &report);
            }
        }
        self.close_windows(shared, Duration::ZERO);
    }

    fn close_windows(&self, shared: &SharedState, age: Duration) {
        for group in self.groups.borrow_mut().values_mut() {
            if group.since.elapsed() >= age {
                group.close_window(shared);
            }
        }
    }
}

impl EgressGroup {
    /// Those of the innermost of its servers that has any.
    fn sessions(&self, shared: &SharedState) -> Vec<Rc<SessionInfo>> {
        let of = |server: &Identity| {
            let is_its = |process: &Identity| process.pid == server.pid;
            let serves = |info: &Rc<SessionInfo>| {
                is_its(&info.process) || info.behind.borrow().iter().any(is_its)
            };
            Vec::from_iter(shared.inventory.listed().filter(serves))
        };
        let mut each = self.servers.iter().rev().map(of);
        each.find(|sessions| !sessions.is_empty())
            .unwrap_or_default()
    }

    fn attribute(
        &mut self,
        shared: &SharedState,
        sessions: &[Rc<SessionInfo>],
        Report { event, file }: &Report,
    ) {
        if self.window.is_empty() {
            self.since = Instant::now();
        }
        let busy = Vec::from_iter(
            sessions
                .iter()
                .filter(|info| !info.calls.tools.borrow().is_empty()),
        );
        let mut tools = Vec::from_iter(
            busy.iter()
                .flat_map(|info| info.calls.tools.borrow().clone()),
        );
        tools.sort();
        tools.dedup();
        // Among several callers, the kernel cannot tell whose call it was.
        let session = match (&busy[..], sessions) {
            (&[only], _) | ([], [only]) => Some(only),
            _ => None,
        };
        let tool = tools.first().filter(|_| tools.len() == 1).cloned();
        if let Some(refusal) = file {
            return self.record_file(shared, sessions, session, tool, refusal);
        }
        if event.kind == EgressEventKind::ALLOWED {
            return self.record_destination(shared, event);
        }
        let server = match sessions.first() {
            Some(info) => info.naming.borrow().name.clone(),
            None => self.name(shared),
        };
        let label = tool.as_deref().unwrap_or_default();
        let why = match event.kind {
            EgressEventKind::PROGRAM => None,
            EgressEventKind::UNLISTED => Some(EgressRefusal::Unlisted),
            _ => Some(EgressRefusal::Metadata),
        };
        match why {
            None => shared.metrics.count_program(&server, label),
            Some(why) => {
                (shared.metrics).count_connection(&server, label, why.rule(), outcome(event))
            }
        }
        if event.was_refused != 0 {
            sessions.iter().for_each(|info| info.calls.refusal.set(why));
        }
        if !self.window.admits(event) {
            return;
        }
        let subject = session.and_then(|info| info.calls.subject.borrow().clone());
        let mut subject = subject.map_or_else(|| self.subject(shared), Arc::unwrap_or_clone);
        let mut draft = match why {
            None => note(Event::Program, subject),
            Some(why) if event.kind == EgressEventKind::NOTED => {
                note(Event::Connection, subject).under_rule(why.rule())
            }
            Some(why) => {
                let mode = if event.was_refused == 0 {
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
        let mut detail = describe(event);
        if tools.len() > 1 {
            let names = Vec::from_iter(tools.iter().take(16).map(|tool| sanitised(tool)));
            detail = format!("{detail}, during calls of {}", names.join(", "));
        }
        (draft.tool, draft.detail) = (tool, Some(detail));
        shared.record(draft);
    }

    /// The address may stem from a call's argument, so it goes into the evidence.
    fn record_destination(&mut self, shared: &SharedState, event: &EgressEvent) {
        if shared.policy().audit().evidence == EvidenceLevel::Off || !self.window.admits(event) {
            return;
        }
        let evidence = Evidence {
            version: Evidence::VERSION,
            salt: format!("{:016x}", getrandom::u64().unwrap_or_default()),
            destination: Some(destination(event)),
            ..Evidence::default()
        };
        let mut draft = note(Event::Connection, self.subject(shared)).saying("a new destination");
        draft.evidence = serde_json::to_string(&evidence).ok();
        shared.record(draft);
    }

    fn record_file(
        &mut self,
        shared: &SharedState,
        sessions: &[Rc<SessionInfo>],
        session: Option<&Rc<SessionInfo>>,
        tool: Option<Arc<str>>,
        refusal: &Refusal,
    ) {
        self.files.note(refusal);
        if refusal.is_routine() {
            return;
        }
        (sessions.iter()).for_each(|info| info.calls.lacked_file.set(true));
        if !self.window.admits_file(refusal) {
            return;
        }
        // Users can read their own receipts, and the path may stem from another caller.
        let owner = self.servers.last().map(|server| server.uid);
        let session = session.filter(|info| Some(info.process.uid) == owner);
        let subject = session.and_then(|info| info.calls.subject.borrow().clone());
        let mut subject = subject.map_or_else(|| self.subject(shared), Arc::unwrap_or_clone);
        // Landlock stays in force whatever the mode has become.
        subject.mode = Some(Mode::Enforce.as_str().into());
        let mut draft = (note(Event::File, subject).under_rule(refusal.key())).denied();
        let detail = refusal.detail(|path| {
            (sessions.iter()).any(|info| info.calls.named_files.borrow().include(path))
        });
        (draft.tool, draft.detail) = (tool, Some(detail));
        shared.record(draft);
    }

    fn name(&self, shared: &SharedState) -> String {
        let naming = (self.servers.last()).map(|server| server.name_under(&shared.policy()));
        naming.map(|naming| naming.name).unwrap_or_default()
    }

    fn subject(&self, shared: &SharedState) -> Subject {
        let subject =
            (self.servers.last()).map(|server| shared.subject_of(server, &self.name(shared)));
        subject.unwrap_or_default()
    }

    fn close_window(&mut self, shared: &SharedState) {
        for (event, words) in std::mem::take(&mut self.window).summaries() {
            shared.record(note(event, self.subject(shared)).saying(&words));
        }
        self.since = Instant::now();
    }
}

fn outcome(event: &EgressEvent) -> &'static str {
    match (event.kind, event.was_refused) {
        (EgressEventKind::NOTED, _) => "recorded",
        (_, 0) => "observed",
        _ => "refused",
    }
}

fn describe(event: &EgressEvent) -> String {
    let bytes: [u8; 16] = bytemuck::cast(event.object);
    if event.kind == EgressEventKind::PROGRAM {
        let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        return format!("started {}", sanitised(&String::from_utf8_lossy(name)));
    }
    let protocol = if event.is_datagram == 0 { "TCP" } else { "UDP" };
    format!("{protocol} to {}", destination(event))
}

fn destination(event: &EgressEvent) -> SocketAddr {
    let address = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(event.object));
    SocketAddr::new(address.to_canonical(), event.port)
}
