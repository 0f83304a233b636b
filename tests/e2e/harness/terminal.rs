//! An interactive shell on a terminal of its own.

use std::process::Command;

use super::{Cgroup, Client, Process, Scratch, Wire, at_home};

pub struct Terminal {
    pub screen: Client,
    _script: Process,
}

impl Terminal {
    /// Starts `shell` in `cgroup`, with no start-up file. What plays the terminal stays outside.
    pub fn open(shell: &str, home: &Scratch, cgroup: &Cgroup) -> Self {
        let flags = match shell {
            "bash" => "--norc --noediting",
            "zsh" => "--no-rcs --no-zle",
            "fish" => "--no-config --private",
            _ => "",
        };
        let joined = format!(
            "echo $$ > '{}/cgroup.procs' && TERM=dumb exec {shell} {flags} -i",
            cgroup.path().display()
        );
        let mut script = Command::new("script");
        script.args(["--quiet", "--echo=never", "--command", &joined, "/dev/null"]);
        let (_script, screen) = Client::spawn(at_home(home, &script), Wire::Pipes);
        let mut terminal = Self { screen, _script };
        assert_eq!(terminal.enter("true"), "");
        terminal
    }

    /// Types a line, and returns what that brings to the screen, job messages included.
    #[track_caller]
    pub fn enter(&mut self, line: &str) -> String {
        self.begin(line);
        self.finish()
    }

    /// Types a line, and returns as it starts to run.
    #[track_caller]
    pub fn begin(&mut self, line: &str) {
        // The quotes keep a shell's echo of the line from looking like its output.
        (self.screen).send(format!("echo @''begin; {line}; echo @''end\n"));
        self.until("@begin");
    }

    #[track_caller]
    pub fn finish(&mut self) -> String {
        self.until("@end")
    }

    #[track_caller]
    fn until(&mut self, mark: &str) -> String {
        let mut shown = String::new();
        loop {
            shown += &String::from_utf8_lossy(&self.screen.receive_line());
            if let Some(before) = shown.trim_end().strip_suffix(mark) {
                return before.into();
            }
        }
    }
}
