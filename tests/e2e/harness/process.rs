//! Child processes that cannot outlive their test.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group};

use super::{Scratch, deadline, eventually, within};

/// `sh -c script`; arguments added to it become `$1` and on.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]);
    command
}

pub fn command(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

/// The program, and then its arguments.
pub fn words(command: &Command) -> Vec<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_str().unwrap().into()).collect()
}

/// A child makes the copy. If this process opened it, another test's fork could inherit the
/// descriptor, and the copy would then be too busy to run.
#[track_caller]
pub fn copy_program(program: impl AsRef<OsStr>, to: &Path) {
    let mut cp = Command::new("cp");
    cp.arg(program).arg(to);
    let copied = run_to_end(cp, "");
    assert_eq!(copied.code, Some(0), "{copied:?}");
}

pub trait Launcher {
    /// Appends the program and arguments of `inner`, and takes over its environment.
    fn launching(self, inner: &Command) -> Command;
}

impl Launcher for Command {
    fn launching(mut self, inner: &Command) -> Command {
        self.arg(inner.get_program()).args(inner.get_args());
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => self.env(name, value),
                None => self.env_remove(name),
            };
        }
        self
    }
}

/// A child in a process group of its own. Its standard error is shown if the test fails.
pub struct Process {
    child: Child,
    program: String,
    files: Scratch,
    reaped: bool,
}

impl Process {
    /// Takes the command by value, because it holds the child's ends of any pipes open.
    pub fn spawn(mut command: Command) -> Self {
        let files = Scratch::new();
        let log = File::create(files.path("stderr")).unwrap();
        let program = format!("{command:?}");
        let child = command.stderr(log).process_group(0).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {program}: {error}")),
            program,
            files,
            reaped: false,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn procfs(&self) -> procfs::process::Process {
        procfs::process::Process::new(self.pid().as_raw_pid()).unwrap()
    }

    /// What its standard input and output are, as procfs names them.
    pub fn streams(&self) -> [std::path::PathBuf; 2] {
        [0, 1].map(|fd| {
            std::fs::read_link(format!("/proc/{}/fd/{fd}", self.pid().as_raw_pid())).unwrap()
        })
    }

    pub fn stderr(&self) -> String {
        self.files.read_text("stderr")
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        self.await_log_times(text, 1);
    }

    #[track_caller]
    pub fn await_log_times(&self, text: &str, least: usize) {
        eventually(|| match self.stderr().matches(text).count() {
            found if found < least => Err(format!("{text:?} is logged {found} times")),
            _ => Ok(()),
        });
    }

    /// What it logs between `start` and `end`, once it has.
    #[track_caller]
    pub fn logged_between(&self, start: &str, end: &str) -> String {
        eventually(|| {
            let (exited, log) = (self.has_exited(), self.stderr());
            let found = (log.split_once(start)).and_then(|(_, rest)| rest.split_once(end));
            assert!(found.is_some() || !exited, "{} has exited", self.program);
            let (text, _) = found.ok_or(format!("{start:?} is not logged"))?;
            Ok(text.into())
        })
    }

    pub fn signal(&self, signal: Signal) {
        assert!(!self.reaped, "its pid may be another's by now");
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn has_exited(&self) -> bool {
        self.reaped || self.reports(WaitIdOptions::EXITED)
    }

    pub fn was_ever_stopped(&self) -> bool {
        self.reports(WaitIdOptions::STOPPED | WaitIdOptions::CONTINUED)
    }

    fn reports(&self, events: WaitIdOptions) -> bool {
        let peek = events | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = rustix::process::waitid(WaitId::Pid(self.pid()), peek);
        status.unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.wait_within(deadline())
    }

    #[track_caller]
    fn wait_within(&mut self, patience: Duration) -> ExitStatus {
        let complaint = || format!("{} does not exit", self.program);
        within(patience, || {
            self.has_exited().then_some(()).ok_or_else(complaint)
        });
        self.reap()
    }

    /// Gives the process a few seconds to exit, and does not mind if it stays.
    pub fn linger(&self) {
        let start = Instant::now();
        while !self.has_exited() && start.elapsed() < Duration::from_secs(5) {
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn reap(&mut self) -> ExitStatus {
        if !self.reaped {
            // Until its leader is reaped, the group's id cannot be anyone else's.
            kill_process_group(self.pid(), Signal::KILL).ok();
            self.reaped = true;
        }
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.reap();
        if thread::panicking() {
            eprintln!("--- stderr of {}\n{}", self.program, self.stderr());
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command with files for its input and output.
#[track_caller]
pub fn run_to_end(mut command: Command, input: &str) -> Finished {
    let files = Scratch::new();
    command.stdin(File::open(files.write("stdin", input)).unwrap());
    command.stdout(File::create(files.path("stdout")).unwrap());
    let mut process = Process::spawn(command);
    Finished {
        // It may be a whole suite, or the build of an image.
        code: process.wait_within(3 * deadline()).code(),
        stdout: files.read_text("stdout"),
        stderr: process.stderr(),
    }
}

/// `command` from a copy of its program in `folder`, since the checkout may be closed to others.
pub fn copied(command: &Command, folder: &super::Scratch, mode: u32) -> Command {
    let copy = folder
        .root()
        .join(Path::new(command.get_program()).file_name().unwrap());
    copy_program(command.get_program(), &copy);
    for (path, mode) in [(&*copy, mode), (folder.root(), 0o755)] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }
    let mut copied = Command::new(copy);
    copied.args(command.get_args());
    copied
}
