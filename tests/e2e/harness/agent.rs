//! A running `guard-agent`.

use std::process::{Command, Stdio};

use procfs::process::Process as Procfs;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Cgroup, Client, Launcher, Metrics, Process, Scratch, Wire, eventually, run_to_end};

/// The policy of most tests. It names no server.
pub const POLICY: &str = r#"version: 1
defaults:
  tools: {deny: [write_file]}
  resources: {deny: ["file:///etc/**"]}
"#;

/// The same policy in observe mode.
pub fn observing(policy: &str) -> String {
    format!("{policy}mode: observe\n")
}

/// `guard-agent <subcommand>`, behaving the same whether or not sudo started the tests.
pub fn guard_agent(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_guard-agent"));
    command.arg(subcommand);
    command.env_remove("SUDO_UID").env_remove("SUDO_GID");
    command
}

pub struct Agent {
    pub process: Process,
    /// Holds the agent itself, so that nothing it starts is left behind.
    home: Option<Cgroup>,
    /// What `--cgroup` names.
    scope: Option<Cgroup>,
    /// Holds `policy.yaml`, and for `run` each user's `users/<uid>.yaml`.
    pub files: Scratch,
    /// How it was started.
    command: Command,
}

impl Agent {
    /// `run --cgroup` on a new cgroup, once it is ready. [`Agent::scope`] is the way in.
    pub fn guarding_cgroup(policy: &str) -> Self {
        Self::guarding(Cgroup::new(), policy, |_| {})
    }

    /// The same on a cgroup that may have processes already. `adjust` can add flags and variables.
    pub fn guarding(scope: Cgroup, policy: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let path = scope.path().to_owned();
        Self::ready(Some(scope), policy, |run| {
            adjust(run.arg("--cgroup").arg(path));
        })
    }

    /// `run --host`, once it is ready. Fails anywhere but in the guest of `cargo xtask test-vm`.
    pub fn guarding_host(policy: &str) -> Self {
        assert!(
            super::needs::is_test_guest(),
            "`--host` would reach other people's servers: use `cargo xtask test-vm`"
        );
        Self::ready(None, policy, |run| {
            run.arg("--host");
        })
    }

    fn ready(scope: Option<Cgroup>, policy: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let (files, home) = (Scratch::new(), Cgroup::new());
        let mut run = configured("run", policy, &files);
        adjust(&mut run);
        let command = home.enter(&run);
        let agent = Self {
            process: spawn_with(&command, &[]),
            command,
            home: Some(home),
            scope,
            files,
        };
        agent.metrics().wait_until_ready();
        agent
    }

    /// `run -- command`, with the client on the command's standard input and output.
    pub fn running(policy: &str, command: &Command) -> (Self, Client) {
        let (files, home) = (Scratch::new(), Cgroup::new());
        let mut run = configured("run", policy, &files);
        run.arg("--");
        Self::connected(home.enter(&run.launching(command)), Some(home), files)
    }

    /// `wrap --server name -- server`.
    pub fn wrapping(policy: &str, name: &str, server: &Command) -> (Self, Client) {
        let files = Scratch::new();
        let mut wrap = configured("wrap", policy, &files);
        wrap.args(["--server", name, "--"]);
        Self::connected(wrap.launching(server), None, files)
    }

    fn connected(command: Command, home: Option<Cgroup>, files: Scratch) -> (Self, Client) {
        let (process, client) = Client::spawn(copy_of(&command), Wire::Pipes);
        let agent = Self {
            command,
            process,
            home,
            scope: None,
            files,
        };
        (agent, client)
    }

    pub fn scope(&self) -> &Cgroup {
        self.scope.as_ref().expect("an agent with `--cgroup`")
    }

    /// Starts `server` inside the scope, with this process as its client.
    pub fn spawn(&self, server: &Command, wire: Wire) -> (Process, Client) {
        Client::spawn(self.scope().enter(server), wire)
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Self::metrics_of(&self.process)
    }

    #[track_caller]
    pub fn metrics_of(process: &Process) -> Metrics {
        let address = process.logged_between("metrics on http://", "/metrics");
        Metrics(address.parse().unwrap())
    }

    pub fn reload(&self, policy: &str) {
        self.files.write("policy.yaml", policy);
        self.process.signal(Signal::HUP);
    }

    /// Returns once the new policy is in force for every session.
    #[track_caller]
    pub fn reload_and_wait(&self, policy: &str) {
        let before = self.process.stderr().matches("reloaded ").count();
        self.reload(policy);
        self.process.await_log_times("reloaded ", before + 1);
    }

