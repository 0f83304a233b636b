//! What the TLS relay adds to a call and to a connection, in a private network with a private /etc.

use std::{
    fs,
    io::{BufRead, BufReader, Lines, Write},
    net::TcpListener,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{
    Bench,
    agent::{Agent, wait_until},
    https,
    report::{Samples, Target, heading, row},
};

const NAMED: &str = "named.example.test";
const OTHER: &str = "other.example.test";
/// Tells this program that it has been started again, in the namespaces.
const IS_INSIDE: &str = "GUARD_BENCH_IN_NAMESPACES";
const ROOTS_FOLDER: &str = "/usr/local/share/ca-certificates";
const ROUNDS: usize = 20;

/// `$1` is an empty folder, and `$2` the one for local roots.
const SETUP: &str = r#"set -e
ip link set lo up
mount -t tmpfs layer "$1" && mkdir "$1/upper" "$1/work"
mount -t overlay etc -o "lowerdir=/etc,upperdir=$1/upper,workdir=$1/work" /etc
mount -t tmpfs roots "$2"
shift 2 && exec "$@""#;

pub fn added(bench: &Bench) -> Result<()> {
    if std::env::var_os(IS_INSIDE).is_some() {
        return measure(bench);
    }
    let layer = tempfile::tempdir()?;
    let mut again = Command::new("unshare");
    again.args(["--net", "--mount", "--propagation", "private"]);
    again.args(["sh", "-c", SETUP, "sh"]);
    again.arg(layer.path()).arg(ROOTS_FOLDER);
    again.arg(std::env::current_exe()?);
    again.args(["measure", "remote", "--corpus", ".", "--agent"]);
    again.arg(&bench.agent).arg("--rustc").arg(&bench.rustc);
    again.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
    ensure!(
        again.env(IS_INSIDE, "1").status()?.success(),
        "the measure of remote servers failed"
    );
    Ok(())
}

fn measure(bench: &Bench) -> Result<()> {
    let origin = rcgen::generate_simple_self_signed([NAMED.into(), OTHER.into()])?;
    // Removed first, in case it is a link that leads out of the private /etc.
    fs::remove_file(https::BUNDLE)?;
    fs::write(https::BUNDLE, origin.cert.pem())?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || https::serve(&listener, &origin));
    let url = format!("https://{NAMED}:{port}/*");
    let policy = format!("version: 1\nservers: {{named: {{match: {{url: '{url}'}}}}}}\n");
    let agent = Agent::start(bench, &policy, &[])?;
    let mut trust = Command::new(&bench.agent);
    trust.args(["trust", "install", "--state-dir"]);
    trust.arg(agent.files.path().join("state")).arg("--policy");
    let installed = trust.arg(agent.files.path().join("policy.yaml")).output()?;
    ensure!(installed.status.success(), "{installed:?}");
    wait_until(|| agent.log().contains("with a root: 1"))?;

    let client = |host| {
        let mut command = crate::peers::command("https")?;
        command.arg(host).arg(port.to_string());
        anyhow::Ok(command)
    };
    let mut clients = [
        Timer::start(client(NAMED)?)?,
        Timer::start(agent.scope.enter(&client(OTHER)?)?)?,
        Timer::start(agent.scope.enter(&client(NAMED)?)?)?,
    ];
    for (title, work, turn) in [
        ("A small call to a remote server", "call", 200),
        ("A new connection, with its first call", "connect", 20),
    ] {
        let mut samples: [Samples; 3] = Default::default();
        for round in 0..=ROUNDS {
            for (client, samples) in clients.iter_mut().zip(&mut samples) {
                let times: Result<Vec<_>> = (0..turn).map(|_| client.time(work)).collect();
                // The first round warms up.
                samples.0.extend(times?.into_iter().filter(|_| round > 0));
            }
        }
        agent.expect_enforced(1)?;
        heading(title);
        let [mut direct, mut other, mut inspected] = samples;
        for percent in [50, 99] {
            let baseline = direct.percentile(percent);
            for (way, samples) in [("another host", &mut other), ("inspected", &mut inspected)] {
                let label = format!("p{percent}, {way}: added to {baseline:.0} us");
                let added = samples.percentile(percent) - baseline;
                row(&label, added, "us", Target::None);
            }
        }
    }
    clients.into_iter().try_for_each(Timer::finish)
}

/// A client process that times itself.
struct Timer(Child, Lines<BufReader<ChildStdout>>);

impl Timer {
    fn start(mut command: Command) -> Result<Self> {
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        let output = child.stdout.take().context("it has no output")?;
        Ok(Self(child, BufReader::new(output).lines()))
    }

    fn time(&mut self, work: &str) -> Result<Duration> {
        writeln!(self.0.stdin.as_ref().context("it has no input")?, "{work}")?;
        let nanoseconds = self.1.next().context("the client has failed")??;
        Ok(Duration::from_nanos(nanoseconds.parse()?))
    }

    fn finish(mut self) -> Result<()> {
        ensure!(self.0.wait()?.success(), "the client has failed");
        Ok(())
    }
}
