//! `guard-agent verify`.

use std::{
    fs::{self, File},
    io::{self, BufRead, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use guard_engine::{
    Digest,
    receipt::{Head, MAX_LINE_BYTES, Verifier, VerifyError, VerifyingKey},
};
use guard_host::policy_file::name_of;
use guard_host::receipts::{Summary, archive};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::cli::Verify;

#[derive(Default, Serialize)]
struct Report {
    version: u32,
    valid: bool,
    /// How many were checked and found good.
    receipts: u64,
    first_sequence: u64,
    /// The form that `--checkpoint` takes.
    head: Option<String>,
    sealed: bool,
    /// A last line that a crash has cut, and that the next writer will set aside.
    torn_tail: bool,
    error: Option<Fault>,
}

#[derive(Serialize)]
struct Fault {
    file: Option<String>,
    line: Option<u64>,
    cause: String,
}

pub fn run(options: &Verify) -> anyhow::Result<ExitCode> {
    let keys = options
        .keys
        .iter()
        .map(|path| read_key(path))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let reader = Verifier::new(keys.clone(), Vec::new());
    let checkpoints = options
        .checkpoints
        .iter()
        .map(|given| read_checkpoint(&reader, given));
    let mut verifier = Verifier::new(keys, checkpoints.collect::<anyhow::Result<_>>()?);
    let files = in_order(&options.files);
    let bytes = files
        .iter()
        .filter_map(|path| path.metadata().ok())
        .map(|file| file.len())
        .sum();
    // It draws nothing unless standard error is a terminal.
    let progress = ProgressBar::new(bytes).with_style(ProgressStyle::with_template(
        "{wide_bar} {bytes}/{total_bytes}, {eta} left",
    )?);

    let mut report = Report {
        version: 1,
        ..Report::default()
    };
    for (index, path) in files.iter().enumerate() {
        let unreadable = || format!("cannot read {}", name_of(path));
        let lines =
            archive::reader(progress.wrap_read(archive::open(path).with_context(unreadable)?))
                .with_context(unreadable)?;
        let fault = check_lines(&mut verifier, lines, index + 1 == files.len(), &mut report)
            .with_context(unreadable)?;
        if let Some((line, cause)) = fault {
            report.error = Some(Fault {
                file: Some(name_of(path)),
                line: Some(line),
                cause,
            });
            break;
        }
    }
    progress.finish_and_clear();
    conclude(&verifier, &mut report);
    // The status must say that the check failed, even if nobody reads the report.
    let _ = print(&report, options.json);
    Ok(if report.valid {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// The number of the first bad line, and why it is.
fn check_lines(
    verifier: &mut Verifier,
    mut lines: impl BufRead,
    is_last_file: bool,
    report: &mut Report,
) -> io::Result<Option<(u64, String)>> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        match lines
            .by_ref()
            .take(MAX_LINE_BYTES as u64)
            .read_until(b'\n', &mut line)
        {
            Ok(0) => break,
            Ok(MAX_LINE_BYTES) => {
                return Ok(Some((number, "it is longer than any receipt".into())));
            }
            Ok(_) if line.trim_ascii().is_empty() => continue,
            Ok(_) => {}
            Err(error) if error.raw_os_error().is_none() => {
                return Ok(Some((number, format!("the gzip data is damaged: {error}"))));
            }
            Err(error) => return Err(error),
        }
        match verifier.check(&line) {
            Ok(()) => report.receipts += 1,
            Err(VerifyError::NotJson) if is_last_file && is_torn(&line) => report.torn_tail = true,
            Err(flaw) => return Ok(Some((number, flaw.to_string()))),
        }
    }
    Ok(None)
}

/// Whether a line is the start of one, or the zeros that a power cut leaves.
fn is_torn(line: &[u8]) -> bool {
    let written = line.split(|byte| *byte == 0).next().unwrap_or_default();
    let is_unfinished =
        serde_json::from_slice::<serde::de::IgnoredAny>(written).is_err_and(|error| error.is_eof());
    !line.ends_with(b"\n") && is_unfinished
}

fn conclude(verifier: &Verifier, report: &mut Report) {
    let count = verifier.head().map(|head| head.count);
    let cause = match (
        count,
        verifier
            .unmet()
            .iter()
            .map(|checkpoint| checkpoint.count)
            .max(),
    ) {
        (None, _) => Some("there are no receipts".into()),
        (Some(count), Some(wanted)) if wanted > count => Some(format!(
            "the chain ends at receipt {count}, but a checkpoint names receipt {wanted}: its tail was cut"
        )),
        (_, Some(wanted)) => Some(format!(
            "a checkpoint names receipt {wanted}, which is in an earlier file than those given"
        )),
        (_, None) => None,
    };
    report.error = report.error.take().or(cause.map(|cause| Fault {
        file: None,
        line: None,
        cause,
    }));
    report.valid = report.error.is_none();
    report.first_sequence = verifier.first_sequence();
    report.head = verifier
        .head()
        .map(|head| format!("{}:sha256:{}", head.count, head.hash));
    report.sealed = report.valid && verifier.is_sealed() && !report.torn_tail;
}

fn print(report: &Report, json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if json {
        return writeln!(out, "{}", serde_json::to_string(report)?);
    }
    match &report.error {
        Some(Fault {
            file: Some(file),
            line: Some(line),
            cause,
        }) => return writeln!(out, "FAILED: {file}, line {line}: {cause}"),
        Some(Fault { cause, .. }) => return writeln!(out, "FAILED: {cause}"),
        None => writeln!(
            out,
            "The chain is intact. Receipts: {}. Head: {}",
            report.receipts,
            report.head.as_deref().unwrap_or_default()
        )?,
    }
    if report.first_sequence > 1 {
        writeln!(
            out,
            "It starts at receipt {}; the earlier files were not given.",
            report.first_sequence
        )?;
    }
    if report.torn_tail {
        writeln!(out, "Its last line is torn, and was not counted.")?;
    }
    let end = if report.sealed {
        "sealed"
    } else {
        "not sealed: its writer is running or has crashed, or its tail was cut"
    };
    writeln!(out, "The end is {end}.")
}

/// Our own files say where they belong. Any others are taken as they were given.
fn in_order(given: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = given.to_vec();
    // For a moment a file exists both plain and compressed.
    files.retain(|path| {
        path.extension().is_none_or(|end| end != "gz") || !given.contains(&path.with_extension(""))
    });
    let first_sequence = |path: &PathBuf| {
        path.is_file()
            .then(|| Summary::of_first(path))?
            .map(|first| first.sequence)
    };
    files.sort_by_cached_key(|path| first_sequence(path).unwrap_or(u64::MAX));
    files
}

fn read_key(path: &Path) -> anyhow::Result<VerifyingKey> {
    let text =
        read_small(path).with_context(|| format!("cannot read the key {}", name_of(path)))?;
    let bytes = hex::FromHex::from_hex(text.trim_start_matches('\u{feff}').trim()).ok();
    let key = bytes.and_then(|bytes: [u8; 32]| VerifyingKey::from_bytes(&bytes).ok());
    key.with_context(|| {
        format!(
            "{} is not a public key: expected 64 hex digits, as in signing.pub",
            name_of(path)
        )
    })
}

fn read_checkpoint(verifier: &Verifier, given: &str) -> anyhow::Result<Head> {
    let typed = given.split_once(":sha256:").and_then(|(count, hash)| {
        Some(Head {
            count: count.parse().ok()?,
            hash: Digest::from_hex(hash)?,
        })
    });
    if let Some(head) = typed {
        return Ok(head);
    }
    let name = name_of(Path::new(given));
    let text = read_small(Path::new(given)).with_context(|| {
        format!("the checkpoint {name} is neither COUNT:sha256:HASH nor a file")
    })?;
    verifier
        .read_checkpoint(text.trim().as_bytes())
        .with_context(|| format!("{name} does not hold one signed receipt"))
}

fn read_small(path: &Path) -> io::Result<String> {
    if fs::metadata(path)?.len() > MAX_LINE_BYTES as u64 {
        return Err(io::Error::other("it is too large"));
    }
    io::read_to_string(File::open(path)?.take(MAX_LINE_BYTES as u64))
}
