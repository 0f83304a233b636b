//! Runs syscalls inside a seized process.

use std::time::{Duration, Instant};

use guard_host::{
    process,
    sys::ptrace::{Stop, await_stop, resume, swap_signal_mask},
};
use nix::{
    errno::Errno,
    sys::{
        ptrace::{self, Options},
        signal::{Signal, kill},
    },
    unistd::Pid,
};

use super::{Error, Result, Seized, freezer, seize::NAP};
use crate::cpu::{self, Registers, Vectors};

/// A syscall's name, for errors, and its number.
pub type Call = (&'static str, libc::c_long);

/// Runs syscalls on one thread. Dropping it puts the thread back as it was.
///
/// It has no deadline. A thread that is frozen or gets no CPU loses nothing by the wait, and the
/// only other way out would be to kill it.
pub struct Injector<'a> {
    seized: &'a mut Seized,
    thread: Pid,
    saved: Registers,
    saved_vectors: Vectors,
    saved_mask: u64,
    instruction: u64,
    /// The calls so far have left the process unfit to run, so not even the agent's exit ends a wait.
    pub must_finish: bool,
    gives_up_at: Option<Instant>,
    /// A call has been given up on, and the thread has not stopped since.
    is_running: bool,
}

impl<'a> Injector<'a> {
    pub fn new(seized: &'a mut Seized) -> Result<Self> {
        let thread = *seized.threads.first().ok_or(Error::Gone)?;
        let saved = Registers::of(thread)?;
        let saved_vectors = Vectors::of(thread)?;
        seized.note_injection(thread)?;
        let instruction = find_syscall_instruction(seized)?;
        // If the agent dies now, the process must not run on with borrowed registers.
        let mut options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_EXITKILL;
        let status = process::status(thread)?;
        if status.seccomp.is_some_and(|mode| mode != 0) {
            options |= Options::from_bits_retain(libc::PTRACE_O_SUSPEND_SECCOMP);
        }
        // Signals wait until the thread is itself again.
        let saved_mask = swap_signal_mask(thread, u64::MAX)?;
        let injector = Self {
            seized,
            thread,
            saved,
            saved_vectors,
            saved_mask,
            instruction,
            must_finish: false,
            gives_up_at: None,
            is_running: false,
        };
        ptrace::setoptions(thread, options)?;
        Ok(injector)
    }

    /// For calls that can block.
    pub fn give_up_after(&mut self, timeout: Duration) {
        self.gives_up_at = Some(Instant::now() + timeout);
    }

    pub fn call(&mut self, (name, number): Call, given: &[u64]) -> Result<u64> {
        if self.is_running {
            return Err(Error::Deadline);
        }
        let mut args = [0; 6];
        args.iter_mut()
            .zip(given)
            .for_each(|(arg, value)| *arg = *value);
        self.saved
            .calling(self.instruction, number as u64, args)
            .store(self.thread)?;
        // The process owns its code, and seccomp may be off: check what is about to run.
        let entry = self.run_to_syscall_stop()?;
        let is_native = ptrace::syscall_info(self.thread)?.arch == cpu::AUDIT_ARCH;
        if !is_native || entry.syscall().number != number as u64 || entry.args() != args {
            kill(self.seized.pid(), Signal::SIGKILL)?;
            return Err(Error::Interfered);
        }
        match self.run_to_syscall_stop()?.syscall().result as i64 {
            failure @ -4095..0 => Err(Error::Injected {
                call: name,
                errno: Errno::from_raw(-failure as i32),
            }),
            value => Ok(value as u64),
        }
    }

    fn run_to_syscall_stop(&mut self) -> Result<Registers> {
        let mut signal = None;
        loop {
            ptrace::syscall(self.thread, signal.take())?;
            match self.next_stop()? {
                Stop::Syscall => return Ok(Registers::of(self.thread)?),
                Stop::Parked => {}
                // It takes effect when the process is let go, unless a SIGCONT comes first.
                Stop::Signal(libc::SIGSTOP) => {
                    self.seized.note_sigstop(self.thread);
                    signal = Some(Signal::SIGSTOP);
                }
                // Only a fault gets past the mask.
                Stop::Signal(_) => return Err(Error::Interfered),
            }
        }
    }

