//! `guard-agent replay`.

mod record;

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Context;
use guard_engine::{
    Decision, Facts, Forward, Frame, Framer, Ledger, MAX_FRAME_BYTES, Mode, Peers, Policy, Session,
    Step, printable,
};
use record::Record;
use serde::Serialize;
use serde_json::{json, value::RawValue};

use crate::{
    cli::Replay,
    policy_file::PolicySource,
    state::{PinLog, StateDir},
};

/// Room for a frame past the limit, with its escapes doubled inside `raw`.
const MAX_LINE_BYTES: u64 = 4 * MAX_FRAME_BYTES as u64;

/// A smaller `at_ms` counts from the start of the replay.
const EARLIEST_UNIX_MS: u64 = 1_000_000_000_000;

#[derive(Serialize)]
struct Outcome {
    decision: &'static str,
    rules: Vec<String>,
    forwarded: Option<Box<RawValue>>,
    reply: Option<Box<RawValue>>,
}

struct Player {
    policy: Arc<Policy>,
    ledger: Ledger,
    pins: Option<PinLog>,
    sessions: HashMap<(String, String), Session>,
    started_ms: u64,
    now_ms: u64,
}

pub fn run(options: &Replay) -> anyhow::Result<ExitCode> {
    let policy = Arc::new(PolicySource::read(options.policy.path.as_deref())?.compile()?);
    let path = options
        .file
        .as_deref()
        .filter(|path| path.as_os_str() != "-");
    let unreadable = || {
        format!(
            "cannot read {}",
            path.map_or("the input".into(), |path| path.to_string_lossy())
        )
    };
    let mut input: BufReader<Box<dyn Read>> = BufReader::new(match path {
        Some(path) => Box::new(File::open(path).with_context(unreadable)?),
        None => Box::new(io::stdin()),
    });
    let mut out = BufWriter::new(io::stdout().lock());
    let state = options
        .state
        .state_dir
        .as_deref()
        .map(|path| StateDir::of_agent(Some(path)));
    let mut player = Player {
        policy,
        ledger: Ledger::default(),
        pins: state
            .map(|state| state.open_pins().map(PinLog::new))
            .transpose()?,
        sessions: HashMap::new(),
        started_ms: crate::runtime::unix_ms(),
        now_ms: 0,
    };
    let mut malformed = false;
    for number in 1_u64.. {
        // A program that feeds lines one at a time gets each answer before it sends the next.
        if input.buffer().is_empty() {
            out.flush()?;
        }
        let Some(line) = read_line(&mut input).with_context(unreadable)? else {
            break;
        };
        if line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()) {
            continue;
        }
        let played = line.and_then(|line| player.play(Record::parse(&line)?));
        malformed |= played.is_err();
        match (played, options.json) {
            (Ok(outcome), true) => writeln!(out, "{}", serde_json::to_string(&outcome)?)?,
            (
                Ok(Outcome {
                    decision, rules, ..
                }),
                false,
            ) => {
                writeln!(
                    out,
                    "{}",
                    format!("{number}: {decision} {}", rules.join(", ")).trim_end()
                )?;
            }
            (Err(cause), true) => writeln!(
                out,
                "{}",
                json!({"error": {"line": number, "message": cause}})
            )?,
            (Err(cause), false) => writeln!(out, "{number}: error: {}", printable(&cause))?,
        }
    }
    out.flush()?;
    Ok(ExitCode::from(if malformed {
        crate::CANNOT_RUN
    } else {
        0
    }))
}

fn read_line(input: &mut impl BufRead) -> io::Result<Option<Result<Vec<u8>, String>>> {
    let mut line = Vec::new();
    let len = input
        .by_ref()
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)?;
    if len as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
        return Ok(Some(Err(format!(
            "the line is longer than {MAX_LINE_BYTES} bytes"
        ))));
    }
    Ok((len > 0).then_some(Ok(line)))
}

impl Player {
    fn play(&mut self, record: Record) -> Result<Outcome, String> {
        self.now_ms = record.at_ms.unwrap_or(self.now_ms);
        let now_ms = self.now_ms
            + if self.now_ms < EARLIEST_UNIX_MS {
                self.started_ms
            } else {
                0
            };
        let Record {
            session,
            server,
            user,
            client,
            from,
            line,
            ..
        } = record;
        let session = self
            .sessions
            .entry((session.clone(), server.clone()))
            .or_insert_with(|| {
                let peers = Peers {
                    server,
                    user,
                    client: client.unwrap_or(session),
                };
                Session::new(Arc::clone(&self.policy), peers, self.ledger.clone())
            });
        self.pins
            .iter_mut()
            .for_each(|pins| pins.sync(&self.ledger, std::time::Instant::now()));
        let mut framer = Framer::new();
        framer.push(&line);
        let frame = framer.next_frame().or_else(|| framer.finish());
        let frame = frame.unwrap_or(Frame::Line(Default::default()));
        if framer.is_mid_frame() {
            return Err("`raw` holds more than one line".into());
        }
        let Step::Decided(verdict) = session.judge(from, &frame, now_ms, &Facts::offline()) else {
            return Err("the verdict needs a fact that a replay cannot look up".into());
        };
        self.pins
            .iter_mut()
            .for_each(|pins| pins.keep(&verdict.pins));
        let mut rules = Vec::new();
        for rule in verdict
            .messages
            .iter()
            .flat_map(|message| message.rules.iter())
        {
            if !rules.iter().any(|known| known == rule.id()) {
                rules.push(rule.id().to_owned());
            }
        }
        let enforcing = self.policy.mode() == Mode::Enforce;
        let forwarded = match &verdict.forward {
            Forward::Replaced(bytes) if enforcing => as_json(bytes),
            Forward::Nothing if enforcing => None,
            _ => as_json(&line),
        };
        let reply = verdict
            .reply
            .as_deref()
            .filter(|_| enforcing)
            .and_then(as_json);
        Ok(Outcome {
            decision: Decision::as_str(verdict.decision),
            rules,
            forwarded,
            reply,
        })
    }
}

/// The line's own JSON, digit for digit, or the line as a string if it is not JSON.
fn as_json(line: &[u8]) -> Option<Box<RawValue>> {
    let text = String::from_utf8_lossy(line);
    let text = text.trim_start_matches('\u{feff}').trim_ascii();
    if text.is_empty() {
        return None;
    }
    let value = RawValue::from_string(text.into())
        .ok()
        .filter(|_| !text.contains('\r'));
    value.or_else(|| serde_json::value::to_raw_value(text).ok())
}
