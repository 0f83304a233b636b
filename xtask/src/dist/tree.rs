//! The files that both packages install, laid out in a folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::Agent;
use crate::shell::{Run, root};

pub struct Tree {
    pub top: PathBuf,
    /// `usr` or `usr/local`.
    prefix: &'static str,
}

impl Tree {
    pub fn new(top: PathBuf, prefix: &'static str) -> Self {
        Self { top, prefix }
    }

    pub fn fill(&self, binary: &Agent) -> Result<()> {
        let prefixed = |path: &str| format!("{}/{path}", self.prefix);
        self.add_binary(binary, &prefixed("bin/guard-agent"))?;
        self.copy("deploy/policy.yaml", "etc/guard-agent/policy.yaml")?;
        fs::create_dir_all(self.top.join("etc/guard-agent/policy.d"))?;
        self.copy(
            "deploy/systemd/guard-agent.default",
            "etc/default/guard-agent",
        )?;
        self.copy(
            "deploy/systemd/guard-agent.sysusers",
            &prefixed("lib/sysusers.d/guard-agent.conf"),
        )?;
        let unit = fs::read_to_string(root().join("deploy/systemd/guard-agent.service"))?;
        self.write(
            &prefixed("lib/systemd/system/guard-agent.service"),
            &unit.replace("=/usr/bin/", &format!("=/{}", prefixed("bin/"))),
        )?;
        for name in [
            "README.md",
            "CHANGELOG.md",
            "LICENSE-MIT",
            "deploy/grafana",
            "deploy/kubernetes",
            "deploy/prometheus",
            "docs",
            "policies",
        ] {
            self.copy(name, &self.doc(name))?;
        }

        let runnable = binary.runnable()?;
        let manual = || {
            let mut command = Command::new(&runnable);
            command.arg("manual");
            command
        };
        let pages = self.top.join(prefixed("share/man/man1"));
        manual().arg("--man").arg(&pages).run()?;
        compress(&pages)?;
        // Debian's zsh looks in a folder of its own for what packages bring.
        let zsh = match self.prefix {
            "usr" => "zsh/vendor-completions/_guard-agent",
            _ => "zsh/site-functions/_guard-agent",
        };
        for (shell, place) in [
            ("bash", "bash-completion/completions/guard-agent"),
            ("fish", "fish/vendor_completions.d/guard-agent.fish"),
            ("zsh", zsh),
        ] {
            let script = manual().args(["--completions", shell]).read()?;
            self.write(&prefixed(&format!("share/{place}")), &(script + "\n"))?;
        }
        Ok(())
    }

    pub fn doc(&self, name: &str) -> String {
        format!("{}/share/doc/guard-agent/{name}", self.prefix)
    }

    pub fn add_binary(&self, binary: &Agent, to: &str) -> Result<()> {
        binary
            .arch
            .tool("strip")
            .args(["--remove-section=.comment", "-o"])
            .args([&self.place(to)?, &binary.path])
            .run()
    }

    /// Copies a file or a folder of the checkout.
    pub fn copy(&self, from: &str, to: &str) -> Result<()> {
        Command::new("cp")
            .arg("-R")
            .args([root().join(from), self.place(to)?])
            .run()
    }

    pub fn write(&self, to: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.place(to)?, text)?)
    }

    /// Whatever the umask was.
    pub fn set_modes(&self) -> Result<()> {
        Command::new("chmod")
            .args(["-R", "u=rwX,go=rX,a-s"])
            .arg(&self.top)
            .run()
    }

    fn place(&self, path: &str) -> Result<PathBuf> {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.top))?;
        Ok(path)
    }
}

/// A file, or each in a folder.
pub fn compress(path: &Path) -> Result<()> {
    Command::new("gzip").arg("-9nr").arg(path).run()
}