    fn next_stop(&mut self) -> Result<Stop> {
        self.is_running = true;
        loop {
            if let Some(stop) = await_stop(self.thread, NAP)? {
                self.is_running = false;
                return Ok(stop);
            }
            if self.gives_up_at.is_some_and(|it| Instant::now() > it) {
                return Err(Error::Deadline);
            }
            if !self.must_finish && !freezer::waits_for_thaws() && freezer::is_frozen(self.thread) {
                return Err(Error::Frozen);
            }
        }
    }

    fn restore(&mut self) -> Result<()> {
        // The kernel restarts an interrupted syscall only on the way out of this kind of stop.
        ptrace::interrupt(self.thread)?;
        if !self.is_running {
            resume(self.thread, 0)?;
        }
        while let Err(error) = self.seized.park(self.thread) {
            if !matches!(error, Error::Deadline | Error::Frozen) {
                return Err(error);
            }
        }
        self.saved.store(self.thread)?;
        self.saved_vectors.store(self.thread)?;
        swap_signal_mask(self.thread, self.saved_mask)?;
        Ok(ptrace::setoptions(self.thread, self.seized.options())?)
    }
}

impl Drop for Injector<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.restore()
            && !matches!(error, Error::Gone)
        {
            log::error!(
                "killing process {}, which could not be restored: {error}",
                self.thread
            );
            let _ = kill(self.seized.pid(), Signal::SIGKILL);
        }
    }
}

/// Every process has one in its vDSO, so no code needs to be written.
fn find_syscall_instruction(seized: &Seized) -> Result<u64> {
    let vdso = *seized
        .process
        .auxv()?
        .get(&libc::AT_SYSINFO_EHDR)
        .ok_or(Error::ForeignCode)?;
    let mut code = [0; 8192];
    seized.memory().read_some(vdso, &mut code)?;
    let offset = memchr::memmem::find_iter(&code, cpu::SYSCALL_INSTRUCTION)
        .find(|offset| offset.is_multiple_of(cpu::INSTRUCTION_ALIGNMENT));
    Ok(vdso + offset.ok_or(Error::Interfered)? as u64)
}

#[cfg(test)]
mod tests {
    use std::{
        fs::File,
        os::unix::{fs::FileExt, process::ExitStatusExt},
        process::Command,
    };

    use super::*;

    #[test]
    fn a_call_that_is_given_up_on_leaves_the_process_as_it_was() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let mut seized = Seized::running(Pid::from_raw(child.id() as i32)).unwrap();
        let mut injector = Injector::new(&mut seized).unwrap();
        let pid = injector.call(("getpid", libc::SYS_getpid), &[]).unwrap();
        assert_eq!(pid, u64::from(child.id()));

        injector.give_up_after(Duration::ZERO);
        let outcome = injector.call(("ppoll", libc::SYS_ppoll), &[]);
        assert!(matches!(outcome, Err(Error::Deadline)), "{outcome:?}");
        drop(injector);
        drop(seized);
        kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_call_that_the_process_has_turned_into_a_32_bit_one_is_not_run() {
        const INT_0X80: [u8; 2] = [0xCD, 0x80];
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let mut seized = Seized::running(Pid::from_raw(child.id() as i32)).unwrap();
        let mut injector = Injector::new(&mut seized).unwrap();
        let path = format!("/proc/{}/mem", child.id());
        let memory = File::options().write(true).open(path).unwrap();
        memory
            .write_all_at(&INT_0X80, injector.instruction)
            .unwrap();

        // On i386 this number is `getpid`, which would succeed.
        let outcome = injector.call(("writev", libc::SYS_writev), &[]);
        drop(injector);
        drop(seized);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(matches!(outcome, Err(Error::Interfered)), "{outcome:?}");
    }
}
