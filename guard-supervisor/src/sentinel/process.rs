//! The sentinel's own process: it watches one supervisor after another.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use guard_host::descriptor::raise_file_limit;
use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use rustix::{
    process::Signal as Sent,
    thread::{CapabilitySet, CapabilitySets, set_capabilities},
};

use super::{
    channel::{Channel, Notice, SentinelRole},
    launch_command::LaunchCommand,
    silence::{HEARTBEAT, Silence},
    takeover,
    watched::WatchedSupervisor,
};
use crate::{
    signals,
    signals::{Sender, Signals},
    store::Items,
    target::Target,
    waiting::first_readable,
};

/// A supervisor that has not handed over by then is killed, which its sessions survive too.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(40);
/// For a successor that is stopped before it has armed a sentinel, and for one that never does.
const START_TIMEOUT: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(120)];
const MAX_FAILED_STARTS: u32 = 8;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const KILLED: u8 = 128 + Signal::SIGKILL as u8;

/// The state of the sentinel's own process.
#[derive(Default)]
struct SentinelProcess {
    is_init: bool,
    items: Items,
    launch_command: Option<LaunchCommand>,
    takeover: Option<OwnedFd>,
    watched: Option<WatchedSupervisor>,
    /// One that has handed over. What its probes hold is continued if no successor takes it in time.
    predecessor: Option<WatchedSupervisor>,
    /// `None` until the present supervisor has armed it.
    role: Option<SentinelRole>,
    /// Whether it is the one to start a successor.
    is_keeper: bool,
    is_dismissed: bool,
    is_stop_wanted: bool,
    /// A service manager may be waiting for it to exit, and starts no successor until then.
    is_told_to_end: bool,
    /// The supervisor, if this started it, and its status once it has ended.
    child: Option<Pid>,
    status: Option<u8>,
    /// A new `run`, and since when it has waited for the supervisor to hand over.
    claimant: Option<(Channel, Instant)>,
    /// The successor, for which every session waits until it has armed a sentinel.
    starting: Option<(Target, Silence)>,
    failed_starts: u32,
}

/// Runs with the channel as its standard input.
pub fn main() -> anyhow::Result<()> {
    prctl::set_name(c"guard-sentinel")?;
    // Neither the terminal's signals nor its closing may end it, or a replacement.
    nix::unistd::setsid()?;
    let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?)?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let signals = Signals::block_with_children()?;
    SentinelProcess::default()
        .serve(channel, &signals)
        .map(drop)
}

/// `run --as-init`: this process is the sentinel, and every supervisor is its child.
pub fn as_init(has_command: bool) -> anyhow::Result<ExitCode> {
    let (signals, launch_command) = (Signals::block_with_children()?, LaunchCommand::own()?);
    prctl::set_child_subreaper(true)?;
    let (child, channel) = launch_command.start(false, true)?;
    channel.send_items(&Items::new());
    raise_file_limit()?;
    if has_command {
        guard_host::descriptor::release_stdio()?;
    }
    let sentinel = SentinelProcess {
        is_init: true,
        launch_command: Some(launch_command),
        child: Some(child),
        ..SentinelProcess::default()
    };
    sentinel.serve(channel, &signals).map(ExitCode::from)
}

impl SentinelProcess {
    /// Returns the status of the last supervisor that it started.
    fn serve(mut self, mut channel: Channel, signals: &Signals) -> anyhow::Result<u8> {
        loop {
            self.watch(&channel, signals)?;
            drop(channel);
            let has_ended = self
                .watched
                .as_mut()
                .is_none_or(WatchedSupervisor::continue_stopped);
            if let Some(last) = self.watched.take().filter(|it| it.handed_over.is_some()) {
                self.predecessor = Some(last);
            }
            if !self.is_init && (self.is_dismissed || !self.is_keeper || !has_ended) {
                return self.await_takeover(signals).map(|()| 0);
            }
            while self.child.is_some() {
                self.take_signal(signals)?;
            }
            let status = self.status.take();
            if self.is_dismissed || (!self.is_keeper && status != Some(KILLED)) {
                return Ok(status.unwrap_or(0));
            }
            self.failed_starts = match self.role.take() {
                None => self.failed_starts + u32::from(status.is_some_and(|it| it != KILLED)),
                Some(_) => 0,
            };
            let found = self.find_successor();
            channel = found.inspect_err(|_| {
                self.predecessor
                    .iter_mut()
                    .for_each(WatchedSupervisor::continue_held)
            })?;
            channel.send_items(&self.items);
        }
    }

