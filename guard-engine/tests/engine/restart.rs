//! A restart at any point changes no verdict.

mod recording;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use guard_engine::{
    Answers, Decision, EgressRefusal, Forward, Frame, Framer, Held, Ledger, MAX_FRAME_BYTES,
    Pairing, Pending, PinRecord, Policy, Ruling, Session, Side, Snapshot, Step, Verdict,
    lost_requests,
};
use proptest::prelude::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::cedar::{PERMIT, forbid, layer, stacked};
use crate::harness::*;
use recording::{Event, recording};

const SERVERS: [&str; 2] = ["shop", "mail"];

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let keys = "compression: normal, tools: {approve: [ship], deny: [erase]}, \
        rate_limit: {tools: {poll: 2/hour}}, secrets: {request: allow, response: allow}, \
        facts: {quote: {tools: [look], key: input.id, value: result, keep: last}}";
    let rules = forbid(
        r#"resource == Tool::"pay" && !(context.facts has quote && context.facts.quote ==
        {price: decimal("1.5"), tags: ["a", "b"], open: true, n: 3})"#,
    );
    Arc::new(Policy::stack(&layer("host", keys, &rules), &[]).unwrap())
});

fn carried<T: Serialize + DeserializeOwned>(value: &T) -> T {
    rmp_serde::from_slice(&rmp_serde::to_vec_named(value).unwrap()).unwrap()
}

/// The stored form of [`Snapshot`].
#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    parts: BTreeMap<String, Bytes>,
}

fn edited(saved: &Snapshot, edit: impl FnOnce(&mut Stored)) -> Snapshot {
    let mut stored = rmp_serde::from_slice(&rmp_serde::to_vec_named(saved).unwrap()).unwrap();
    edit(&mut stored);
    rmp_serde::from_slice(&rmp_serde::to_vec_named(&stored).unwrap()).unwrap()
}

fn spoilt(saved: &Snapshot, part: &str) -> Snapshot {
    edited(saved, |stored| {
        let spoil = |bytes: &mut Bytes| *bytes = Bytes::from_static(b"\xc1");
        stored.parts.entry(part.into()).and_modify(spoil);
    })
}

/// What a driver keeps for a session.
#[derive(Default, Serialize, Deserialize)]
struct Driver {
    framers: [Framer; 2],
    held: Vec<(Held, Pending, Answers)>,
    own_id: Value,
}

struct World {
    ledger: Ledger,
    sessions: Vec<(Session, Driver)>,
    pins: Vec<PinRecord>,
    now_ms: u64,
    verdicts: Vec<(Verdict, Option<String>)>,
}

fn open(ledger: &Ledger, server: &str) -> Session {
    let peers = peers(server, "ann", "editor");
    let mut session = Session::new(POLICY.clone(), peers, ledger.clone());
    session.keep_receipts(server.into(), &[7; 32]);
    session
}

impl World {
    fn new() -> Self {
        let ledger = Ledger::default();
        Self {
            sessions: SERVERS
                .map(|server| (open(&ledger, server), Driver::default()))
                .into(),
            ledger,
            pins: Vec::new(),
            now_ms: 0,
            verdicts: Vec::new(),
        }
    }

    /// Spoils the part of this name, and returns those that were reported.
    fn restart(&mut self, part: &str) -> Vec<String> {
        const AHEAD_MS: u64 = 7_200_000;
        let sessions = self.sessions.drain(..);
        let saved =
            Vec::from_iter(sessions.map(|(session, driver)| (session.suspend(), carried(&driver))));
        let old = std::mem::take(&mut self.ledger).save();
        self.now_ms += AHEAD_MS;
        let mut unread = self.ledger.restore(spoilt(&old, part), AHEAD_MS as i64);
        self.pins.iter().for_each(|pin| self.ledger.apply_pin(pin));
        for (server, (state, driver)) in SERVERS.into_iter().zip(saved) {
            let mut session = open(&self.ledger, server);
            unread.extend(session.restore(spoilt(&state, part), true));
            self.sessions.push((session, driver));
        }
        unread
    }

    fn judge(&mut self, at: usize, from: Side, frame: &Frame, facts: &Answers) {
        let (session, driver) = &mut self.sessions[at];
        let Step::Decided(verdict) = session.judge(from, frame, self.now_ms, facts) else {
            panic!("a question about {frame:?}");
        };
        for held in &verdict.held {
            let message = &verdict.messages[held.index];
            let (pending, facts) = match (&held.deferral, &message.pairing) {
                (Some(deferral), _) => {
                    driver.own_id = sent_on(&verdict)["id"].clone();
                    (deferral.pending.clone(), Answers::after(deferral))
                }
                (_, Pairing::Opened(pending)) => {
                    let grant = Ruling::Granted(message.rules.clone());
                    (pending.clone(), Answers::with_ruling(grant))
                }
                _ => panic!("{verdict:?}"),
            };
            driver.held.push((held.clone(), pending, facts));
        }
        self.pins.extend(verdict.pins.iter().cloned());
        let info = session.server_info().map(Into::into);
        self.verdicts.push((verdict, info));
    }

