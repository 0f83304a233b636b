//! Holds every thread of a process still.

use std::{
    thread,
    time::{Duration, Instant},
};

use guard_common::Syscall;
use guard_host::{
    process,
    sys::ptrace::{Stop, await_stop, resume},
};
use nix::{
    errno::Errno,
    sys::{
        ptrace::{self, Options},
        signal::Signal,
    },
    unistd::Pid,
};
use procfs::process::Process;

use super::{Error, Memory, Result, freezer};
use crate::cpu;

/// The longest that a thread may take to stop, on a host that is badly overloaded.
const DEADLINE: Duration = Duration::from_secs(5);
pub(super) const NAP: Duration = Duration::from_millis(100);

/// A process whose threads are all in a ptrace stop. Dropping it lets them go.
pub struct Seized {
    pub(super) process: Process,
    pub(super) threads: Vec<Pid>,
    /// Somebody other than the probes has sent it SIGSTOP since it was seized.
    has_taken_sigstop: bool,
    /// It is to die if the agent does, even between injected calls.
    pub(super) is_fragile: bool,
    /// Somebody else had stopped it, and so broken off its waits.
    was_suspended: bool,
    /// The thread that has run injected calls, and the first argument of its own last syscall.
    injected: Option<(Pid, u64)>,
}

impl Seized {
    /// Seizes a process whose `thread` the probes have sent SIGSTOP.
    pub fn after_stop(pid: Pid, thread: Pid) -> Result<Self> {
        // A seize that overtook the signal would leave it pending, to stop the process later.
        let waited = wait_until(pid, || {
            let task = Process::new(pid.as_raw())?.task_from_tid(thread.as_raw())?;
            let status = process::thread_status(&task)?;
            let is_taken = status.sigpnd & bit(Signal::SIGSTOP) == 0;
            let is_over = is_taken || status.state.starts_with(['T', 'Z']);
            Ok((is_over || freezer::is_frozen(pid)).then_some(()))
        });
        match waited {
            // Only the thread has gone, which it can do only if the process was continued.
            Ok(()) | Err(Error::Gone) => Self::all_threads(pid),
            Err(error) => Err(error),
        }
    }

    /// Seizes a process without a signal, so that its parent hears nothing.
    pub fn running(pid: Pid) -> Result<Self> {
        if freezer::is_frozen(pid) {
            return Err(Error::Frozen);
        }
        let was_suspended = process::stat(pid)?.state == 'T';
        let mut seized = Self::all_threads(pid)?;
        seized.was_suspended = was_suspended;
        Ok(seized)
    }

    fn all_threads(pid: Pid) -> Result<Self> {
        let process = Process::new(pid.as_raw())?;
        let mut seized = Self {
            process,
            threads: Vec::new(),
            has_taken_sigstop: false,
            is_fragile: false,
            was_suspended: false,
            injected: None,
        };
        // A thread may start another before it is seized.
        while seized.seize_new_threads()? {}
        if seized.threads.is_empty() {
            return Err(Error::Gone);
        }
        Ok(seized)
    }

    fn seize_new_threads(&mut self) -> Result<bool> {
        let mut new = Vec::new();
        let mut outcome = Ok(());
        for task in self.process.tasks()?.flatten() {
            let thread = Pid::from_raw(task.tid);
            if self.threads.contains(&thread) {
                continue;
            }
            let seize = || ptrace::seize(thread, Options::PTRACE_O_TRACESYSGOOD);
            let seized = match seize() {
                Err(Errno::EPERM) if outcome.is_ok() => match await_last_job(thread) {
                    Ok(()) | Err(Error::Gone) => seize(),
                    Err(error) => {
                        outcome = Err(error);
                        continue;
                    }
                },
                seized => seized,
            };
            let is_live = || process::stat(thread).is_ok_and(|stat| !"ZX".contains(stat.state));
            match seized.and_then(|()| ptrace::interrupt(thread)) {
                Ok(()) => new.push(thread),
                Err(Errno::EPERM) if is_live() => outcome = outcome.and(Err(Error::Traced)),
                Err(Errno::ESRCH | Errno::EPERM) => {}
                Err(errno) => outcome = Err(errno.into()),
            }
        }
        let found_any = !new.is_empty();
        // Even after a failure: only a thread that has stopped can be let go.
        for thread in new {
            let is_late = matches!(outcome, Err(Error::Deadline | Error::Frozen));
            match if is_late { Ok(()) } else { self.park(thread) } {
                Err(Error::Gone) => continue,
                parked => outcome = outcome.and(parked),
            }
            self.threads.push(thread);
        }
        outcome.map(|()| found_any)
    }

