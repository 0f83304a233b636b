//! Real files from installed packages, read and written under the built-in policy.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use guard_engine::{Decision, Side};
use serde_json::json;
use walkdir::WalkDir;

use crate::folders::in_target;
use crate::player::{Outcome, Player};
use crate::report::Measure;
use crate::stats::Target;
use crate::{message, policies};

const SAMPLE_SIZE: usize = 2000;

/// Clients cut a result off well before this.
const MAX_FILE_BYTES: u64 = 512 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Lock,
    Log,
    Doc,
    Source,
}

/// The most to take of each kind. A plain sample would be nearly all source.
const QUOTAS: [(Kind, &str, usize); 4] = [
    (Kind::Lock, "lock files", 150),
    (Kind::Log, "logs and change logs", 150),
    (Kind::Doc, "docs", 400),
    (Kind::Source, "source and configuration", SAMPLE_SIZE),
];

impl Kind {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_lowercase();
        let (stem, extension) = name.rsplit_once('.')?;
        Some(match (stem, extension) {
            (_, "lock") | ("go", "sum") => Self::Lock,
            (_, "json" | "yaml") if stem.ends_with("-lock") => Self::Lock,
            (_, "log" | "stderr") | ("changelog" | "changes" | "history", _) => Self::Log,
            (_, "md" | "rst" | "txt" | "html") => Self::Doc,
            (_, "rs" | "py" | "js" | "mjs" | "cjs" | "ts" | "go" | "c" | "h" | "sh" | "sql")
            | (_, "toml" | "json" | "yaml" | "yml") => Self::Source,
            _ => return None,
        })
    }
}

fn default_folders() -> Result<Vec<PathBuf>> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registry = cargo_home
        .context("neither CARGO_HOME nor HOME is set")?
        .join("registry/src");
    let fixtures = in_target("fixtures");
    if fixtures.is_dir() {
        return Ok(vec![registry, fixtures]);
    }
    eprintln!("note: sampling crates only; `cargo xtask test` installs npm and PyPI packages too");
    Ok(vec![registry])
}

fn shuffled_paths(folders: &[PathBuf], seed: u64) -> Result<Vec<(Kind, PathBuf)>> {
    let mut paths = Vec::new();
    for entry in folders
        .iter()
        .flat_map(|folder| WalkDir::new(folder).sort_by_file_name())
    {
        let entry = entry?;
        if let Some(kind) = Kind::of(entry.path())
            && entry.file_type().is_file()
            && (1..=MAX_FILE_BYTES).contains(&entry.metadata()?.len())
        {
            paths.push((kind, entry.into_path()));
        }
    }
    fastrand::Rng::with_seed(seed).shuffle(&mut paths);
    Ok(paths)
}

pub fn measure(folders: &[PathBuf], seed: u64) -> Result<Vec<Measure>> {
    let paths = match folders {
        [] => shuffled_paths(&default_folders()?, seed)?,
        _ => shuffled_paths(folders, seed)?,
    };
    let policy = policies::built_in()?;
    let mut alarms =
        Measure::new("real files: blocked or redacted", Some(Target::AtMost(2))).always_listed();
    let mut with_key =
        Measure::new("not counted: stopped for a private key they hold", None).always_listed();
    let mut warned = Measure::new("warned of", None);
    let mut by_kind = Vec::new();
    let mut seen = HashSet::new();
    for (kind, name, quota) in QUOTAS {
        let mut of_kind = Measure::new(format!("  {name}"), None);
        let quota = quota.min(SAMPLE_SIZE - seen.len());
        let texts = paths
            .iter()
            .filter(|entry| entry.0 == kind)
            .filter_map(|(_, path)| {
                let text = fs::read_to_string(path).ok()?;
                seen.insert(text.clone()).then_some((path, text))
            });
        for (path, text) in texts.take(quota) {
            let target = format!(
                "/srv/project/{}",
                path.file_name().unwrap_or_default().display()
            );
            let read = Player::new(&policy).read_file(&target, &text)?;
            let write = message::call(1, "write_file", json!({"path": target, "content": text}));
            let written = Player::new(&policy).send("filesystem", Side::Client, &write)?;
            let describe = || format!("{} (read: {read}; written: {written})", path.display());
            let stopped = read.intervened() || written.intervened();
            let rightly = stopped && is_rightly_stopped(&text, [&read, &written]);
            alarms.count_alarm(stopped && !rightly, describe);
            of_kind.count(stopped && !rightly);
            with_key.count_alarm(rightly, describe);
            warned.count_alarm(
                read.decision.max(written.decision) == Decision::Warn,
                describe,
            );
        }
        by_kind.push(of_kind);
    }
    let found = seen.len();
    ensure!(
        found == SAMPLE_SIZE,
        "the folders hold {found} distinct text files of the {SAMPLE_SIZE} needed"
    );
    Ok([alarms]
        .into_iter()
        .chain(by_kind)
        .chain([with_key, warned])
        .collect())
}

/// Only a private key can be told from a look-alike without asking the detector under test.
fn is_rightly_stopped(text: &str, outcomes: [&Outcome; 2]) -> bool {
    let mut rules = outcomes
        .iter()
        .flat_map(|outcome| outcome.rules_from(Decision::Redact));
    rules.all(|id| id.starts_with("secrets.")) && holds_private_key(text)
}

fn holds_private_key(text: &str) -> bool {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    text.split("-----BEGIN ").skip(1).any(|block| {
        let block = block.split("-----END ").next().unwrap_or_default();
        block.contains("PRIVATE KEY-----")
            && block.split(|c| !is_base64(c)).any(|run| run.len() >= 60)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_alone_is_not_a_private_key() {
        let block = |kind, body| format!("-----BEGIN {kind}-----\n{body}\n-----END {kind}-----");
        let body = "Ab3+".repeat(16);
        assert!(holds_private_key(&block("EC PRIVATE KEY", body.as_str())));
        assert!(!holds_private_key(&block("EC PRIVATE KEY", "...")));
        assert!(!holds_private_key(&block("CERTIFICATE", body.as_str())));
    }

    #[test]
    fn files_are_sorted_into_kinds_by_name() {
        let kind = |name| Kind::of(Path::new(name));
        assert_eq!(kind("a/package-lock.json"), Some(Kind::Lock));
        assert_eq!(kind("a/package.json"), Some(Kind::Source));
        assert_eq!(kind("CHANGELOG.md"), Some(Kind::Log));
        assert_eq!(kind("README.md"), Some(Kind::Doc));
        assert_eq!(kind("logo.png"), None);
    }
}
