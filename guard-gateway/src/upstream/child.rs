//! A stdio upstream's process.

use std::{env, process::Stdio, rc::Rc, time::Duration};

use anyhow::Context;
use guard_engine::{Cleared, Upstream};
use guard_worker::{
    sandbox::outside,
    session::{Inherits, spawn_confined},
};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    sync::{mpsc, watch},
    task::spawn_local,
    time::timeout,
};

use super::{
    connection::UpstreamConnection,
    pool::{Pool, value_of},
};
use crate::{
    lines::{Lines, write_lines},
    task::Task,
};

/// All else in the gateway's environment may be another upstream's secret.
const INHERITED: [&str; 10] = [
    "HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
];
/// How long a process gets after the end of its input, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// A process and its group, which is killed if this is dropped while the process runs.
pub struct Process {
    child: Child,
    pub group: Pid,
}

impl Process {
    fn signal(&self, signal: Signal) -> nix::Result<()> {
        let group = self.group;
        outside(move || killpg(group, signal))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(pid) = self.child.id() {
            let _ = self.signal(Signal::SIGKILL);
            // It may have left its group.
            let _ = outside(move || kill(Pid::from_raw(pid as i32), Signal::SIGKILL));
        }
    }
}

pub fn spawn(pool: &Pool, config: &Upstream, words: &[String]) -> anyhow::Result<Process> {
    let (program, arguments) = words.split_first().context("it has no command")?;
    let mut command = Command::new(program);
    let inherited = INHERITED
        .iter()
        .filter_map(|name| Some((name, env::var_os(name)?)));
    command.args(arguments).env_clear().envs(inherited);
    for setting in &config.settings {
        command.env(&setting.name, value_of(setting)?);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command.process_group(0);
    let command = pool.isolation.apply(&pool.shared, config, words, command)?;
    let child = spawn_confined(&pool.shared, &config.name, command, Inherits::Nothing)?;
    let child = child.with_context(|| format!("cannot start {program}"))?;
    let pid = child.id().context("it has no pid")?;
    let group = Pid::from_raw(pid as i32);
    Ok(Process { child, group })
}

/// Carries the connection's lines until either ends, and then ends the whole process group.
pub async fn supervise(
    connection: Rc<UpstreamConnection>,
    mut process: Process,
    lines: mpsc::Receiver<Cleared>,
    _running: watch::Receiver<()>,
) {
    let child = &mut process.child;
    if let Some((input, output)) = child.stdin.take().zip(child.stdout.take()) {
        let _writer = Task::spawn(write_lines(input, lines));
        let mut output = Lines::new(output);
        let mut reading = std::pin::pin!(async {
            while let Some(frame) = output.next().await {
                // A reply that has been read is still delivered if the connection ends meanwhile.
                let connection = Rc::clone(&connection);
                let _ = spawn_local(async move { connection.receive(frame, None).await }).await;
            }
        });
        tokio::select! {
            () = &mut reading => {}
            // What it wrote last is still delivered, though its own children may hold the pipe.
            _ = child.wait() => drop(timeout(GRACE, reading).await),
            () = connection.closed() => {}
        }
    }
    connection.close("its process has ended");
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let _ = timeout(GRACE, process.child.wait()).await;
        if process.signal(signal).is_err() {
            break;
        }
    }
    let _ = timeout(GRACE, process.child.wait()).await;
}