    /// Returns once the channel has closed.
    fn watch(&mut self, channel: &Channel, signals: &Signals) -> anyhow::Result<()> {
        channel.set_timeout(None)?;
        let mut due = Instant::now() + 2 * HEARTBEAT;
        loop {
            let is_open = self.role.is_some() && !self.is_dismissed;
            let takeover = self.takeover.as_ref().filter(|_| is_open).map(AsFd::as_fd);
            let sources = [signals.as_fd(), channel.as_fd()]
                .into_iter()
                .chain(takeover);
            let left = due.saturating_duration_since(Instant::now());
            match first_readable(sources, Some(left)) {
                Some(0) => self.take_signal(signals)?,
                Some(1) => match channel.receive()? {
                    Some((Notice::Alive, _)) => {
                        self.watched
                            .iter_mut()
                            .for_each(WatchedSupervisor::note_heartbeat);
                        channel.send_heartbeat();
                        due = Instant::now() + 2 * HEARTBEAT;
                    }
                    Some((notice, descriptors)) => self.take_notice(notice, descriptors)?,
                    None => return Ok(()),
                },
                Some(_) => self.answer_takeover(),
                None => {
                    self.note_silence(channel);
                    due = Instant::now() + HEARTBEAT;
                }
            }
            if let Some(mut last) = self.predecessor.take_if(|it| it.is_overdue()) {
                last.continue_held();
            }
            if (self.claimant.iter()).any(|(_, since)| since.elapsed() >= HAND_OVER_TIMEOUT) {
                self.watched.iter().for_each(|it| it.signal(Sent::KILL));
            }
        }
    }

    /// Under systemd no successor reports to this sentinel, and none may ever start. So it stays
    /// for as long as the last probes stop processes, and continues those that are then still held.
    fn await_takeover(&mut self, signals: &Signals) -> anyhow::Result<()> {
        let Some(mut last) = self.predecessor.take().filter(|_| !self.is_dismissed) else {
            return Ok(());
        };
        self.takeover = None;
        while !self.is_told_to_end {
            if last.is_overdue() {
                last.continue_held();
                break;
            }
            if first_readable([signals.as_fd()], Some(RETRY_INTERVAL)).is_some() {
                self.take_signal(signals)?;
            }
        }
        Ok(())
    }

    fn note_silence(&mut self, channel: &Channel) {
        if let Some(watched) = self.watched.as_mut().filter(|_| self.role.is_some()) {
            channel.send_heartbeat();
            watched.note_silence();
        } else if let Some((successor, silence)) = &mut self.starting {
            let [if_stopped, otherwise] = START_TIMEOUT;
            silence.sample(successor.pid, HEARTBEAT);
            if silence.stopped >= if_stopped || silence.total >= otherwise {
                successor.signal(Sent::KILL);
                (self.starting, self.failed_starts) = (None, self.failed_starts + 1);
                log::error!("the new supervisor does not start; killing it");
            }
        }
    }

    fn await_start(&mut self, successor: Option<Pid>) {
        let target = successor.and_then(|pid| Target::bare(pid).ok());
        self.starting = target.map(|it| (it, Silence::default()));
    }

