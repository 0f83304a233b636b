//! The time from a server's spawn to its answer to `initialize`.

use std::{fs, io::Write, path::Path, process::Command, thread, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    Bench,
    agent::Agent,
    client::{Client, Wire},
    corpus::{Corpus, Kind, SMALL_BYTES},
    peers,
    report::{Samples, Target, heading, row},
};

const STARTS: usize = 200;
pub const NAMING_POLICY: &str =
    "version: 1\nservers:\n  files: {match: {command: \"*guard-bench serve *\"}}\n";

/// A process that does a piece of work when it is told to, and times it.
pub struct Timer(Client);

impl Timer {
    /// Inside the agent's scope if one is given.
    pub fn of(command: &Command, agent: Option<&Agent>) -> Result<Self> {
        let timer = peers::launching(peers::command("time")?, command);
        let timer = match agent {
            Some(agent) => agent.scope.enter(&timer)?,
            None => timer,
        };
        Ok(Self(Client::new(timer, Wire::Pipes)?))
    }

    pub fn time(&mut self, work: &str) -> Result<Duration> {
        self.0.input.write_all(format!("{work}\n").as_bytes())?;
        Ok(Duration::from_nanos(
            std::str::from_utf8(self.0.receive()?)?.trim().parse()?,
        ))
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish()
    }
}

pub fn added(bench: &Bench) -> Result<()> {
    heading("Added to a server's start");
    let source = Corpus::load(bench, Kind::Source)?;
    for (title, policy, is_package) in [
        (
            "found by its first frame",
            guard_engine::DEFAULT_POLICY,
            false,
        ),
        ("named by the policy", NAMING_POLICY, false),
        (
            "an npm package, by its first frame",
            guard_engine::DEFAULT_POLICY,
            true,
        ),
    ] {
        let agent = Agent::start(bench, policy, &[])?;
        let server = source.server(SMALL_BYTES, agent.files.path())?.command()?;
        let server = if is_package {
            installed(&server, agent.files.path())?
        } else {
            server
        };
        let mut timers = [Timer::of(&server, None)?, Timer::of(&server, Some(&agent))?];
        let mut samples: [Samples; 2] = Default::default();
        for _ in 0..STARTS {
            for (timer, samples) in timers.iter_mut().zip(&mut samples) {
                samples.0.push(timer.time("start")?);
                thread::sleep(Duration::from_millis(10));
            }
        }
        let judged = agent.metric(&["mcp_guard_messages_total{", "initialize", "to_server"])?;
        ensure!(
            judged == STARTS as f64,
            "{judged} of {STARTS} starts were guarded"
        );
        let [direct, guarded] = &mut samples;
        for (percent, target) in [(50, Target::AtMost(5.0)), (99, Target::None)] {
            let added = guarded.percentile(percent) - direct.percentile(percent);
            row(&format!("{title}, p{percent}"), added / 1e3, "ms", target);
        }
        timers.into_iter().try_for_each(Timer::finish)?;
    }
    Ok(())
}

/// The same server, in a place where the agent has to look up its package.
fn installed(server: &Command, root: &Path) -> Result<Command> {
    let folder = root.join("node_modules/files");
    fs::create_dir_all(&folder)?;
    fs::write(
        folder.join("package.json"),
        r#"{"name":"files","version":"1.0.0"}"#,
    )?;
    fs::copy(server.get_program(), folder.join("server"))?;
    let mut copy = Command::new(folder.join("server"));
    copy.args(server.get_args());
    Ok(copy)
}
