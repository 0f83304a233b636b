//! `guard-agent replay`.

mod player;
mod record;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    process::ExitCode,
};

use anyhow::Context;
use guard_engine::{MAX_FRAME_BYTES, printable};
use guard_host::{
    policy_file::Loaded,
    receipts::Writer,
    state::{PinLog, StateDir, tag_key},
};
use guard_worker::receipt_queue::LocalWriter;
use player::{Player, ReplayLine};
use record::RecordedMessage;
use serde_json::json;

use crate::cli::Replay;

/// Room for a frame past the limit, with its escapes doubled inside `raw`.
const MAX_LINE_BYTES: u64 = 4 * MAX_FRAME_BYTES as u64;

pub fn run(options: &Replay) -> anyhow::Result<ExitCode> {
    let kept_in = options
        .state_dir
        .as_deref()
        .map(|path| StateDir::of_agent(Some(path)));
    let Loaded::<guard_engine::Policy> { source, policy } =
        Loaded::once(options.policy.path.as_deref(), kept_in)?;
    let input: Box<dyn Read> = match options
        .file
        .as_deref()
        .filter(|path| path.as_os_str() != "-")
    {
        Some(path) => {
            Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?)
        }
        None => Box::new(io::stdin()),
    };
    let tag_key = match options.state_dir.as_deref() {
        Some(path) => tag_key::load_or_create(&StateDir::of_agent(Some(path)))?,
        None => tag_key::random()?,
    };
    let state = options.state_dir.as_deref().map(|path| {
        let state = StateDir::of_agent(Some(path));
        let (local, queue) =
            LocalWriter::start(Writer::open(&state, policy.audit().clone(), false)?)?;
        anyhow::Ok((local, (PinLog::new(state.open_pins()?), queue)))
    });
    let (local, state) = state.transpose()?.unzip();
    let played = play_all(
        Player::new(&source, policy, tag_key, state),
        BufReader::new(input),
        options.json,
    );
    local.map(LocalWriter::finish).transpose()?;
    played
}

fn play_all(
    mut player: Player,
    mut input: BufReader<impl Read>,
    json: bool,
) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut malformed = false;
    for number in 1_u64.. {
        // A program that feeds lines one at a time gets each answer before it sends the next.
        if input.buffer().is_empty() {
            out.flush()?;
        }
        let Some(line) = read_line(&mut input).context("cannot read the recording")? else {
            break;
        };
        if line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()) {
            continue;
        }
        let played = line.and_then(|line| player.play(&RecordedMessage::parse(&line)?));
        malformed |= played.is_err();
        let report = match (played, json) {
            (Ok(outcome), true) => serde_json::to_string(&outcome)?,
            (
                Ok(ReplayLine {
                    decision, rules, ..
                }),
                false,
            ) => format!("{number}: {decision} {}", rules.join(", ")),
            (Err(cause), true) => json!({"error": {"line": number, "message": cause}}).to_string(),
            (Err(cause), false) => format!("{number}: error: {}", printable(&cause)),
        };
        writeln!(out, "{}", report.trim_end())?;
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