    /// Stops the agent as an operator would, and leaves its scope as it is.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success());
    }

    pub fn state_dir(&self) -> std::path::PathBuf {
        self.files.path("state")
    }

    /// `status --json` for this agent.
    pub fn status_command(&self) -> Command {
        let mut status = guard_agent("status");
        status
            .arg("--json")
            .arg("--state-dir")
            .arg(self.files.path("state"));
        status
    }

    /// The sessions that `status` lists, once there are `count` of them.
    #[track_caller]
    pub fn sessions(&self, count: usize) -> Vec<Value> {
        eventually(|| {
            let report = run_to_end(self.status_command(), "");
            let status: Value = serde_json::from_str(&report.stdout).map_err(|_| report.stderr)?;
            let sessions = status["sessions"].as_array().unwrap();
            (sessions.len() == count)
                .then(|| sessions.clone())
                .ok_or(format!("not {count} sessions: {status}"))
        })
    }

    /// The one session that `status` lists.
    #[track_caller]
    pub fn session(&self) -> Value {
        self.sessions(1).remove(0)
    }

    /// The live worker, if there is one.
    pub fn worker(&self) -> Option<Procfs> {
        self.member("__worker")
    }

    /// The newest of the agent's own live processes that runs this subcommand.
    pub fn member(&self, subcommand: &str) -> Option<Procfs> {
        let runs_it = |member: &Procfs| {
            let argv = member.cmdline().unwrap_or_default();
            argv.get(1).is_some_and(|arg| arg == subcommand)
        };
        let members = self.home.as_ref()?.members().into_iter().filter(runs_it);
        members.max_by_key(|it| it.stat().map_or(0, |stat| stat.starttime))
    }

    /// The supervisor that the pid file names.
    pub fn supervisor(&self) -> i32 {
        self.files
            .read_text("state/agent.pid")
            .trim()
            .parse()
            .unwrap()
    }

    /// Signals a process, if it is one of the agent's own.
    pub fn signal(&self, pid: i32, signal: Signal) -> bool {
        let members = self.home.iter().flat_map(Cgroup::members);
        members.into_iter().any(|it| it.pid == pid)
            && kill_process(Pid::from_raw(pid).unwrap(), signal).is_ok()
    }

    #[track_caller]
    pub fn signal_worker(&self, signal: Signal) {
        assert!(self.signal(self.worker().unwrap().pid, signal));
    }

    /// Stops the worker for the time of `work`, and with it those who would replace it.
    #[track_caller]
    pub fn paused(&self, work: impl FnOnce()) {
        let sentinel = self.member("__sentinel").unwrap().pid;
        let all = [sentinel, self.supervisor(), self.worker().unwrap().pid];
        assert!(all.iter().all(|pid| self.signal(*pid, Signal::STOP)));
        eventually(|| {
            let threads = all.map(|pid| Procfs::new(pid).unwrap().tasks().unwrap());
            let mut states = threads.into_iter().flatten().flat_map(|it| it?.stat());
            let running = states.find(|stat| !"TZX".contains(stat.state));
            running.map_or(Ok(()), |stat| Err(format!("{} runs", stat.comm)))
        });
        work();
        assert!(all.iter().rev().all(|pid| self.signal(*pid, Signal::CONT)));
    }

    /// Signals the supervisor, and returns once its successor is ready.
    #[track_caller]
    pub fn restart(&self, signal: Signal) {
        let last = self.supervisor();
        assert!(self.signal(last, signal));
        self.await_successor(last);
    }

    #[track_caller]
    pub fn await_successor(&self, last: i32) {
        eventually(|| {
            (self.supervisor() != last)
                .then_some(())
                .ok_or("no successor".into())
        });
        // The first process may have gone, but its log has the address.
        self.metrics().wait_until_ready();
    }

    /// The same command line again, with `flags` added.
    pub fn run_again(&self, flags: &[&str]) -> Process {
        spawn_with(&self.command, flags)
    }

    #[track_caller]
    pub fn await_no_process(&self) {
        let left = || self.home.iter().flat_map(Cgroup::members).count();
        eventually(|| {
            (left() == 0)
                .then_some(())
                .ok_or(format!("{} stay", left()))
        });
    }

    /// The peak resident bytes of the agent's processes, added up, without mapped code: how much
    /// of a debug build is resident depends on the machine's page cache.
    pub fn peak_memory(&self) -> usize {
        let processes = self.worker().into_iter().chain([self.process.procfs()]);
        let kibibytes = processes.map(|process| {
            let status = process.status().unwrap();
            status.vmhwm.unwrap() - status.rssfile.unwrap()
        });
        usize::try_from(kibibytes.sum::<u64>() * 1024).unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // An orderly stop lets the agent remove the cgroup that it made for a command.
        if !self.process.has_exited() {
            self.process.signal(Signal::TERM);
            self.process.linger();
        }
    }
}

fn copy_of(command: &Command) -> Command {
    let mut copy = Command::new(command.get_program());
    copy.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => copy.env(name, value),
            None => copy.env_remove(name),
        };
    }
    copy
}

fn spawn_with(command: &Command, flags: &[&str]) -> Process {
    let mut command = copy_of(command);
    command
        .args(flags)
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    Process::spawn(command)
}

fn configured(subcommand: &str, policy: &str, files: &Scratch) -> Command {
    let mut command = guard_agent(subcommand);
    command
        .arg("--policy")
        .arg(files.write("policy.yaml", policy));
    command.arg("--state-dir").arg(files.path("state"));
    command.args(["--metrics", "127.0.0.1:0"]);
    if subcommand == "run" {
        command
            .arg("--user-policy")
            .arg(files.path("users/{uid}.yaml"));
    }
    command
}
