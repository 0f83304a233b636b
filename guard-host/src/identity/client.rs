//! The program that a server talks to, under the name that its user would type.

use std::fs;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::command_line;
use crate::{process, program::invocation::Invocation};

/// What a package or a download adds to the name of its command, from here to the end.
const PLATFORMS: [&str; 3] = ["-x86_64", "-aarch64", "-linux"];
const PACKAGE_SUFFIXES: [&str; 2] = ["-cli", "-code"];

/// The program at the other end of a server's streams, such as an editor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    pub pid: i32,
    /// It differs from the server's under `sudo` or in a container.
    pub uid: Option<u32>,
    /// For display. No rule reads it.
    pub program: String,
}

impl Client {
    pub fn of(pid: Pid) -> Self {
        let mut words = command_line::of(pid);
        // Electron starts its helpers this way, and they start the servers.
        if let Some(first) = words.first_mut().filter(|first| *first == "/proc/self/exe")
            && let Ok(binary) = fs::read_link(format!("/proc/{pid}/exe"))
        {
            *first = binary.to_string_lossy().into_owned();
        }
        Self {
            pid: pid.as_raw(),
            uid: process::status(pid).ok().map(|it| it.ruid),
            program: name(&words),
        }
    }

    /// The server that the process stands for, if it is a bridge such as mcp-remote.
    pub fn bridged_url(pid: Pid) -> Option<guard_engine::RemoteUrl> {
        crate::program::bridge::url(&command_line::of(pid), None)
    }

    /// A caller of which no process is known.
    pub fn unseen(label: &str) -> Self {
        Self {
            pid: 0,
            uid: None,
            program: label.into(),
        }
    }

    pub fn outside_the_scope(pid: Pid) -> Self {
        Self {
            pid: pid.as_raw(),
            uid: None,
            program: "(outside the scope)".into(),
        }
    }
}

fn name(words: &[String]) -> String {
    let program = Invocation::parse(words).program;
    let platforms = PLATFORMS.iter().filter_map(|it| program.find(it));
    let name = platforms.min().and_then(|end| program.get(..end));
    let name = name.unwrap_or(&program);
    let command = PACKAGE_SUFFIXES.iter().find_map(|it| name.strip_suffix(it));
    command.unwrap_or(name).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_client_has_one_name_however_it_was_installed() {
        for (command, expected) in [
            ("claude --resume", "claude"),
            ("/home/ada/.local/share/claude/versions/2.1.358", "claude"),
            (
                "/x/node_modules/@anthropic-ai/claude-code/bin/claude.exe",
                "claude",
            ),
            (
                "node /x/node_modules/@anthropic-ai/claude-code/cli.js",
                "claude",
            ),
            ("node --no-warnings=DEP0040 /usr/bin/gemini", "gemini"),
            (
                "node /x/node_modules/@google/gemini-cli/dist/index.js",
                "gemini",
            ),
            (
                "node /x/node_modules/@google/gemini-cli/bundle/gemini.js",
                "gemini",
            ),
            ("/opt/codex-x86_64-unknown-linux-musl app-server", "codex"),
            ("/usr/share/code/code --type=utility", "code"),
            ("python3 /opt/agent/main.py", "agent"),
        ] {
            let words: Vec<_> = command.split(' ').map(Into::into).collect();
            assert_eq!(super::name(&words), expected, "{command}");
        }
    }
}
