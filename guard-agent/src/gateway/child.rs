//! A stdio upstream's process.

use std::{env, process::Stdio, rc::Rc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use guard_engine::{Frame, Framer, Upstream};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    process::{Child, Command},
    sync::{mpsc, watch},
    task::spawn_local,
    time::timeout,
};

use super::{link::Link, pool::value_of, task::Task};
use crate::session::{Inherits, Shared};

/// All else in the gateway's environment may be another upstream's secret.
const INHERITED: [&str; 10] = [
    "HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
];
/// How long a process gets after the end of its input, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

pub fn spawn(
    shared: &Shared,
    upstream: &Upstream,
    words: &[String],
) -> anyhow::Result<(Child, Pid)> {
    let (program, arguments) = words.split_first().context("it has no command")?;
    let mut command = Command::new(program);
    let inherited = INHERITED
        .iter()
        .filter_map(|it| Some((it, env::var_os(it)?)));
    command.args(arguments).env_clear().envs(inherited);
    for setting in &upstream.settings {
        command.env(&setting.name, value_of(setting)?);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command.process_group(0).kill_on_drop(true);
    let child = shared.spawn_confined(&upstream.name, &mut command, Inherits::Nothing)?;
    let child = child.with_context(|| format!("cannot start {program}"))?;
    let pid = child.id().context("it has no pid")?;
    Ok((child, Pid::from_raw(pid as i32)))
}

/// Carries the link's lines until either ends, and then ends the whole process group.
pub async fn attend(
    link: Rc<Link>,
    (mut child, group): (Child, Pid),
    lines: mpsc::Receiver<Bytes>,
    _running: watch::Receiver<()>,
) {
    if let Some((input, output)) = child.stdin.take().zip(child.stdout.take()) {
        let _writer = Task::spawn(write_lines(input, lines));
        let mut output = Lines::new(output);
        let mut reading = std::pin::pin!(async {
            while let Some(frame) = output.next().await {
                // A reply that has been read is still owed if the link ends meanwhile.
                let link = Rc::clone(&link);
                let _ = spawn_local(async move { link.receive(frame, None).await }).await;
            }
        });
        tokio::select! {
            () = &mut reading => {}
            // Its last words are still owed, though its own children may hold the pipe.
            _ = child.wait() => drop(timeout(GRACE, reading).await),
            () = link.closed() => {}
        }
    }
    link.close("its process has ended");
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let _ = timeout(GRACE, child.wait()).await;
        if killpg(group, signal).is_err() {
            break;
        }
    }
    let _ = timeout(GRACE, child.kill()).await;
}

pub async fn write_lines(mut output: impl AsyncWrite + Unpin, mut lines: mpsc::Receiver<Bytes>) {
    while let Some(line) = lines.recv().await {
        let line = [line.trim_ascii_end(), b"\n"].concat();
        if output.write_all(&line).await.is_err() {
            return;
        }
    }
}

pub struct Lines<R> {
    input: R,
    framer: Framer,
    buffer: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            framer: Framer::new(),
            buffer: vec![0; 32 * 1024],
        }
    }

    pub async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.framer.next_frame() {
                return Some(frame);
            }
            match self.input.read(&mut self.buffer).await {
                Ok(0) | Err(_) => return self.framer.finish(),
                Ok(len) => self.framer.push(self.buffer.get(..len)?),
            }
        }
    }
}
