//! A real splice: the probes stop a child, its pipes are swapped, and the relay refuses a call.
//!
//! The child never reads JSON-RPC, so an agent that guards this host does not take it for a server.

use std::{
    os::fd::{AsFd, OwnedFd},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use guard_common::Flow;
use guard_engine::Layer;
use guard_host::{
    identity::Identity,
    policy_file::{Loaded, PolicySource},
    sys,
    sys::Placement,
};
use guard_supervisor::{
    probes::Probes,
    scope::Scope,
    splice,
    splice::{Descriptors, Seized, Swap},
};
use guard_worker::{
    runtime,
    session::{SessionDriver, SessionInfo},
    stdio::{Ends, Relay},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustix::{
    fs::{OFlags, fcntl_setfl, fstat},
    process::{PidfdGetfdFlags, Resource, getrlimit, pidfd_getfd},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe::{Receiver, Sender},
    sync::mpsc,
    task::spawn_local,
    time::timeout,
};

use super::stand_in::{SUBCOMMAND, StandIn};

const DEADLINE: Duration = Duration::from_secs(20);
const SERVER: &str = "stand-in";
const DENIED_CALL: &[u8] =
    b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"denied\"}}\n";

/// One of the child's streams: the end that it had, and the far end of the one that it has now.
struct Spliced {
    original: OwnedFd,
    far: OwnedFd,
}

pub fn try_out(probes: &Probes, scope: &Scope) -> anyhow::Result<()> {
    let entry = format!("{{match: {{command: '*{SUBCOMMAND}'}}, tools: {{deny: [denied]}}}}");
    let text = format!("{{version: 1, servers: {{{SERVER}: {entry}}}}}");
    let layers = vec![Layer::new(SERVER, text.as_bytes())];
    let policy: Loaded = Loaded::compile(PolicySource::of(SERVER.into(), layers)?)?;
    probes.enforce(Some(&policy.policy))?;

    let mut command = StandIn::command();
    let placement = Placement {
        cgroup: scope.open_for_joining()?,
        credentials: None,
        open_files: getrlimit(Resource::Nofile),
    };
    sys::place_before_exec(&mut command, placement);
    let mut child = StandIn::start(command)?;
    let (pid, pidfd) = (child.pid(), child.pidfd()?);
    await_stop(probes, pid)?;
    let swapper = thread::Builder::new().spawn(move || swap_streams(pid, &pidfd))?;
    let streams = swapper.join().map_err(|_| anyhow!("a thread failed"))??;
    kill(pid, Signal::SIGCONT)?;

    let client = child.0.stdin.take().zip(child.0.stdout.take());
    let (requests, replies) = client.context("the child has no pipes")?;
    let talk = converse(policy, pid, streams, requests.into(), replies.into());
    let talked = runtime::block_on(async { timeout(DEADLINE, talk).await })?;
    talked.context("the spliced process did not answer")?
}

fn await_stop(probes: &Probes, pid: Pid) -> anyhow::Result<()> {
    let (start, mut is_reported) = (Instant::now(), false);
    while !is_reported {
        ensure!(
            start.elapsed() < DEADLINE,
            "the probes did not report the process"
        );
        thread::sleep(Duration::from_millis(2));
        probes.drain_events(|event| is_reported |= event.pid as i32 == pid.as_raw());
    }
    Ok(())
}

fn swap_streams(pid: Pid, pidfd: &OwnedFd) -> splice::Result<[Spliced; 2]> {
    let mut seized = Seized::after_stop(pid, pid)?;
    let prepare = |number, flow| -> splice::Result<_> {
        let original = pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())?;
        let splice::Pair { near, far } = splice::lookalike(original.as_fd(), flow)?;
        // Nobody else has it once it is swapped out.
        fcntl_setfl(&original, OFlags::NONBLOCK)?;
        Ok((fstat(&original)?.st_ino, near, Spliced { original, far }))
    };
    let streams = [prepare(0, Flow::READ)?, prepare(1, Flow::WRITE)?];
    let swaps = streams.each_ref().map(|(inode, near, _)| Swap {
        inode: *inode,
        replacement: near.as_fd(),
    });
    splice::swap(&mut seized, pidfd, &Descriptors::of(pid)?, &swaps)?;
    Ok(streams.map(|(.., spliced)| spliced))
}

async fn converse(
    policy: Loaded,
    pid: Pid,
    [input, output]: [Spliced; 2],
    requests: OwnedFd,
    replies: OwnedFd,
) -> anyhow::Result<()> {
    let mut to_child = Sender::from_owned_fd(input.far.try_clone()?)?;
    let mut from_child = BufReader::new(Receiver::from_owned_fd(output.far.try_clone()?)?);
    let mut echo = String::new();
    to_child.write_all(b"hello\n").await?;
    from_child.read_line(&mut echo).await?;
    ensure!(
        echo == "hello\n",
        "the process did not run on with its new pipes"
    );

    let entry = SessionInfo::declared(Identity::bare(pid, 0, SERVER), SERVER);
    let driver = SessionDriver::new(super::forgetful(policy)?, entry);
    let ends = Ends {
        from_client: Some([input.original, input.far]),
        from_server: Some([output.far, output.original]),
    };
    let (reporter, _reports) = mpsc::unbounded_channel();
    let (relay, _commander) = Relay::declared(ends, driver, reporter)?;
    spawn_local(relay.run());
    let (mut requests, mut reply) = (Sender::from_owned_fd(requests)?, String::new());
    requests.write_all(DENIED_CALL).await?;
    let mut replies = BufReader::new(Receiver::from_owned_fd(replies)?);
    replies.read_line(&mut reply).await?;
    // Had the call got through, its echo would be the answer.
    ensure!(
        reply.contains("tools.deny"),
        "a denied call was not refused"
    );
    Ok(())
}
