//! Keeps other people's programs away from the network and from the user's own settings.

use std::env;
use std::process::Command;

use super::{Client, Launcher, Process, Scratch, Wire, shell};

/// `command` in a new network that has only loopback.
pub fn offline(command: &Command) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.arg("--net");
    let loopback = shell(r#"ip link set lo up && exec "$@""#);
    unshare.launching(&loopback.launching(command))
}

/// `command` in `home`, with no variables but its own and `PATH`.
pub fn at_home(home: &Scratch, command: &Command) -> Command {
    let mut clean = Command::new("env");
    clean.arg("-i").arg("-C").arg(home.root());
    let (path, folder) = (env::var_os("PATH"), Some(home.root().as_os_str()));
    let basics = [
        ("PATH", path.as_deref()),
        ("HOME", folder),
        ("TMPDIR", folder),
    ];
    let basics = basics.map(|(name, value)| (name.as_ref(), value));
    for (name, value) in basics.into_iter().chain(command.get_envs()) {
        clean.arg([name, value.unwrap()].join("=".as_ref()));
    }
    clean.arg(command.get_program()).args(command.get_args());
    clean
}

/// An HTTP server in a network of its own.
pub struct Service {
    pub url: String,
    process: Process,
}

impl Service {
    /// The first line that `server` prints is its address.
    pub fn start(server: &Command) -> Self {
        let (process, mut output) = Client::spawn(offline(server), Wire::Pipes);
        let line = String::from_utf8(output.receive_line()).unwrap();
        let url = line.trim().into();
        Self { url, process }
    }

    /// `command` in the same network.
    pub fn beside(&self, command: &Command) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.arg(format!(
            "--net=/proc/{}/ns/net",
            self.process.pid().as_raw_pid()
        ));
        nsenter.launching(command)
    }
}
