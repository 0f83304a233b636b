//! The log, on standard error.

use std::io::{self, Write};

use env_logger::{Builder, Env, Target};
use log::Level;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 500_000_000,
};

/// With `is_lossy`, lines are dropped while nobody reads them, as after Ctrl-S. That is for the
/// processes on which sessions wait.
pub fn start(is_lossy: bool) {
    let mut logger = Builder::from_env(Env::new().filter_or("GUARD_AGENT_LOG", "info,aya=error"));
    logger.format(|out, record| match record.level() {
        Level::Info => writeln!(out, "guard-agent: {}", record.args()),
        level => {
            let level = level.as_str().to_lowercase();
            writeln!(out, "guard-agent: {level}: {}", record.args())
        }
    });
    if is_lossy {
        logger.target(Target::Pipe(Box::new(LossyStderr { dropped_lines: 0 })));
    }
    logger.init();
}

struct LossyStderr {
    dropped_lines: u64,
}

impl Write for LossyStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut stderr = io::stderr();
        let timeout = match self.dropped_lines {
            0 => TIMEOUT,
            _ => Timespec::default(),
        };
        if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&timeout))? == 0 {
            self.dropped_lines += 1;
            return Ok(line.len());
        }
        if let count @ 1.. = std::mem::take(&mut self.dropped_lines) {
            let note = format!("guard-agent: warn: nobody read the log; lines dropped: {count}\n");
            stderr.write_all(note.as_bytes())?;
        }
        stderr.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