    /// Waits for an interrupted thread to stop, passing on the signals that get there first.
    pub(super) fn park(&mut self, thread: Pid) -> Result<()> {
        loop {
            // To sleep until each stop lets the thread have this CPU. A yield would give it to anyone.
            let signal = match wait_until(thread, || Ok(await_stop(thread, NAP)?))? {
                Stop::Parked => return Ok(()),
                Stop::Signal(signal) => signal,
                Stop::Syscall => 0,
            };
            self.pass_on(thread, signal)?;
        }
    }

    /// Lets a stopped thread receive `signal`, or none if that is 0, and interrupts it.
    pub(super) fn pass_on(&mut self, thread: Pid, signal: i32) -> Result<()> {
        if signal == libc::SIGSTOP {
            self.note_sigstop(thread);
        }
        ptrace::interrupt(thread)?;
        Ok(resume(thread, signal)?)
    }

    /// For a thread that is about to receive SIGSTOP.
    pub(super) fn note_sigstop(&mut self, thread: Pid) {
        let sender = ptrace::getsiginfo(thread).map(|info| info.si_code);
        self.has_taken_sigstop |= sender.is_ok_and(|it| it != libc::SI_KERNEL);
    }

    /// Whether somebody other than the probes has sent it SIGSTOP, and the process has taken that.
    pub fn has_taken_sigstop(&self) -> bool {
        self.has_taken_sigstop
    }

    /// The syscall that a thread is leaving. Outside one, the number is -1.
    pub(super) fn syscall_of(&self, thread: Pid) -> Result<Syscall> {
        let mut call = cpu::returning_syscall(self.pid(), thread)?;
        if let Some((_, first)) = self.injected.filter(|(injected, _)| *injected == thread) {
            call.args[0] = first;
        }
        Ok(call)
    }

    /// On arm64 only the kernel has a syscall's first argument, and an injected call replaces it.
    pub(super) fn note_injection(&mut self, thread: Pid) -> Result<()> {
        self.injected = Some((thread, self.syscall_of(thread)?.args[0]));
        Ok(())
    }

    fn restart_if_interrupted(&self, thread: Pid) -> Result<()> {
        let call = self.syscall_of(thread)?;
        let is_interrupted = call.result as i64 == -i64::from(libc::EINTR);
        if is_interrupted && !self.was_suspended && cpu::fails_after_stop(call.number) {
            cpu::restart_unless_handled(thread, &call)?;
        }
        Ok(())
    }

    pub fn has_thread(&self, thread: Pid) -> bool {
        self.threads.contains(&thread)
    }

    /// From its next injected call until [`Self::make_safe`], the agent's death kills the process.
    pub fn make_fragile(&mut self) {
        self.is_fragile = true;
    }

    pub fn make_safe(&mut self) {
        self.is_fragile = false;
        // It fails only if the thread has died.
        let _ = (self.threads.first()).map(|thread| ptrace::setoptions(*thread, self.options()));
    }

    pub(super) fn options(&self) -> Options {
        let mut options = Options::PTRACE_O_TRACESYSGOOD;
        options.set(Options::PTRACE_O_EXITKILL, self.is_fragile);
        options
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.pid)
    }

    /// Goes through a live thread, since the first one may have exited.
    pub fn memory(&self) -> Memory {
        Memory(self.threads.first().copied().unwrap_or(self.pid()))
    }
}

impl Drop for Seized {
    fn drop(&mut self) {
        // Errors here mean that the thread has died, or is one whose registers we do not know.
        for &thread in &self.threads {
            let _ = self.restart_if_interrupted(thread);
        }
        for &thread in &self.threads {
            let _ = ptrace::detach(thread, None);
        }
    }
}

/// A signal's place in the sets that procfs shows.
pub fn bit(signal: Signal) -> u64 {
    1 << (signal as u32 - 1)
}

/// The last job's thread traces what it could not stop until it has ended, just after its claim.
fn await_last_job(thread: Pid) -> Result<()> {
    wait_until(thread, || {
        let tracer = process::status(thread)?.tracerpid;
        let is_sibling = tracer != nix::unistd::gettid().as_raw()
            && Process::myself()?.task_from_tid(tracer).is_ok();
        Ok((!is_sibling).then_some(()))
    })
}

/// Most waits end at the first turn. Time that the process spends frozen does not count.
fn wait_until<T>(pid: Pid, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    const SPIN: Duration = Duration::from_micros(200);
    let start = Instant::now();
    let mut deadline = start + DEADLINE;
    loop {
        if let Some(value) = ready()? {
            return Ok(value);
        }
        if start.elapsed() > NAP && freezer::is_frozen(pid) {
            if !freezer::waits_for_thaws() {
                return Err(Error::Frozen);
            }
            deadline = Instant::now() + DEADLINE;
        }
        match start.elapsed() {
            _ if Instant::now() > deadline => return Err(Error::Deadline),
            waited if waited > SPIN => thread::sleep(NAP.min(waited / 4)),
            _ => thread::yield_now(),
        }
    }
}