    fn take_notice(&mut self, notice: Notice, descriptors: Vec<OwnedFd>) -> anyhow::Result<()> {
        let mut descriptors = descriptors.into_iter();
        match (notice, &mut self.watched) {
            (Notice::Put(name), _) => self.items.extend(descriptors.next().map(|it| (name, it))),
            (Notice::Remove(name), _) => drop(self.items.remove(&name)),
            (Notice::HandedOver, Some(watched)) => watched.handed_over = Some(Instant::now()),
            (Notice::Holding(pid), Some(watched)) => drop(watched.held.insert(pid)),
            (Notice::Released(pid), Some(watched)) => drop(watched.held.remove(&pid)),
            (
                Notice::Watch {
                    scope,
                    pid,
                    has_command,
                },
                _,
            ) => {
                let pid = Pid::from_raw(pid);
                self.watched = Some(WatchedSupervisor::new(
                    &scope,
                    pid,
                    has_command,
                    &mut descriptors,
                )?);
                let launch_command = descriptors.next();
                self.launch_command = launch_command
                    .as_ref()
                    .map(LaunchCommand::from_file)
                    .transpose()?;
                self.takeover = descriptors.next();
            }
            (Notice::Arm(role), _) => {
                (descriptors.map(Channel)).for_each(|last| last.send(&Notice::Dismissed, &[]));
                (self.role, self.is_keeper) = (Some(role), role != SentinelRole::Watch);
                (self.starting, self.predecessor) = (None, None);
                if !self.is_keeper {
                    keep_only_the_right_to_signal()?;
                }
            }
            (Notice::Dismissed, _) => {
                (self.is_dismissed, self.items, self.starting) = (true, Items::new(), None)
            }
            _ => {}
        }
        Ok(())
    }

    fn take_signal(&mut self, signals: &Signals) -> anyhow::Result<()> {
        let (signal, sender) = signals.next()?;
        self.is_stop_wanted |= signals::STOPS.contains(&signal);
        self.is_told_to_end |= self.is_stop_wanted || signal == signals::HAND_OVER;
        if signal == Signal::SIGCHLD {
            self.reap();
        } else if let (Some(child), Sender::Process) = (self.child, sender) {
            kill(child, signal)?;
        }
        Ok(())
    }

    /// Orphans too, which come to the first process.
    fn reap(&mut self) {
        loop {
            let (pid, status) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, code as u8),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as u8),
                // One that a real-time signal ended, which nix has no name for.
                Err(nix::Error::EINVAL) => continue,
                _ => return,
            };
            if self.child.take_if(|child| *child == pid).is_some() {
                self.status = Some(status);
            }
        }
    }

    fn answer_takeover(&mut self) {
        let Some((claimant, replace)) = self.takeover.as_ref().and_then(takeover::answer) else {
            return;
        };
        let refusal = match self.role {
            Some(SentinelRole::Watch) => {
                "systemd runs an agent on this scope: use systemctl to restart it"
            }
            Some(SentinelRole::Keep) if !replace => {
                "an agent guards this scope already: stop it, or take over with --replace"
            }
            _ if self.claimant.is_some() => "another agent is taking over this scope",
            _ => {
                self.watched.iter().for_each(|it| it.signal(Sent::USR2));
                return self.claimant = Some((claimant, Instant::now()));
            }
        };
        claimant.send(&Notice::Refused(refusal.into()), &[]);
    }

    fn find_successor(&mut self) -> anyhow::Result<Channel> {
        while let Some(launch_command) =
            (self.launch_command.as_ref()).filter(|_| self.failed_starts < MAX_FAILED_STARTS)
        {
            thread::sleep(RETRY_INTERVAL * self.failed_starts);
            let claimant = self.claimant.take().map(|(claimant, _)| claimant);
            let at_takeover = || Some(takeover::answer(self.takeover.as_ref()?)?.0);
            if let Some(claimant) = claimant.or_else(at_takeover) {
                self.await_start(guard_host::sys::peer_pid(&claimant.0).map(Pid::from_raw));
                return Ok(claimant);
            }
            // An upgrade that does not start must not cost the sessions.
            match launch_command.start(self.failed_starts % 2 == 1, self.is_init) {
                Ok((child, channel)) => {
                    log::info!("the supervisor has ended; process {child} replaces it");
                    self.child = Some(child);
                    self.await_start(self.child);
                    if self.is_stop_wanted {
                        kill(child, Signal::SIGTERM)?;
                    }
                    return Ok(channel);
                }
                Err(error) => log::error!("cannot start a supervisor: {error}"),
            }
            self.failed_starts += 1;
        }
        anyhow::bail!("no supervisor would start, so the spliced sessions are closed")
    }
}

fn keep_only_the_right_to_signal() -> rustix::io::Result<()> {
    let sets = CapabilitySets {
        effective: CapabilitySet::KILL,
        permitted: CapabilitySet::KILL,
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets)
}
