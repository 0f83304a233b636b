//! Signing and verifying a million receipts, on one core.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Value, json};

use crate::{
    Bench,
    report::{Target, heading, row},
};

const RECEIPTS: u64 = 1_000_000;
/// How much more memory the whole chain may take to verify than one of its files.
const MAX_GROWTH_KIB: f64 = 1024.0;

pub fn sign_and_verify(bench: &Bench) -> Result<()> {
    let agent = &bench.agent;
    let scratch = tempfile::tempdir()?;
    let recording = scratch.path().join("calls.jsonl");
    let state = scratch.path().join("state");
    write_recording(&recording)?;
    let allowed = keep_to_one_core()?;
    let policy = scratch.path().join("policy.yaml");
    fs::write(&policy, guard_engine::DEFAULT_POLICY)?;

    let start = Instant::now();
    let mut replay = Command::new(agent);
    replay
        .arg("replay")
        .arg("--state-dir")
        .arg(&state)
        .arg("--policy")
        .arg(policy);
    ensure!(
        replay
            .arg(&recording)
            .stdout(Stdio::null())
            .status()?
            .success(),
        "the replay failed"
    );
    let rate = RECEIPTS as f64 / start.elapsed().as_secs_f64();
    heading("A million receipts, on one core");
    row(
        "judged, signed, written and compressed",
        rate,
        "a second",
        Target::AtLeast(25_000.0),
    );

    let files = files(&state)?;
    let (_, one_file_kib) = verify(
        agent,
        &state,
        files.get(..1).context("nothing was written")?,
    )?;
    let start = Instant::now();
    let (count, all_kib) = verify(agent, &state, &files)?;
    ensure!(count > RECEIPTS, "the chain has only {count} receipts");
    row(
        "verified",
        count as f64 / start.elapsed().as_secs_f64(),
        "a second",
        Target::None,
    );
    row(
        "peak memory of that",
        all_kib as f64,
        "KiB",
        Target::AtMost(one_file_kib as f64 + MAX_GROWTH_KIB),
    );
    Ok(sched_setaffinity(None, &allowed)?)
}

pub fn files(state: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(state)?.flatten();
    let receipts = entries.filter(|entry| {
        entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(b"receipts")
    });
    let mut files: Vec<_> = receipts.map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

pub fn verifier(agent: &Path, state: &Path, files: &[PathBuf]) -> Command {
    let mut verify = Command::new(agent);
    verify
        .args(["verify", "--json", "--key"])
        .arg(state.join("signing.pub"))
        .args(files);
    verify
}

fn write_recording(path: &Path) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for id in 0..RECEIPTS {
        let params =
            json!({"name": "read_text_file", "arguments": {"path": format!("src/module_{id}.rs")}});
        let message =
            json!({"jsonrpc": "2.0", "id": id % 64, "method": "tools/call", "params": params});
        writeln!(
            out,
            "{}",
            json!({"session": "s", "server": "filesystem", "user": "ada", "from": "client", "message": message})
        )?;
    }
    Ok(out.flush()?)
}

/// Children inherit it. Returns the cores that were allowed.
fn keep_to_one_core() -> Result<CpuSet> {
    let allowed = sched_getaffinity(None)?;
    let mut one = CpuSet::new();
    one.set(
        (0..CpuSet::MAX_CPU)
            .rfind(|cpu| allowed.is_set(*cpu))
            .context("no CPU is allowed")?,
    );
    sched_setaffinity(None, &one)?;
    Ok(allowed)
}

/// Returns how many receipts were checked, and the peak resident memory in KiB.
fn verify(agent: &Path, state: &Path, files: &[PathBuf]) -> Result<(u64, u64)> {
    let mut child = verifier(agent, state, files)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut peak_kib = 0;
    while child.try_wait()?.is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let peak = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        peak_kib = peak.unwrap_or(peak_kib);
        thread::sleep(Duration::from_millis(50));
    }
    let output = child.wait_with_output()?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    ensure!(
        output.status.success(),
        "the chain does not verify: {report}"
    );
    let count = report
        .get("receipts")
        .and_then(Value::as_u64)
        .context("the report has no count")?;
    Ok((count, peak_kib))
}
