//! A state directory, and what the commands say of the receipts in it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{
    Client, Finished, Launcher, Mock, Process, Scratch, Wire, eventually, guard_agent, run_to_end,
};

pub struct State {
    pub path: PathBuf,
    pub files: Scratch,
}

impl State {
    /// A directory that has yet to be made, for commands that run under `policy`.
    pub fn new(policy: &str) -> Self {
        let files = Scratch::new();
        files.write("policy.yaml", policy);
        Self {
            path: files.path("state"),
            files,
        }
    }

    pub fn at(path: PathBuf) -> Self {
        Self {
            path,
            files: Scratch::new(),
        }
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = guard_agent(subcommand);
        command.arg("--state-dir").arg(&self.path);
        if ["wrap", "replay"].contains(&subcommand) {
            command.arg("--policy").arg(self.files.path("policy.yaml"));
        }
        command
    }

    pub fn wrap(&self, mock: &Mock) -> (Process, Client) {
        let mut wrap = self.command("wrap");
        wrap.args(["--server", "mock", "--"]);
        Client::spawn(wrap.launching(&mock.command()), Wire::Pipes)
    }

    pub fn current(&self) -> PathBuf {
        self.path.join("receipts.jsonl")
    }

    /// The files whose names start so, in order.
    pub fn named(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.path).unwrap().map(Result::unwrap);
        let mut paths: Vec<_> = entries
            .filter(|entry| entry.file_name().to_str().unwrap().starts_with(prefix))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    }

    /// `verify --json` on `files`, with every public key.
    pub fn verify_files(&self, files: &[PathBuf], flags: &[&str]) -> (Finished, Value) {
        let mut verify = guard_agent("verify");
        for key in self
            .named("signing")
            .iter()
            .filter(|path| path.extension().unwrap() == "pub")
        {
            verify.arg("--key").arg(key);
        }
        verify.arg("--json").args(flags).args(files);
        let finished = run_to_end(verify, "");
        let report = finished.stdout.parse().unwrap_or_default();
        (finished, report)
    }

    /// The report on the whole chain, which must be intact.
    #[track_caller]
    pub fn verified(&self) -> Value {
        let (finished, report) = self.verify_files(&self.named("receipts"), &[]);
        assert_eq!(finished.code, Some(0), "{finished:?}");
        report
    }

    /// Each line that a subcommand prints with `--json`.
    #[track_caller]
    pub fn report(&self, subcommand: &str, flags: &[&str]) -> Vec<Value> {
        let mut command = self.command(subcommand);
        command.arg("--json").args(flags);
        let finished = run_to_end(command, "");
        assert_eq!(finished.code, Some(0), "{finished:?}");
        let lines = finished.stdout.lines();
        lines.map(|line| line.parse().unwrap()).collect()
    }

    /// The payloads that `audit` shows with these flags.
    #[track_caller]
    pub fn audit(&self, flags: &[&str]) -> Vec<Value> {
        let mut audit = self.command("audit");
        audit.arg("--json").args(flags);
        let shown = run_to_end(audit, "").stdout;
        shown
            .lines()
            .map(|line| line.parse::<Value>().unwrap()["payload"].take())
            .collect()
    }

    /// The same, once there are `count` of them.
    #[track_caller]
    pub fn await_audit(&self, flags: &[&str], count: usize) -> Vec<Value> {
        eventually(|| {
            let found = self.audit(flags);
            if found.len() == count {
                Ok(found)
            } else {
                Err(format!("{flags:?} gives {found:#?}"))
            }
        })
    }
}
