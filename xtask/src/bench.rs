//! `cargo xtask bench`: the release binary's speed at signing and verifying receipts.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Value, json};

use crate::shell::{Run, build_executable, root};

const RECEIPTS: u64 = 1_000_000;
const TARGET_PER_SECOND: f64 = 25_000.0;
/// How much more memory the whole chain may take to verify than one of its files.
const MAX_GROWTH_KIB: u64 = 1024;

pub fn receipts() -> Result<()> {
    let agent = build_executable(
        &["build", "--release", "--package", "guard-agent"],
        "guard-agent",
    )?;
    let scratch = tempfile::tempdir_in(root().join("target"))?;
    let (recording, state) = (
        scratch.path().join("calls.jsonl"),
        scratch.path().join("state"),
    );
    write_recording(&recording)?;
    keep_to_one_core()?;

    let start = Instant::now();
    let mut replay = Command::new(&agent);
    replay
        .arg("replay")
        .arg("--state-dir")
        .arg(&state)
        .arg("--policy")
        .arg(root().join("policies/default.yaml"));
    replay.arg(&recording).stdout(Stdio::null()).read()?;
    let rate = RECEIPTS as f64 / start.elapsed().as_secs_f64();
    println!("judged, signed, written and compressed on one core: {rate:.0} receipts a second");

    let mut files: Vec<PathBuf> = fs::read_dir(&state)?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    files.retain(|path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"receipts"))
    });
    files.sort();
    let (_, one_file_kib) = verify(
        &agent,
        &state,
        files.get(..1).context("nothing was written")?,
    )?;
    let (count, all_kib) = verify(&agent, &state, &files)?;

    ensure!(count > RECEIPTS, "the chain has only {count} receipts");
    ensure!(
        rate >= TARGET_PER_SECOND,
        "signing is below {TARGET_PER_SECOND} a second"
    );
    ensure!(
        all_kib <= one_file_kib + MAX_GROWTH_KIB,
        "verifying takes more memory for a longer chain"
    );
    Ok(())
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

/// Children inherit it.
fn keep_to_one_core() -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut one = CpuSet::new();
    one.set(
        (0..CpuSet::MAX_CPU)
            .rfind(|cpu| allowed.is_set(*cpu))
            .context("no CPU is allowed")?,
    );
    Ok(sched_setaffinity(None, &one)?)
}

/// Returns how many receipts were checked, and the peak resident memory in KiB.
fn verify(agent: &Path, state: &Path, files: &[PathBuf]) -> Result<(u64, u64)> {
    let start = Instant::now();
    let mut verify = Command::new(agent);
    verify
        .args(["verify", "--json", "--key"])
        .arg(state.join("signing.pub"))
        .args(files);
    let mut child = verify.stdout(Stdio::piped()).spawn()?;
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
    println!(
        "verified {count} receipts in {:.1} s, with a peak of {peak_kib} KiB",
        start.elapsed().as_secs_f64()
    );
    Ok((count, peak_kib))
}
