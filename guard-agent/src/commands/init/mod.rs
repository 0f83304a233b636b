//! `guard-agent init`: writes a policy from clients' configurations, or from another guard's file.

mod config;
mod entries;
mod fingerprint;
mod glob;
mod import;
mod locations;
pub mod search;
mod servers;
mod starter;
mod wrappers;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use guard_engine::{Policy, visible};
use guard_host::policy_file::is_absent;
use serde_json::{Value, json};

use crate::cli::Init;

const REPORT_VERSION: u32 = 1;

/// A policy that is yet to be written, and what is to be said of it.
struct Draft {
    policy: String,
    /// The files that it was made from.
    inputs: Vec<PathBuf>,
    report: Value,
    lines: Vec<String>,
}

pub fn run(options: &Init) -> anyhow::Result<ExitCode> {
    let (path, shown) = (&options.out, show(&options.out));
    let is_stdout = path == Path::new("-");
    ensure!(
        is_stdout || options.force || is_absent(path),
        "{shown} exists: give another with --out, or replace it with --force"
    );
    let mut draft = match &options.import {
        Some(file) => import::draft(file)?,
        None => starter::draft(search::find(options)?),
    };
    Policy::parse("the new policy", draft.policy.as_bytes()).context("nothing was written")?;
    if !is_stdout {
        write(path, &draft, options.force).with_context(|| format!("cannot write {shown}"))?;
        draft.lines.push(format!("wrote {shown}"));
    }
    if options.json {
        let file = (!is_stdout).then(|| path.to_string_lossy());
        let mut report = json!({"version": REPORT_VERSION, "file": file, "policy": draft.policy});
        if let (Some(report), Value::Object(rest)) = (report.as_object_mut(), draft.report) {
            report.extend(rest);
        }
        writeln!(io::stdout(), "{report}")?;
        return Ok(ExitCode::SUCCESS);
    }
    let text: String = draft.lines.iter().map(|it| visible(it) + "\n").collect();
    if is_stdout {
        io::stdout().write_all(draft.policy.as_bytes())?;
        io::stderr().write_all(text.as_bytes())?;
    } else {
        io::stdout().write_all(text.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// All at once, since an agent may be following the file.
fn write(path: &Path, draft: &Draft, may_replace: bool) -> anyhow::Result<()> {
    let old = path.metadata().ok();
    if let Some(old) = &old {
        ensure!(old.is_file(), "it is not a regular file");
        let real = path.canonicalize()?;
        if (draft.inputs.iter()).any(|it| it.canonicalize().is_ok_and(|it| it == real)) {
            bail!("it is one of the files that were read");
        }
    }
    let name = format!(".guard-agent-init-{}", std::process::id());
    let first = match may_replace {
        true => path.with_file_name(name),
        false => path.into(),
    };
    let mut file = File::create_new(&first)?;
    let written = (old.map_or(Ok(()), |old| file.set_permissions(old.permissions())))
        .and_then(|()| file.write_all(draft.policy.as_bytes()))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&first, path));
    Ok(written.inspect_err(|_| drop(fs::remove_file(&first)))?)
}

fn show(path: &Path) -> String {
    visible(&path.to_string_lossy())
}