    fn play(&mut self, event: &Event) {
        match *event {
            Event::Bytes(at, from, ref bytes) => {
                let framer = &mut self.sessions[at].1.framers[from as usize];
                framer.push(bytes);
                if let Some(frame) = framer.next_frame() {
                    self.judge(at, from, &frame, &Answers::default());
                }
            }
            Event::Lists(at, ref tools) => {
                let page = result(self.sessions[at].1.own_id.clone(), json!({"tools": tools}));
                self.judge(at, Side::Server, &frame(page), &Answers::default());
            }
            Event::Resume(at) => {
                for (held, pending, facts) in std::mem::take(&mut self.sessions[at].1.held) {
                    self.sessions[at].0.withdraw(&pending);
                    self.judge(at, Side::Client, &Frame::Line(held.line), &facts);
                }
            }
            Event::RefusedConnection(at) => {
                self.sessions[at]
                    .0
                    .note_refused_connection(EgressRefusal::Unlisted);
            }
        }
    }
}

/// Plays the recording, with a restart before each event that `restarts` picks.
fn play(restarts: impl Fn(usize) -> bool, spoilt: &str) -> (World, Vec<String>) {
    let mut world = World::new();
    let mut unread = Vec::new();
    for (index, event) in recording().iter().enumerate() {
        if restarts(index) {
            unread.extend(world.restart(spoilt));
        }
        world.play(event);
    }
    unread.dedup();
    (world, unread)
}

static UNDISTURBED: LazyLock<World> = LazyLock::new(|| play(|_| false, "").0);

proptest! {
    #![proptest_config(seeded(10, 24))]

    #[test]
    fn restarts_change_no_verdict(points in any::<u128>(), is_everywhere in prop::bool::weighted(0.1)) {
        let (world, unread) = play(|index| is_everywhere || points >> index & 1 == 1, "");
        prop_assert_eq!(unread, [""; 0]);
        prop_assert_eq!(&world.verdicts, &UNDISTURBED.verdicts);
    }
}

/// This also shows that the recording depends on every part.
#[test]
fn a_part_that_cannot_be_read_is_reported_alone() {
    let mut parts = Vec::new();
    for saved in [Ledger::default().save(), session(BUILT_IN).suspend()] {
        edited(&saved, |stored| parts.extend(stored.parts.keys().cloned()));
    }
    for part in parts.iter().filter(|part| *part != "numbering") {
        let (world, unread) = play(|_| true, part);
        assert_eq!(unread, [&**part]);
        assert!(world.verdicts != UNDISTURBED.verdicts, "{part}");
    }
}

fn counting() -> Session {
    let facts = "facts: {n: {tools: [act], keep: count}}";
    let rules = forbid(r#"resource == Tool::"act" && context.facts.n > 0"#);
    stacked(&[layer("host", facts, &rules)])
}

#[test]
fn a_rule_denies_when_its_facts_were_of_an_unknown_version() {
    let mut session = counting();
    let later = edited(&counting().suspend(), |stored| stored.version += 1);
    assert!(session.restore(later, true).contains(&"facts".into()));
    check_in(
        &mut session,
        [
            client(call(1, "act", json!({}))).refused("cedar.fact_lost", 1),
            client(call(2, "other", json!({}))),
        ],
    );
}

#[test]
fn a_call_in_flight_outlives_the_fact_that_it_was_to_teach() {
    let mut old = counting();
    check_in(&mut old, [client(call(1, "act", json!({})))]);
    let mut new = stacked(&[layer("host", "", PERMIT)]);
    assert_eq!(new.restore(carried(&old.suspend()), false), [""; 0]);
    check_in(
        &mut new,
        [
            server(text_result(1, "done")).labelled("tools/call"),
            client(call(2, "act", json!({}))),
        ],
    );
}

#[test]
fn a_history_is_carried_however_many_clients_came_later() {
    let of_client = |ledger: &Ledger, client: usize| {
        let peers = peers("", "", &client.to_string());
        Session::new(with_defaults(BUILT_IN), peers, ledger.clone())
    };
    let old = Ledger::default();
    let new = Ledger::default();
    let saved = Vec::from_iter((0..40).map(|client| {
        let mut session = of_client(&old, client);
        check_in(&mut session, [server(text_result(1, "www.far.example"))]);
        session.suspend()
    }));
    new.restore(carried(&old.save()), 0);
    for (number, saved) in saved.into_iter().enumerate() {
        let mut session = of_client(&new, number);
        session.restore(saved, true);
        let send = call(2, "upload", json!({"url": "https://www.far.example"}));
        check_in(
            &mut session,
            [client(send).warned("provenance.destination")],
        );
    }
}

#[test]
fn an_oversize_line_is_answered_though_a_restart_cuts_its_id() {
    let mut framer = Framer::new();
    framer.push(br#"{"jsonrpc":"2.0","method":"ping","params":""#);
    framer.push(&vec![b'a'; MAX_FRAME_BYTES]);
    framer.push(br#"","id":12"#);
    let mut framer = carried(&framer);
    framer.push(b"34}\n");
    let frame = carried(&framer.next_frame().unwrap());
    let verdict = judge(&mut session(BUILT_IN), Side::Client, &frame);
    assert_eq!(
        (verdict.decision, &verdict.forward),
        (Decision::Block, &Forward::Nothing)
    );
    assert_eq!(answer(&verdict)["id"], 1234);
}

#[test]
fn the_requests_of_a_broken_line_are_found() {
    let line = br#"[{"jsonrpc":"2.0","id":1,"result":{}},{"jsonrpc":"2.0","method":"ping"},
        {"id":"a","method":"tools/list"},{"jsonrpc":"2.0","id":7,"method":"tools/call","par"#;
    let lost = lost_requests(line);
    let lost = Vec::from_iter(lost.iter().map(|(method, id)| (*method, id.as_ref())));
    assert_eq!(lost, [("tools/list", &b"\"a\""[..]), ("tools/call", b"7")]);
    assert_eq!(lost_requests(b"starting on port 1"), []);
}
