//! Copies of stored receipts, for a log shipper. A copy that fails never affects the chain.

use std::{
    io::{self, Write},
    os::unix::net::UnixDatagram,
    path::PathBuf,
    time::Duration,
};

use guard_engine::AuditCopy;

const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
const JOURNAL_DEADLINE: Duration = Duration::from_secs(1);

/// The further destinations, such as syslog, that get each receipt.
pub struct Copies {
    /// False where standard output is a protocol stream or a report.
    may_use_stdout: bool,
    journal_path: PathBuf,
    has_complained: bool,
}

impl Copies {
    pub fn new(may_use_stdout: bool) -> Self {
        Self {
            may_use_stdout,
            journal_path: JOURNAL_SOCKET.into(),
            has_complained: false,
        }
    }

    pub fn send(&mut self, wanted: &[AuditCopy], lines: &[u8]) {
        for copy in wanted {
            let sent = match copy {
                AuditCopy::Stdout if self.may_use_stdout => io::stdout().write_all(lines),
                AuditCopy::Stdout => Err(io::Error::other("standard output is in use")),
                AuditCopy::Journald => self.send_to_journal(lines),
            };
            if let Err(error) = sent
                && !std::mem::replace(&mut self.has_complained, true)
            {
                log::warn!(
                    "cannot copy receipts to {}: {error}",
                    format!("{copy:?}").to_lowercase()
                );
            }
        }
    }

    /// journald's native protocol: a datagram of `NAME=value` lines for each entry.
    fn send_to_journal(&self, lines: &[u8]) -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.connect(&self.journal_path)?;
        socket.set_write_timeout(Some(JOURNAL_DEADLINE))?;
        let fields: &[u8] = b"SYSLOG_IDENTIFIER=guard-agent-receipts\nPRIORITY=6\nMESSAGE=";
        lines
            .split_inclusive(|byte| *byte == b'\n')
            .try_for_each(|line| socket.send(&[fields, line].concat()).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_receipt_is_one_journal_entry() {
        let folder = tempfile::tempdir().unwrap();
        let journal_path = folder.path().join("socket");
        let journal = UnixDatagram::bind(&journal_path).unwrap();
        journal.set_nonblocking(true).unwrap();
        Copies {
            journal_path,
            ..Copies::new(false)
        }
        .send(&[AuditCopy::Journald], b"{\"a\":1}\n{\"b\":2}\n");
        for receipt in ["{\"a\":1}", "{\"b\":2}"] {
            let mut entry = [0; 256];
            let len = journal.recv(&mut entry).unwrap();
            assert!(entry[..len].ends_with(format!("\nMESSAGE={receipt}\n").as_bytes()));
        }
    }
}
